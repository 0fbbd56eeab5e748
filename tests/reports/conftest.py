"""A real browser, which visits the pages in each file's `folder`."""

import shutil

import pytest
from pages import LAPTOP
from playwright.sync_api import sync_playwright


@pytest.fixture(scope="module")
def browser():
    if not (program := shutil.which("chromium")):
        pytest.skip("chromium is not on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program).new_context(offline=True)


@pytest.fixture
def visit(browser, folder):
    """Afterwards, the page must have raised no error, and asked for no other file."""
    page, trouble, visited = browser.new_page(), [], []
    page.set_default_timeout(60_000)
    page.on("pageerror", lambda error: trouble.append(error))
    page.on("request", lambda asked: asked.url in visited or trouble.append(asked.url))

    def visit(name, size=LAPTOP):
        page.set_viewport_size({"width": size[0], "height": size[1]})
        visited.append((folder / f"{name}.html").as_uri())
        page.goto(visited[-1])
        page.wait_for_selector("#filters[hidden]", state="detached")
        return page

    yield visit
    page.close()
    assert not trouble
