import os
import shutil
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

expect.set_options(timeout=60_000)


@pytest.fixture
def page():
    """Fails the test if the page logs an error or asks another site for anything."""
    program = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
    if program is None:
        pytest.skip("Chromium is not on the PATH")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=["--disable-background-networking"])
        page, problems = browser.new_page(viewport={"width": 1440, "height": 900}), []
        page.on("console", lambda message: message.type == "error" and problems.append(message.text))
        page.on("pageerror", lambda error: problems.append(str(error)))
        page.on("request", lambda request: request.url.startswith("http://127.0.0.1:") or problems.append(request.url))
        yield page
        browser.close()
    assert problems == []


@pytest.fixture
def screenshot(page):
    """Saves into the folder that SCREENSHOTS names, if it is set."""
    folder = os.environ.get("SCREENSHOTS")
    return lambda name: folder and page.screenshot(path=Path(folder, f"{name}.png"))


@pytest.fixture
def site(page, tackroom):
    """The address of a running dashboard, to which the page has signed in by its login link."""
    _, link = tackroom.start("up", "--port", 0, wait_for=r"http://\S+/login/\S+")
    page.goto(link)
    return link.partition("/login/")[0]
