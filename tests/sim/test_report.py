"""The tests in a browser need Chromium on PATH and the package playwright."""

import shutil

import pytest

from tests.sim.workloads import MIXED_CLUSTER, arrival, busy_jobs, ctld, save_history, swf, workload

MARKUP = "</script><img src=x onerror=document.title='run'><b>{{7*7}}"
QUIET = "--disable-gpu --disable-quic --no-first-run --disable-background-networking"
QUIET += " --disable-component-update --disable-sync"


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    folder = tmp_path_factory.mktemp("report")
    jobs = [arrival(1, 0, 1000, 12, name=MARKUP), arrival(2, 1, 1000, 12), arrival(3, 2, 9, user=1)]
    save_history(workload(MIXED_CLUSTER, jobs), folder)
    (folder / "small.conf").write_text("PriorityWeightJobSize=1000\nPriorityFavorSmall=YES\n")
    words = "--state-dir", folder, "--config", folder / "small.conf", "--report", folder / "r.html"
    assert ctld("whatif", *words).exit_code == 0
    return folder / "r.html"


@pytest.fixture(scope="module")
def open_page():
    playwright = pytest.importorskip("playwright.sync_api")
    chromium = shutil.which("chromium") or pytest.skip("needs Chromium")
    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=chromium, args=QUIET.split())
        troubles = []

        def open_page(path):
            page = browser.new_page(viewport={"width": 1200, "height": 1400}, offline=True)
            page.on("pageerror", troubles.append)
            page.on("console", lambda said: said.type == "error" and troubles.append(said.text))
            page.on("request", lambda sent: sent.url.startswith("http") and troubles.append(sent))
            page.goto(path.as_uri(), timeout=0)
            page.wait_for_selector("body[data-drawn]", timeout=120_000)
            return page

        yield open_page
        browser.close()
        assert troubles == []


def test_names_are_escaped(report):
    page = report.read_text()
    assert MARKUP not in page and "&lt;/script&gt;&lt;img" in page
    assert "Mean wait by user" in page


def test_a_report_that_could_not_be_written_is_refused_before_the_run(tmp_path):
    trace = tmp_path / "trace.swf"
    assert "must end in .html" in ctld("simulate", trace, "--report", trace).stderr
    assert "cannot be written" in ctld("simulate", trace, "--report", trace / "r.html").stderr


def test_a_browser_draws_before_and_after_and_names_stay_text(report, open_page):
    page = open_page(report)
    assert page.locator("#time image").count() == 2
    assert page.evaluate("waits.data.map(bars => bars.y.reduce((a, b) => a + b))") == [3, 3]
    page.locator("#time").hover(position={"x": 200, "y": 120})
    assert page.inner_text("#tip").startswith(f"Job 1 {MARKUP}\nada, 12 CPUs, here on n2")
    assert page.title().startswith("What if") and page.locator("img").count() == 0


def test_zooming_draws_the_span_anew(tmp_path, open_page):
    (tmp_path / "t.swf").write_text(swf(busy_jobs(1, 300)))
    ctld("simulate", tmp_path / "t.swf", "--report", tmp_path / "r.html")
    page = open_page(tmp_path / "r.html")
    box, first_x = page.locator("#time").bounding_box(), "time.data[1].x[0]"
    whole = page.evaluate(first_x)
    page.mouse.move(box["x"] + 400, box["y"] + 100)
    page.mouse.down()
    page.mouse.move(box["x"] + 600, box["y"] + 100, steps=3)
    page.mouse.up()
    page.wait_for_function(f"() => {first_x} > {whole}")
    page.mouse.dblclick(box["x"] + 500, box["y"] + 100, delay=50)
    page.wait_for_function(f"() => {first_x} === {whole}")
