from tests.browser.conftest import page, screenshot, site

__all__ = ["page", "screenshot", "site"]
