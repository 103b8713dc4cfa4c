from tests.browser.conftest import page, problems, screenshot, site

__all__ = ["page", "problems", "screenshot", "site"]
