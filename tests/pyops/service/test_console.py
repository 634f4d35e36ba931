"""The console in a browser, before a real service."""

import os
import re
import shutil
import signal
import subprocess
from contextlib import contextmanager

import pytest
from playwright.sync_api import expect, sync_playwright

from tests import wire
from tests.needs import needs_program
from tests.waiting import wait_until

expect.set_options(timeout=30_000)

MARKUP = "<img/src=x/onerror=attack><b>bold</b>"
TICKS = "generate 7 --period=20ms"
VIEWS = [
    "streams",
    "streams/dns",
    "jobs",
    "jobs/archive",
    "executions",
    "executions/1",
    "metrics",
    "top",
    "map",
    "editor",
]


@pytest.fixture(scope="module")
def tab():
    needs_program("chromium")
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=shutil.which("chromium")) as browser,
    ):
        yield browser.new_page(viewport={"width": 1300, "height": 900})


@contextmanager
def visit(tab, url):
    """It fails the test if a script throws, or anything is against the policy or asks another host."""
    faults = []
    listeners = {
        "pageerror": lambda error: faults.append(error.stack),
        "console": lambda message: "Failed to load" in message.text or faults.append(message.text),
        "request": lambda request: request.url.startswith("http://127.0.0.1:") or faults.append(request.url),
    }
    for event, listener in listeners.items():
        tab.on(event, listener)
    try:
        assert "script-src 'self';" in tab.goto(url).headers["content-security-policy"]
        yield tab
    finally:
        for event, listener in listeners.items():
            tab.remove_listener(event, listener)
    assert not faults


@pytest.fixture
def page(tab, service):
    with visit(tab, f"{service.url}/?anew#token={service.token}") as page:  # A new fragment alone would not load it.
        yield page


def go(page, view):
    page.evaluate("view => location.hash = `#/${view}`", view)


def button(within, name):
    return within.get_by_role("button", name=name, exact=True)


def region(page, name):
    return page.get_by_role("region", name=name, exact=True)


def fact(within, title):
    return within.locator(f"dt:text-is('{title}') + dd")


def test_hosts_have_their_state_labels_and_steps_as_text(page):
    go(page, "hosts")
    expect(page.get_by_text("No cluster")).to_be_visible()
    host = {"id": "1", "name": MARKUP, "address": "192.0.2.1", "cpus": 1, "labels": {"pool": MARKUP}, "serves": True}
    runs = [{"kind": "stream", "name": "wire", "steps": ["capture", "dns"]}]
    hosts = [host | {"alive": True, "runs": runs}, host | {"id": "2", "alive": False, "runs": []}]
    cluster = {"address": "auto", "error": None, "updated": "2025-01-01T00:00:00Z", "hosts": hosts}
    with page.route("**/api/cluster", lambda route: route.fulfill(json=cluster)):
        expect(page.locator("tbody .badge")).to_have_text(["alive", "dead"])
        expect(page.locator("tbody tr").first.locator("li")).to_have_text([f"pool={MARKUP}", "capture", "dns"])
        cluster["error"] = "the cluster at auto does not answer"
        expect(page.locator("tbody .badge")).to_have_text(["unknown", "unknown"])


def test_a_token_is_taken_out_of_the_url_or_asked_for(page, service):
    expect(page.get_by_text("No streams yet")).to_be_visible()
    assert page.url == f"{service.url}/"
    assert page.evaluate("[document.cookie, localStorage.length]") == ["", 0]
    go(page, "jobs")
    button(page, "Sign out").click()
    expect(page.get_by_label("Token")).to_be_focused()
    page.keyboard.type("wröng\n")
    expect(page.get_by_role("alert")).to_have_text("The service refused that token.")
    page.get_by_label("Token").fill(f" {service.token} ")
    page.keyboard.press("Enter")
    expect(page.get_by_text("No jobs yet")).to_be_visible()


def test_each_view_says_when_it_has_nothing(page):
    for view, words in {
        "executions": "No executions yet",
        "metrics": "No metrics yet",
        "top": "No top lists yet",
        "map": "Nothing to put on the map yet",
        "streams/absent": "no stream 'absent'",
        "constructor/%": "There is no such page",
    }.items():
        go(page, view)
        expect(page.locator(".empty")).to_contain_text(words)


def test_waiting_failure_and_absence_of_the_service_are_shown(page):
    held = []
    page.route("**/api/jobs", lambda route: held.append(route))
    go(page, "jobs")
    wait_until(lambda: page.evaluate("null") or held)  # Routes are served only during a call.
    expect(page.get_by_role("status")).to_have_text("Loading…")
    held[0].fulfill(status=500, json={"message": "the disk is full"})
    expect(page.get_by_role("alert")).to_have_text("the disk is full")
    page.unroute("**/api/jobs")
    go(page, "streams")
    expect(page.get_by_text("No streams yet")).to_be_visible()

    page.context.set_offline(True)
    expect(page.get_by_role("alert")).to_contain_text("The service does not answer")
    expect(page.get_by_text("No streams yet")).to_be_visible()
    page.context.set_offline(False)
    expect(page.get_by_role("alert")).to_have_count(0)


def test_the_editor_marks_a_mistake_and_lists_the_steps(page):
    go(page, "editor")
    text = page.get_by_label("Pipe text")
    text.fill(f"{TICKS} # 🙂🙂\n  | filter 'valeu > 1'")  # Each face is two units long in JavaScript.
    expect(page.locator("mark")).to_have_text("valeu")
    expect(page.locator("#verdict")).to_contain_text("did you mean 'value'?")
    button(page, "Line 2, column 13").click()
    page.keyboard.type("value")
    expect(page.locator("mark")).to_have_count(0)
    expect(page.locator("details[open] summary code")).to_have_text("filter")

    page.get_by_label("Find a step").fill("print a line")
    page.locator("summary").click()
    button(page, "Add print").click()
    expect(page.locator("#verdict")).to_have_text("Valid: generate, filter, print")
    expect(page.locator(".step strong")).to_have_text(["generate", "filter", "print"])
    go(page, "jobs")
    expect(text).to_have_count(0)
    go(page, "editor")
    expect(text).to_have_value(re.compile(r"value > 1' \| print $"))


def test_a_stream_is_made_watched_changed_and_destroyed_by_keyboard(page, service):
    page.get_by_role("link", name="New stream").press("Enter")
    expect(page.get_by_label("Pipe text")).to_be_focused()
    page.keyboard.insert_text(f"{TICKS} | map large=value+9007199254740986 | print")
    page.get_by_label("Name").fill("ticks")
    page.keyboard.press("Control+Enter")
    expect(page.locator(".heading .badge")).to_have_text("running")
    expect(page.locator(".flow")).to_have_text([re.compile(r"[1-9][\d.]*/s")] * 2)
    expect(region(page, "Sample rows").locator("td").nth(1)).to_have_text("9007199254740993")  # No double holds it.
    button(page, "Step generate").press("Enter")
    expect(region(page, "Sample rows").locator("th")).to_have_text([re.compile("^value")])
    expect(region(page, "Printed, newest first")).to_contain_text("9007199254740993")
    expect(button(page, "Step generate")).to_be_focused()  # Through all the updates meanwhile.

    button(page, "Undeploy").press("Enter")
    expect(page.locator(".heading .badge")).to_have_text("undeployed")
    page.get_by_role("link", name="Edit", exact=True).press("Enter")
    page.get_by_label("Pipe text").fill("generate 1 --count=3")
    page.keyboard.press("Control+Enter")
    button(page, "Deploy").press("Enter")
    expect(page.locator(".heading .badge")).to_have_text("completed")
    expect(fact(page, "Received")).to_have_text("3")

    button(page, "Destroy").press("Enter")
    expect(button(page, "Cancel")).to_be_focused()
    page.keyboard.press("Escape")
    expect(page.get_by_role("dialog")).to_have_count(0)
    assert len(service.get("streams")) == 1
    button(page, "Destroy").press("Enter")
    button(page.get_by_role("dialog"), "Destroy").press("Enter")
    expect(page.get_by_text("No streams yet")).to_be_visible()


def test_a_question_can_be_asked_again_before_its_closing_is_heard(page, service):
    service.job("lines", "generate 1 --count=1 | print")
    go(page, "jobs/lines")
    button(page, "Destroy").press("Enter")
    button(page, "Cancel").evaluate("""cancel => new Promise((heard) => {
        const dialog = cancel.closest("dialog");
        dialog.addEventListener("close", () => setTimeout(heard));
        cancel.click();
        dialog.previousElementSibling.click();
    })""")
    expect(page.get_by_role("dialog")).to_be_visible()


def test_a_job_is_launched_with_parameters_and_restarted(page, service, tmp_path):
    first, second = tmp_path / "first.txt", tmp_path / "second.txt"
    first.write_text("a\n")
    service.job("lines", "read ${path} | print", parameters={"path": str(first)}, unique=False)
    go(page, "jobs")
    button(page, "Launch").click()
    expect(page.get_by_label("path")).to_have_value(str(first))
    page.get_by_label("path").fill(str(second))
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("No such file")
    second.write_text("a\nb\nc\n")
    button(page, "Restart").click()
    expect(page.locator(".heading .badge")).to_have_text("completed")
    expect(page.locator(".flow")).to_have_text("3")

    page.get_by_role("link", name="lines").click()
    expect(page.locator("td .badge")).to_have_text(["completed", "failed"])
    button(page, "Launch").click()
    page.get_by_label("path").fill(str(second))
    page.keyboard.press("Enter")
    expect(page.get_by_role("dialog").get_by_role("alert")).to_contain_text("completed")

    before = service.get("jobs/lines")
    go(page, "editor/jobs/lines")
    page.get_by_label("Cron").fill("0 0 0 1 1 *")
    button(page, "Save and redeploy").click()
    expect(fact(page, "Launched")).to_have_text("0 0 0 1 1 * UTC")
    assert service.get("jobs/lines") | {"cron": None, "next_launch": None} == before


def test_a_dns_name_with_markup_is_text_everywhere(page, service, save):
    capture = save(wire.pcap([wire.datagram(wire.query(MARKUP))] * 3000))
    service.stream(
        "names",
        f"read {capture} | dns | pace --rate=50 # {MARKUP}\n| metric --name-from=qname\n"
        "| top: metric asked --kind=field-value-counter --value=qname | select qname | print",
    )
    for view, place in [
        ("streams", ".brief"),
        ("streams/names", ".sample td"),
        ("streams/names", ".log li"),
        ("top", ".ranking bdi"),
        ("editor/streams/names", ".code-area pre"),
        ("metrics", ".metric h2"),
    ]:
        go(page, view)
        expect(page.locator(place, has_text=MARKUP).first).to_be_visible()
        assert page.locator("main img, main b").count() == 0

    service.call("DELETE", "streams/names")
    button(page, "Delete").click()
    expect(page.get_by_role("dialog")).to_contain_text(f"Delete {MARKUP}?")
    button(page.get_by_role("dialog"), "Delete").click()
    expect(page.get_by_text("No metrics yet")).to_be_visible()


def test_no_two_things_in_a_graph_share_a_place(page):
    faults = page.evaluate("""async () => {
        const { layOut } = await import("./parts/layout.js");
        let seed = 1;
        const below = (limit) => (seed = (seed * 48271) % 2147483647) % limit;
        return Array.from({ length: 300 }).flatMap(() => {
            const steps = Array.from({ length: 1 + below(14) }, (_, id) => ({ id }));
            const inputs = ({ id }) =>
                Array.from({ length: id && below(3) }, () => ({ source: below(id), target: id }));
            const { places, routes } = layOut({ steps, edges: steps.flatMap(inputs) });
            const all = new Set([...places.values(), ...routes.flat()]);
            const apart = new Set([...all].map(({ row, lane }) => row >= 0 && lane >= 0 ? `${row} ${lane}` : 0));
            const descends = routes.every((route) => route.every(({ row }, index) => row === route[0].row + index));
            return apart.size === all.size && !apart.has(0) && descends ? [] : [routes];
        });
    }""")
    assert faults == []


# The demo


@pytest.fixture(scope="module")
def demo(tab, tmp_path_factory):
    """It must end cleanly on Ctrl-C, and leave nothing behind."""
    folder = tmp_path_factory.mktemp("demo")
    environment = os.environ | {"TMPDIR": str(folder), "XDG_STATE_HOME": str(folder), "FASTPATH_TOKEN": "private"}
    command = [*wire.COMMAND, "demo", "--serve"]
    with subprocess.Popen(command, cwd=folder, env=environment, stdout=subprocess.PIPE, text=True) as process:
        try:
            url = next(line.split()[-1] for line in process.stdout if "#token=" in line)
            assert url.startswith("http://127.0.0.1:") and "private" not in url
            with visit(tab, url) as page:
                yield page
                process.send_signal(signal.SIGINT)
                expect(page.locator(".banner")).to_contain_text("The service does not answer")
                process.wait(60)
        finally:
            process.terminate()
    assert (process.returncode, os.listdir(folder)) == (0, [])


def test_the_demo_has_rates_drops_queues_and_lag(demo):
    expect(demo.locator(".badge", has_text="running")).to_have_count(5)
    go(demo, "streams/dns")
    expect(demo.locator(".flow b")).to_have_text(re.compile(r"[1-9][\d.]*/s dropped"))
    go(demo, "streams/slow-tap")
    expect(region(demo, "Graph")).to_contain_text("queued")
    expect(region(demo, "Graph")).to_contain_text("lag")


def test_the_demo_has_charts_and_top_lists(demo):
    go(demo, "metrics")
    expect(demo.locator(".figure small")).to_contain_text(["rich gauge"])
    expect(region(demo, "link-bytes").locator(".line")).to_have_count(1)
    queries = region(demo, "queries")
    expect(queries.locator("rect")).to_have_count(60)
    queries.get_by_label("Resolution").select_option("day")
    queries.get_by_role("figure", name="By day").press("ArrowLeft")
    expect(queries.locator("output")).to_have_text(re.compile(r"^\d{4}-\d\d-\d\d [\d,]+$"))

    go(demo, "top")
    counts = region(demo, "names").locator("li > span:nth-child(2)")
    expect(counts).to_have_count(10)
    shown = [int(text.replace(",", "")) for text in counts.all_inner_texts()]
    assert shown == sorted(shown, reverse=True)


def test_the_demo_puts_cities_in_their_shaded_countries(demo):
    go(demo, "map")
    for city, country in {
        "Delhi": "India",
        "Berlin": "Germany",
        "Chicago": "United States",
        "Nairobi": "Kenya",
    }.items():
        dot = demo.locator(".world circle", has_text=city).element_handle()
        land = demo.locator(".world path", has_text=re.compile(f"{country}.*: [1-9]"))
        assert land.evaluate(
            "(land, { cx, cy }) => land.isPointInFill(new DOMPoint(cx.baseVal.value, cy.baseVal.value))", dot
        )


def test_every_view_fits_a_narrow_window(demo):
    demo.set_viewport_size({"width": 360, "height": 700})
    for view in VIEWS:
        go(demo, view)
        expect(demo).to_have_title(re.compile(f"^{view.split('/')[-1]}", re.IGNORECASE))
        expect(demo.locator("main .card").first).to_be_visible()
        assert demo.evaluate("document.documentElement.scrollWidth") <= 360, view


def test_colours_follow_the_system_unless_chosen(demo):
    def is_dark():
        return (
            int(re.findall(r"\d+", demo.evaluate("getComputedStyle(document.documentElement).backgroundColor"))[0])
            < 128
        )

    assert not is_dark()
    demo.emulate_media(color_scheme="dark")
    assert is_dark()
    button(demo, "Theme: auto").click()
    demo.reload()
    assert not is_dark()


def test_the_demo_refuses_options_that_do_not_go_together():
    assert "--serve takes no folder" in wire.fastpath("demo", "--serve", "here").stderr
    assert "--listen needs --serve" in wire.fastpath("demo", "--listen", "9000").stderr
