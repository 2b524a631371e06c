import pytest
from playwright.sync_api import expect

from tests.support.dashboard import CHROMIUM, chromium

expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    """While it is open, this thread has an event loop, so `asyncio.run` fails."""
    if not CHROMIUM:
        pytest.skip("needs chromium on the PATH")
    with chromium() as opened:
        yield opened


@pytest.fixture
def page(browser):
    """It also checks that no script fails, and that no page asks for anything from elsewhere."""
    problems = []

    def check(request):
        if not request.url.startswith(("http://127.0.0.1:", "file:", "data:")):
            problems.append(request.url)

    with browser.new_context() as context:
        page = context.new_page()
        page.on("pageerror", lambda error: problems.append(error))
        page.on("request", check)
        yield page
    assert problems == []
