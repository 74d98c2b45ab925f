import shutil
import socket
import threading

import pytest
import uvicorn
from playwright.sync_api import expect, sync_playwright

from tests.databases import unavailable
from tests.nights import MARKUP, night, optimized, states
from tests.web.test_app import on_sqlite
from zoosmith.infra.history.decisions import decide
from zoosmith.infra.history.filters import Filter
from zoosmith.infra.history.records import ResultComparison, Side, TrialOutcome
from zoosmith.infra.history.regressions import find_regressions
from zoosmith.infra.history.trials import record_trial
from zoosmith.web import create_app

pytestmark = pytest.mark.xdist_group("browser")
expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium") or unavailable("chromium is not installed")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def port(eventful):
    app = create_app(eventful, prefect_ui_url="http://localhost:4200/v2/")
    server = uvicorn.Server(uvicorn.Config(app, log_config=None, timeout_graceful_shutdown=1))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        yield listener.getsockname()[1]
        server.should_exit = True
        thread.join()


@pytest.fixture
def page(browser, port):
    page = browser.new_page(base_url=f"http://127.0.0.1:{port}")
    page.set_default_timeout(60_000)
    yield page
    page.close()


@pytest.fixture
def complaints(page):
    """The content policy turns an asset from elsewhere into one."""
    found = []
    page.on("console", lambda message: message.type == "error" and found.append(message.text))
    page.on("pageerror", lambda error: found.append(error))
    yield
    assert found == []


@on_sqlite
def test_from_the_front_page_to_an_acknowledged_regression(page, eventful, complaints):
    page.goto("/")
    expect(page.get_by_role("heading", level=1)).to_have_text("Needs attention")
    expect(page.locator(".chart .trace")).to_have_count(3)

    page.get_by_role("link", name="net.onnx").click()
    expect(page.get_by_role("img", name="Nodes over time").locator(".legend")).to_contain_text("regression")
    expect(page.get_by_role("img", name="Nodes removed by each pass")).to_contain_text("-15")
    expect(page.get_by_role("link", name="Prefect run")).to_have_attribute(
        "href", "http://localhost:4200/v2/runs/flow-run/0f0f"
    )

    page.get_by_role("link", name="Regressions").click()
    page.get_by_label("Kind").select_option("nodes")
    page.get_by_role("button", name="Filter").click()
    expect(page.locator(".list > li")).to_have_count(1)
    expect(page.locator(".list > li")).to_contain_text("Culprit: fuse / fuse_a. Changed: the code of fuse.")
    page.get_by_placeholder("Note").fill("on it")
    page.get_by_role("button", name="Acknowledge").click()
    expect(page.locator(".list > li")).to_contain_text("on it")
    assert ("nodes", "acknowledged") in states(eventful)


def test_a_models_page_shows_its_profile_as_text(page, complaints):
    page.goto("/models/2")
    expect(page.locator("#profile h2")).to_have_text(["Time by operator", "Time by node"])
    for table in page.locator("#profile table").all():
        expect(table.locator("tr").nth(1).locator("td")).to_have_text([MARKUP, "5 → 2", "4 ms", "3 ms", ""])
    expect(page.locator("#profile p")).to_contain_text(f"{MARKUP} [1, 3]")

    page.goto("/models/1")
    expect(page.locator("#profile")).to_have_count(0)


def test_enter_adds_a_note_and_a_decision_is_told_and_taken_back(page, eventful, complaints):
    (found,) = find_regressions(eventful, Filter(kinds=["nodes"]))
    decide(eventful, [found.id], "acknowledged", "on it")
    page.goto("/regressions?kind=nodes")
    page.get_by_label("Note").fill(MARKUP)
    page.get_by_label("Note").press("Enter")
    expect(page.get_by_role("status")).to_contain_text("has your note, and is still acknowledged")
    expect(page.locator(".log q")).to_have_text(["on it", MARKUP])
    page.get_by_role("button", name="Accept").click()
    expect(page.get_by_role("status")).to_contain_text("is accepted as the new baseline: 45 nodes")
    page.get_by_role("button", name="Take back").click()
    expect(page.get_by_role("status")).to_contain_text("is open again")
    assert ("nodes", "open") in states(eventful)


def test_a_page_that_was_left_open_cannot_accept_a_worse_figure(page, eventful):
    page.goto("/regressions?kind=nodes")
    night(eventful, optimized(fuse=5), zoo=MARKUP)
    page.get_by_label("Note").fill("only 5 more")
    page.get_by_role("button", name="Accept").click()
    expect(page.get_by_role("alert")).to_contain_text("it is now open: 55 nodes, up from 40")
    expect(page.get_by_label("Note")).to_have_value("only 5 more")
    assert ("nodes", "open") in states(eventful)

    page.get_by_role("button", name="Accept").click()
    page.goto("/models/1")
    expect(page.locator("#closed-regressions")).to_contain_text("only 5 more")
    page.locator("#runs a[href$='?run=3']").click()
    expect(page.locator("#regressions")).to_contain_text("45 nodes, up from 40")
    expect(page.locator("#regressions")).to_contain_text("now accepted")
    expect(page.locator("#regressions button")).to_have_count(0)


def test_from_a_run_to_the_rule_that_made_it_differ(page, complaints):
    page.goto("/runs")
    page.get_by_role("link", name="3", exact=True).click()
    page.get_by_label("From run").fill("1")
    page.get_by_role("button", name="Compare").click()
    expect(page.locator("#setup")).to_contain_text("The pass fuse was edited.")
    expect(page.locator("#models tr").nth(1)).to_contain_text("40 → 45 +12.5%")
    page.get_by_role("link", name="By rule").click()
    page.locator("#rules").get_by_role("link", name="fuse_a").click()
    expect(page.locator("#regressions")).to_contain_text("45 nodes, up from 40")
    expect(page.locator("#models")).to_contain_text("net.onnx")
    expect(page.get_by_role("img", name="Rewrites over time").locator(".trace")).to_have_count(1)


@on_sqlite
def test_tables_sort_by_value_and_rules_stay_with_their_pass(page, eventful, complaints):
    night(eventful, optimized("small.onnx", size=900), optimized("large.onnx", size=2_000_000), zoo=MARKUP)
    page.goto("/models")
    for first in ("large.onnx", "small.onnx"):
        page.get_by_role("button", name="Size").click()
        expect(page.locator("td").first).to_have_text(first)
    page.goto("/passes")
    page.get_by_role("button", name="Pass, and its rules").click()
    assert page.locator("td:first-child").all_inner_texts()[-3:] == ["sweep", "sweep_a", "sweep_b"]


_LINES_OF_EACH_WORD = """(link) => [...link.childNodes].filter((node) => node.data).map((word) => {
  const range = document.createRange();
  range.selectNode(word);
  return range.getClientRects().length;
})"""
_LOWEST_CONTRAST = """() => {
  const canvas = document.createElement("canvas").getContext("2d", { willReadFrequently: true });
  const luminance = (colour) => {
    canvas.fillStyle = colour;
    canvas.fillRect(0, 0, 1, 1);
    const linear = (c) => (c <= 0.04045 ? c / 12.92 : ((c + 0.055) / 1.055) ** 2.4);
    const [r, g, b] = [...canvas.getImageData(0, 0, 1, 1).data].map((byte) => linear(byte / 255));
    return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05;
  };
  const badge = document.querySelector(".badge");
  return Math.min(...["good", "warn", "bad", "running", ""].map((tone) => {
    badge.className = `badge ${tone}`;
    const { color, backgroundColor } = getComputedStyle(badge);
    const ratio = luminance(color) / luminance(backgroundColor);
    return Math.max(ratio, 1 / ratio);
  }));
}"""


@on_sqlite
def test_a_narrow_window_keeps_names_whole_and_badges_are_legible(page, eventful):
    night(eventful, optimized("segmentation/detector.onnx"), zoo=MARKUP)
    page.set_viewport_size({"width": 360, "height": 700})
    page.goto("/models")
    words = page.get_by_role("link", name="detector").evaluate(_LINES_OF_EACH_WORD)
    assert words == [1, 1] and page.evaluate("document.documentElement.scrollWidth") == 360
    for scheme in ("light", "dark"):
        page.emulate_media(color_scheme=scheme)
        assert page.evaluate(_LOWEST_CONTRAST) >= 4.5, scheme


@on_sqlite
def test_variants_stand_side_by_side_and_fidelity_has_a_chart(page, eventful, complaints):
    for fidelity in (0.995, 0.985):
        lossy = optimized("net_int8.onnx", variant="int8", variant_of="net.onnx", fidelity=fidelity, min_fidelity=0.98)
        night(eventful, lossy, zoo=MARKUP)
    page.goto("/models/1")
    expect(page.locator("#variants td:last-child")).to_have_text(["exact", "0.9850"])
    page.locator("#variants").get_by_role("link", name="net_int8.onnx").click()
    expect(page.get_by_role("img", name="Fidelity over time").locator(".legend")).to_contain_text("regression")


@on_sqlite
def test_a_trial_shows_its_comparison(page, eventful, complaints):
    comparison = ResultComparison("1", Side(30, 500, 0.001, 0.99), Side(40, 1000, 0.002), interface_changes=[MARKUP])
    outcomes = [TrialOutcome(MARKUP, "withheld", None, comparison), TrialOutcome("bad.onnx", "withheld", MARKUP, None)]
    places = {"zoo": MARKUP, "source": MARKUP, "destination": None, "reference": "out"}
    record_trial(eventful, "0f0f", outcomes, {"skip": [MARKUP]}, **places)
    page.goto("/trials")
    page.get_by_role("link", name="Trial 1").click()
    expect(page.locator("tr").nth(1)).to_contain_text("40 → 30 (-25.0%)")
    expect(page.locator("tr").nth(1)).to_contain_text("exact → 0.9900")
    expect(page.locator("tr.rule")).to_have_text([MARKUP, MARKUP])
    assert page.locator("main img").count() == 0


@on_sqlite
def test_a_zoo_is_archived_and_restored(page, complaints):
    page.goto("/")
    page.get_by_role("button", name="Archive").click()
    expect(page.get_by_role("heading", level=1)).to_have_text("Waiting for the first results")
    page.get_by_text("1 archived").click()
    page.get_by_role("button", name="Restore").click()
    expect(page.get_by_role("heading", level=1)).to_have_text("Needs attention")


@on_sqlite
def test_markup_stays_text(page, complaints):
    page.goto("/models/2")
    expect(page.get_by_role("heading", level=1)).to_have_text(MARKUP)
    expect(page.get_by_role("img", name="Nodes removed by each pass")).to_contain_text(f"{MARKUP}fold")
    assert page.locator("main img, .chart a").count() == 0


@on_sqlite
def test_the_api_documents_itself_with_our_own_assets(page, complaints):
    page.goto("/api/docs")
    expect(page.get_by_text("/api/regressions/{regression_id}/accept")).to_be_visible()


@on_sqlite
def test_a_page_of_another_origin_cannot_acknowledge(page, port, eventful):
    before = states(eventful)
    form = (
        f'<form method="post" action="http://127.0.0.1:{port}/api/regressions/1/acknowledge"><button>Go</button></form>'
    )
    page.route(f"http://localhost:{port}/other", lambda route: route.fulfill(content_type="text/html", body=form))
    page.goto(f"http://localhost:{port}/other")
    with page.expect_response("**/acknowledge") as answer:
        page.get_by_role("button").click()
    assert answer.value.status == 403
    assert states(eventful) == before


@on_sqlite
def test_a_page_on_the_wall_says_when_it_is_out_of_date(page):
    page.clock.install()
    page.goto("/")
    page.context.set_offline(True)
    page.clock.fast_forward(61_000)
    expect(page.get_by_role("alert")).to_contain_text("out of date")
    page.context.set_offline(False)
    page.clock.fast_forward(61_000)
    expect(page.get_by_role("alert")).to_have_count(0)
