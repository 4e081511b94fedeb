import os
import re
import shutil
from pathlib import Path

import pulsar
import pytest
from playwright.sync_api import expect, sync_playwright
from pulsar import schema as s

import test_functions
from support import KEEP_ALL, NS, PATIENCE, at, eventually, receive, small_ledgers

TOPIC = "topic/persistent/public/default"
MARKUP = "<img src=x onerror=alert(1)>"
expect.set_options(timeout=PATIENCE * 500)


class Order(s.Record):
    item = s.String()
    count = s.Integer()


class Console:
    def __init__(self, page):
        self.page, self.site = page, None

    def open(self, site, place=""):
        self.site = site
        self.page.goto(f"{site.web}/#/{place}")

    def click(self, name, within=None):
        (within or self.page).get_by_role("button", name=name, exact=True).first.click()

    def answer(self, verb, **fields):
        dialog = self.page.get_by_role("dialog")
        for label, value in fields.items():
            field = dialog.get_by_label(re.compile(f"^{label}")).first
            field.check() if value is True else field.fill(str(value))
        self.click(verb, dialog)
        expect(dialog).to_have_count(0)

    def row(self, text):
        return self.page.get_by_role("row").filter(has_text=text).first

    def shows(self, text):
        expect(self.page.locator("main")).to_contain_text(text)

    def photograph(self, name):
        if folder := os.environ.get("GEMINGA_SCREENSHOTS"):
            self.page.screenshot(path=Path(folder) / f"{name}.png")


@pytest.fixture
def console():
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page, faults = browser.new_page(viewport={"width": 1280, "height": 900}), []
        page.on("pageerror", faults.append)
        page.on("dialog", faults.append)
        page.on("console", lambda it: "Content Security" in it.text and faults.append(it.text))
        page.on("request", lambda it: it.url.startswith(own.site.web) or faults.append(it.url))
        own = Console(page)
        yield own
        assert not faults


def test_creating_and_deleting_from_tenant_to_topic(start, console):
    site = start()
    console.open(site, "topics")
    for kind, name in [("tenant", "shop"), ("namespace", "eu"), ("topic", "orders")]:
        console.click(f"Create {kind}")
        console.answer(f"Create {kind}", Name=name)
        console.page.get_by_role("link", name=name, exact=True).click()
    console.shows("Subscriptions")
    console.click("Delete")
    console.click("Cancel")
    assert site.get("admin/v2/persistent/shop/eu") == ["persistent://shop/eu/orders"]
    console.click("Delete")
    console.answer("Delete")
    console.shows("None")
    assert site.get("admin/v2/persistent/shop/eu") == []


def test_search_and_paging_are_in_the_link(start, console):
    site = start()
    for number in range(120):
        site.call("PUT", at(f"t{number:03}"))
    console.open(site, "topics/public/default")
    console.shows("1–50 of 120")
    console.page.keyboard.press("/")
    console.page.keyboard.type("t0")
    console.click("Next")
    console.page.reload()
    console.shows("51–100 of 100")
    console.photograph("topics")
    console.page.keyboard.press("3")
    console.shows("leader")


@pytest.mark.parametrize("place", ["topics/public/default", f"{TOPIC}/t"])
def test_every_policy_form_sets_and_unsets(start, console, place):
    site = start()
    site.call("PUT", at("t"))
    console.open(site, f"{place}?tab=policies")
    console.shows("Retention")
    console.photograph("policies")
    for name in console.page.locator("tbody td:first-child").all_inner_texts():
        row = console.row(name)
        console.click("Edit", row)
        for field in console.page.locator("dialog [type=number][required]").all():
            field.fill(field.input_value() or "1")
        console.answer("Save")
        expect(row).not_to_contain_text("inherited")
        console.click("Unset", row)
        console.answer("Unset")
        expect(row).to_contain_text("inherited")
    console.open(site, f"{place}?tab=grants")
    console.click("Grant")
    console.answer("Grant", Role="billing", consume=True)
    base = NS if place.startswith("topics") else at("t")
    assert site.get(f"{base}/permissions") == {"billing": ["consume"]}


def test_messages_are_decoded_tailed_and_published(start, console):
    site, typed = start(small_ledgers(20)), {"schema": s.AvroSchema(Order)}
    site.send("t", [Order(item=f"pen-{it}", count=it) for it in range(60)], **typed)
    console.open(site, f"{TOPIC}/t?tab=messages")
    console.shows('"item":"pen-59"')
    console.click("Older")
    console.shows("pen-10")
    console.click("Live tail")
    site.send("t", [Order(item=MARKUP, count=1)], **typed)
    console.shows(MARKUP)
    console.click("Publish")
    console.answer("Publish", Key="k", Value='{"item": {"string": "ink"}, "count": {"int": 2}}')
    console.shows('"item":"ink"')
    assert site.read_all("t", **typed)[-1].item == "ink"
    console.photograph("messages")
    console.page.get_by_role("link", name="Ledgers").click()
    console.shows("bookies")
    console.page.get_by_role("link", name="Query").click()
    console.click("Run")
    console.shows("62 rows")
    console.shows(MARKUP)
    console.photograph("sql")
    expect(console.page.locator("main img")).to_have_count(0)


def test_a_stuck_subscription_says_why(start, console):
    site = start({"maxUnackedMessagesPerConsumer": 30})
    shared = {"consumer_type": pulsar.ConsumerType.Shared}
    keyed = {"consumer_type": pulsar.ConsumerType.KeyShared}
    site.call("PUT", f"{at('t')}/subscription/absent", "earliest")
    rate = {"dispatchThrottlingRateInMsg": 1, "dispatchThrottlingRateInByte": -1}
    site.call("POST", f"{at('t')}/slow/dispatchRate", rate | {"ratePeriodInSecond": 1})
    kept = [site.subscribe("t", "full", receiver_queue_size=5, consumer_name=MARKUP)]
    kept += [site.subscribe("t", it, **shared) for it in ("unacked", "slow")]
    kept.append(site.subscribe("t", "keys", **keyed))
    producer = site.producer("t")
    for number in range(100):
        producer.send(b"x", partition_key=f"k{number}")
    producer.send(b"later", deliver_at=2**42)
    for message in receive(late := site.subscribe("t", "delayed", **shared), 20):
        late.acknowledge(message)
    kept.append(site.subscribe("t", "keys", **keyed))
    console.open(site, f"{TOPIC}/t")
    reasons = {"absent": "No consumer", "full": f"No permits: {MARKUP}", "slow": "Rate limit"}
    reasons |= {"unacked": "limit of unacknowledged", "keys": "Held keys", "delayed": "Delay: 1"}

    def card(name):
        title = console.page.get_by_role("heading", name=re.compile(f"^{name} "))
        return console.page.locator("section", has=title)

    for name, reason in reasons.items():
        expect(card(name)).to_contain_text(reason)
    console.photograph("topic")
    for verb, fields, backlog in [
        ("Skip", {"Entries": 7}, 94),
        ("Reset", {}, 101),
        ("Clear", {}, 0),
    ]:
        console.click(verb, card("absent"))
        console.answer(verb, **fields)
        expect(card("absent")).to_contain_text(f"backlog {backlog} ")


def test_signing_in_and_the_theme(start, console, token):
    console.open(start(secure=True), "topics")
    console.page.get_by_label("Token").fill("wrong")
    console.page.keyboard.press("Enter")
    expect(console.page.get_by_role("dialog").get_by_role("alert")).to_be_visible()
    console.answer("Sign in", Token=token("admin"))
    console.shows("public")
    shade = lambda: console.page.evaluate("getComputedStyle(document.body).backgroundColor")  # noqa: E731
    light = shade()
    console.click("Theme")
    console.page.reload()
    console.shows("public")
    assert shade() != light


def test_one_node_shows_the_whole_cluster(start, console):
    site = start(test_functions.ON, cluster=True)
    site.process.gather_on(site.process.members[2])
    test_functions.deploy(site, test_functions.SHOUT, "shout.Shout", output="out")
    site.send("in", [b"from afar"])
    console.open(site, f"{TOPIC}/in")
    console.shows("public/default/f")
    console.click("Create subscription")
    console.answer("Create subscription", Name="near")
    console.shows("near")
    console.open(site, f"{TOPIC}/in?tab=messages")
    console.click("Publish")
    console.answer("Publish", Value="by relay")
    console.shows("by relay")
    for place, text in [
        (f"{TOPIC}/in?tab=messages", "from afar"),
        (f"{TOPIC}/in?tab=ledgers", "bookies"),
        ("", "public/default"),
        ("cluster", site.process.members[2].id),
        ("cluster?tab=bundles", "0x00000000_0x40000000"),
        ("cluster?tab=bookies", "writable"),
        ("cluster?tab=replication", "No loaded topic is replicated"),
        ("functions", "1 of 1"),
        ("functions/public/default/f", "running"),
    ]:
        console.open(site, place)
        console.shows(text)
        expect(console.page.get_by_role("alert")).to_have_count(0)
        console.photograph(re.sub(r"\W", "-", place) or "overview")
    eventually(lambda: site.read_all("out"))


def test_a_page_uses_websockets_beside_a_binary_client(start, console):
    site = start(KEEP_ALL)
    site.send("down", [b"to the page"])
    console.open(site)
    heard = console.page.evaluate(
        """async () => {
          const open = (path) => new WebSocket(`ws://${location.host}/ws/v2/${path}`);
          const next = (socket) =>
            new Promise((go) => (socket.onmessage = (it) => go(JSON.parse(it.data))));
          const reader = open('reader/persistent/public/default/down?messageId=earliest');
          const heard = await next(reader);
          const producer = open('producer/persistent/public/default/up');
          producer.onopen = () => producer.send(JSON.stringify({ payload: btoa('from the page') }));
          return [atob(heard.payload), (await next(producer)).result];
        }"""
    )
    assert heard == ["to the page", "ok"]
    assert site.read_all("up") == [b"from the page"]


def test_pages_of_large_batches_leave_no_gap(start):
    site, page = start(KEEP_ALL), "geminga/v1/messages/public/default/t"
    packed = {"batching_enabled": True, "batching_max_publish_delay_ms": 60_000}
    site.send("t", (b"%d" % it for it in range(4000)), batching_max_messages=800, **packed)
    found, place = [], ""
    while (shown := site.get(page + place))["messages"]:
        found[:0] = [int(it["value"]) for it in shown["messages"]]
        place = f"?before={shown['first']}"
    assert found == list(range(4000))


def test_a_hundred_thousand_topics_are_drawn_a_page_at_a_time(start, console):
    names = [f"persistent://public/default/t{it:06}" for it in range(100_000)]
    console.page.route("**/topics?mode=ALL", lambda route: route.fulfill(json=names))
    console.open(start(), "topics/public/default")
    console.shows("1–50 of 100,000")
    expect(console.page.locator("tbody tr")).to_have_count(50)
    console.page.get_by_label("Search").fill("t09999")
    console.shows("1–10 of 10")
