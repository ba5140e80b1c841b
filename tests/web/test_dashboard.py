import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.bandit import history, record_all
from tests.support.events import action, outcome
from tests.support.http import serving
from tests.support.turns import NO_MODEL, say, turn

MARKUP = "<img src=x onerror=alert(1)>&\"'"


@pytest.fixture
def page():
    browser = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if not browser:
        pytest.skip("no chromium on the PATH")
    expect.set_options(timeout=60_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=browser, args=["--disable-quic"]).new_page()


def test_every_page_works_and_users_text_stays_text(open_store, tmp_path, page):
    store = open_store(embedding_model=NO_MODEL)
    record_all(store, history(120))
    store.record_action(action(MARKUP, MARKUP, MARKUP, scope=MARKUP, outcome=outcome(MARKUP, False)))
    store.record_outcome(outcome(MARKUP, revision=2, notes=MARKUP))
    store.record_outcome(outcome("orphan"))
    say(store, turn("1", text=MARKUP, conversation=MARKUP), turn("2", text="That's wrong", conversation=MARKUP))
    store.record_action(action("e1", MARKUP))
    store.close()
    problems, requested = [], []
    page.on("pageerror", lambda error: problems.append(error))
    page.on("request", lambda request: requested.append(request.url))

    def visit(name, *texts):
        if name:
            page.get_by_role("link", name=name).first.click()
        for text in texts:
            expect(page.locator("main")).to_contain_text(text)
        assert not page.locator("main img").count()

    with serving(tmp_path, GESA_HTTP_TOKEN="secret", GESA_EMBEDDING_MODEL=NO_MODEL) as (_, address):
        page.goto(address)
        page.get_by_label("Token").fill("secret")
        page.get_by_role("button", name="Open").click()
        visit(None, "120", "Reward over time", "1 orphan")
        assert page.locator("polyline").count() == 3
        visit("Episodes", "e119")
        visit("Older episodes", "e69")
        visit("Ask", "The situation")
        page.get_by_label("Features").fill('{"region": "west"}')
        page.get_by_role("button", name="Recommend").click()
        visit(None, "has expected reward", "Most similar episodes")
        visit("<img", "1 of 20", MARKUP)
        visit("Episodes", "1 / 2")
        page.locator("main td a").click()
        visit(None, "outcome 1", "outcome 2", MARKUP)
        visit("Conversations", MARKUP)
        page.locator("main td a").click()
        visit(None, "revision", "episode abandoned", MARKUP)
        visit("Rejects", "conflict", "<img")
    assert not problems and all(url.startswith(address) for url in requested)
