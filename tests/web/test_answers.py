"""The dashboard answers the question that was meant, truly, wholly, and as of now."""

import json
import random

import pytest
from playwright.sync_api import expect

import gesa
from tests.support.browser import visiting
from tests.support.events import action, at
from tests.support.http import Http, serving
from tests.support.turns import NO_MODEL, control, say, turn

TOKEN = "open sésame"
CONFIG = """
[domains.plans]
holdout = 0.2
guardrails = { unsubscribed = { max = 0.002 } }
rules = [{ name = "discounts", actions = ["discount"], max = 1000, per = "month" }]
"""
BEST = {"free": "email", "basic": "discount", "pro": "call"}
# The ratio of a text's luminance to that of what lies behind it, by WCAG 2.
LEAST_CONTRAST = """() => Math.min(...[...document.querySelectorAll("main .badge, main small")].map((element) => {
  const canvas = document.createElement("canvas").getContext("2d");
  const paint = (colour) => {
    canvas.fillStyle = colour;
    canvas.fillRect(0, 0, 1, 1);
    const [r, g, b] = [...canvas.getImageData(0, 0, 1, 1).data].map((each) => ((each / 255 + 0.055) / 1.055) ** 2.4);
    return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05;
  };
  const layers = [];
  for (let each = element; each; each = each.parentElement) layers.unshift(getComputedStyle(each).backgroundColor);
  const ratio = layers.map(paint).at(-1) / paint(getComputedStyle(element).color);
  return Math.max(ratio, 1 / ratio);
}))"""


def fill(store):
    dice = random.Random(0)
    for number in range(900):
        plan, is_held_out = dice.choice(list(BEST)), number < 300 and number % 5 == 0
        type = dice.choice(list(BEST.values())) if number < 300 else BEST[plan]
        features = {"plan": plan, "spend": 12_000 + dice.random() * 900, "city": f"city {number % 12}"}
        result = {"success": dice.random() < (0.9 if type == BEST[plan] else 0.1), "observedAt": at(number / 15 + 0.1)}
        about = {"timestamp": at(number / 15), "outcome": result, "holdout": is_held_out}
        event = action(f"p{number}", type, "plans", {"features": features, "driftScore": -40}, **about)
        store.record_action(event | {"action": {"type": type, "source": "gesa_recommended"}})
    for number in range(30):
        event = action(f"i{number}", f"item {number}", "shop", outcome={"reward": 0.1})
        store.record_action(event | {"context": {"domain": "shop", "text": "A gift for a child"}})
    store.record_outcome({"episodeId": "i0", "part": "tip", "reward": 0.2})

    ann = {"domain": "mail", "subject": "ann"}
    store.record_fact({"id": "f", "name": "account", "subject": "ann", "values": {"plan": "pro"}, "timestamp": at(-1)})
    store.record_action(action("first", "letter", "mail", subject="ann"))
    for revision, reward in (1, 40), (2, 0):
        store.record_outcome(ann | {"id": "order-1", "reward": reward, "revision": revision, "observedAt": at(1)})
    store.record_outcome(ann | {"id": "order-2", "reward": 7, "observedAt": at(3)})
    store.status()
    store.record_action(action("second", "call", "mail", subject="ann", timestamp=at(2)))
    store.record_outcome(ann | {"id": "order-3", "reward": 9, "observedAt": at(30)})
    store.record_outcome({"episodeId": "FIRST", "reward": 1})

    advice = store.recommend("live", ["a", "b"])
    store.record_action(advice.event)
    store.record_outcome({"episodeId": advice.event.id, "success": True})

    log = "start " + "noise " * 1000 + "NEEDLE " + "noise " * 1000
    say(store, turn("1", text="Renew the certificate", scope="acme"), turn("2", "assistant", log, scope="acme"))
    say(store, control("3", outcome={"success": True}, scope="acme", timestamp=at()))
    for name in "known", "helped":
        used = [store.replay("Restart nginx").query_id]
        store.record_run([("user", "Restart nginx"), ("assistant", name)], used=used, outcome={"success": True})
    store.record_action(action("first", "letter", "mail", {"text": "x" * 25_000 + "THE END"}))


@pytest.fixture(scope="module")
def address(tmp_path_factory):
    (config := (folder := tmp_path_factory.mktemp("answers")) / "gesa.toml").write_text(CONFIG)
    env = {"GESA_CONFIG": str(config), "GESA_EMBEDDING_MODEL": NO_MODEL}
    with pytest.MonkeyPatch.context() as patch:
        for name, value in env.items():
            patch.setenv(name, value)
        with gesa.open(folder / "data") as store:
            fill(store)
    with serving(folder, GESA_HTTP_TOKEN=TOKEN, GESA_HTTP_RATE="1000", **env) as (_, address):
        yield address


@pytest.fixture
def visitor(address, browser):
    with visiting(browser, address) as visitor:
        visitor.open().sign_in(f" {TOKEN} ")
        yield visitor.sees("Uplift")


def post(address, path, body):
    return Http(address, TOKEN.encode().decode("latin-1"))(path, body)


def test_what_it_has_learned_is_what_it_advises(visitor):
    page = visitor.open(page="learned", domain="plans").sees("by the model").page
    expect(page.locator(".feature b").first).to_have_text("plan")
    rows = page.locator("details[open] tbody tr")
    for plan, best in BEST.items():
        expect(row := rows.filter(has_text=plan)).to_contain_text(f"{best} 100%")
        row.get_by_role("link").click()
        expect(page.locator("#answer .figure")).to_have_text(best)
        expect(page.get_by_label("Drift score")).to_have_value("-40")
        expect(visitor.column("Its context").first).to_contain_text(f"plan: {plan}")
        page.go_back()
    assert "e+" not in visitor.sees("by the model").main.text_content()
    visitor.open(page="advice", domain="plans", like="erased", ask="1").sees(
        "no such episode", but_not=["Recommendation of"]
    )
    visitor.open(page="learned", domain="live").sees("There is no model yet")


def test_the_form_asks_what_was_typed_again_and_is_kept(visitor, address):
    page = visitor.open(page="advice", domain="shop").sees("dry run").page
    visitor.click("Recommend", "button").sees("A gift for a child").click("Show all 30", "button")
    expect(visitor.column("Chance")).to_have_count(30)
    page.get_by_label("Candidates").fill("  video, article \n\n item 1 ")
    visitor.click("Recommend", "button").sees("video")
    assert sorted(page.locator("#answer table").first.locator('[data-name="Action"]').all_inner_texts()) == [
        "article",
        "item 1",
        "video",
    ]
    page.get_by_label("Text").fill("not sent yet")
    visitor.click("What happened?").sees("i29").click("Why this advice?").sees("video")
    expect(page.get_by_label("Text")).to_have_value("not sent yet")

    visitor.click("What happened?").sees("i29")
    for id, again in ("new 1", ("Find", "button")), ("new 2", ("What happened?",)):
        post(address, "/v1/actions", action(id, "item 1", "shop", timestamp=at(9)))
        visitor.click(*again).sees(id)
    visitor.click("i0").sees("Every revision")
    expect(page.locator("dd").last).to_have_text("0.3")


def test_an_order_is_found_with_all_that_became_of_it(visitor):
    visitor.open(page="episodes", domain="mail", id="first").sees("Every revision")
    history = [" ".join(each.split()[:-2]) for each in visitor.page.locator("summary").all_inner_texts()]
    assert history == ["action 1", "outcome 1 order-1", "outcome 2 order-1", "outcome 1 order-2 no longer counts here"]
    visitor.click("ann").sees("The subject ann", "plan: pro", "credited to second")
    names = ["order-3", "order-2", "second", "order-1 revision 2", "order-1", "first", "account"]
    expect(visitor.column("Name")).to_have_text(names)
    visitor.open(page="episodes", domain="mail", id="order-1").sees("id of an outcome", "reward: 40", "replaced by")
    visitor.click("credited to nothing").sees("4 weeks before it", "window is 1 week", but_not=["FIRST"])
    visitor.click("Is it healthy?").click("whose id no action has").sees("but one has 'first'", but_not=["order-3"])
    visitor.page.get_by_label("Id or subject").fill("nobody")
    visitor.click("Find", "button").sees("No uncredited outcome matches")


def test_nothing_is_cut_without_a_way_to_the_rest(visitor):
    page = visitor.click("Conversations").sees("Does recall pay?").page
    page.get_by_label("Search").fill(turn("1")["conversationId"])
    visitor.click("Show", "button").sees("A conversation has this id", but_not=["Nothing like it"])
    page.get_by_label("Search").fill("certificate")
    visitor.click("Show", "button").sees("What matched", "acme").column("Conversation").locator("a").click()
    visitor.sees("success: true", but_not=["no feedback", "NEEDLE"]).click("left out").sees("NEEDLE")

    visitor.click("Is it healthy?").sees("Rejects by cause").column("Cause").locator("a").click()
    visitor.sees("Only the cause")
    page.get_by_label("Id, or words").fill("a " * 201)
    visitor.click("Show", "button").sees("201 words; expected at most 200").page.go_back()
    visitor.sees("Only the cause")
    for words, text in ("nothing like it", "No reject matches"), ("letter  FIRST", "conflict"):
        page.get_by_label("Id, or words").fill(words)
        visitor.click("Show", "button").sees(text, but_not=["Nothing has been refused"])
    visitor.column("Time, UTC").locator("a").click()
    visitor.sees("THE END").page.reload()
    visitor.sees("THE END")


def test_a_month_s_verdict_the_rules_and_the_models(visitor, address):
    page = visitor.open(domain="plans").sees("at most 0.002", "Episodes900").page
    page.get_by_label("month").select_option("2026-04")
    visitor.sees("Episodes450")
    asked = {"kind": "recommend", "context": {"domain": "plans"}, "candidates": ["discount"], "record": True}
    reply = post(address, "/v1/queries", asked | {"subject": "s1", "default": "discount", "id": "q"})
    visitor.open(page="episodes", domain="plans", id=reply["event"]["id"]).sees(reply["model"])
    visitor.click(reply["model"]).sees("1000 per month", "999", "0 of 1")
    visitor.open(page="advice", domain="plans").sees("dry run").page.get_by_label("Subject").fill(" s1 ")
    with page.expect_request(lambda request: '"subject":"s1"' in (request.post_data or "")):
        visitor.click("Recommend", "button")
    visitor.open(domain="live").sees("How long outcomes take", but_not=["Not charted"])
    assert page.evaluate("Object.values(Chart.instances)[0].data.datasets[0].data.reduce((a, b) => a + b)") == 1


def test_it_is_legible_and_names_a_proxy_s_error(visitor):
    page, numbers = visitor.page, "import('/static/dom.js').then((dom) => %s.map(dom.%s))"
    shares, amounts = json.dumps([0.0105, 0.0145, 0.5, 0.99996]), json.dumps([12030.4, 0.1 + 0.2, 2e10])
    assert page.evaluate(numbers % (shares, "percent")) == ["1.05%", "1.45%", "50%", "99.996%"]
    assert page.evaluate(numbers % (amounts, "amount")) == ["12,030", "0.3", "20,000,000,000"]
    for scheme in "light", "dark":
        page.emulate_media(color_scheme=scheme)
        visitor.open(page="episodes", domain="plans", until="2026-03-05T00:00").sees("failure", "success")
        assert page.evaluate(LEAST_CONTRAST) >= 4.5
    visitor.click("Uncredited outcomes").sees("order-3")
    lines = (
        "(cell) => { const range = new Range(); range.selectNodeContents(cell); return range.getClientRects().length }"
    )
    assert visitor.column("Domain").locator("div").filter(has_text="mail").evaluate(lines) == 1
    page.route("**/dashboard/rejects*", lambda route: route.fulfill(status=502, body="<h1>Bad Gateway</h1>"))
    visitor.click("Rejects").sees("perhaps a proxy: HTTP 502", but_not=["JSON"])


def test_the_empty_page_gives_a_whole_command(browser, tmp_path):
    with serving(tmp_path) as (_, address), visiting(browser, address) as visitor:
        visitor.open().sees(f"gesa import tickets.csv --data {tmp_path / 'data'} --set")
