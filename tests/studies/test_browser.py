"""The report and MLflow's interface, in Chromium."""

import shutil
import socket
import urllib.request
from contextlib import suppress

import pytest
from playwright.sync_api import sync_playwright

from tests.helpers import fairtrial, write_study
from tests.outcomes import trial_runs
from tests.processes import started, wait_for

pytestmark = pytest.mark.slow

QUIET = [
    "--disable-background-networking",
    "--disable-component-update",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


@pytest.fixture(scope="module")
def moved_study(tmp_path_factory):
    root = tmp_path_factory.mktemp("browser")
    study = write_study(
        root / "study.yaml", arms={"zut": {"zero_input": {}}}, search={"trials": 3}, confirm={"seeds": 2}
    )
    fairtrial("run", study, "--out", root / "first")
    return (root / "first").rename(root / "moved")


@pytest.fixture
def page():
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET)
        yield browser.new_page(viewport={"width": 1400, "height": 900})
        browser.close()


def test_the_report_opens_with_no_error_and_no_request(moved_study, page):
    (moved_study / "report.html").unlink()
    fairtrial("report", moved_study)
    messages, requests = [], []
    page.on("console", messages.append)
    page.on("pageerror", messages.append)
    page.on("request", lambda request: requests.append(request.url))
    page.goto((moved_study / "report.html").as_uri())
    assert messages == []
    assert [url for url in requests if not url.startswith("data:")] == [page.url]
    assert "there is no verdict for “zut”" in page.inner_text("h1")
    widths = page.evaluate("[...document.images].map(image => image.naturalWidth)")
    assert len(widths) >= 6
    assert all(widths)


def test_the_ui_lists_nested_runs_draws_curves_and_finds_moved_artifacts(moved_study, page):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert "cannot listen" in fairtrial("ui", moved_study, "--port", port, succeeds=False).stderr
    run = next(run.info for run in trial_runs(moved_study)[1] if run.info.run_name == "zut/search/1")

    def config():
        address = f"http://127.0.0.1:{port}/get-artifact?run_uuid={run.run_id}&path=config.json"
        with suppress(OSError), urllib.request.urlopen(address, timeout=30) as answer:
            return answer.read()

    with started("ui", moved_study, "--port", port) as server:
        assert b"zero_input" in wait_for(config)
        page.set_default_timeout(90_000)
        experiment = f"http://127.0.0.1:{port}/#/experiments/{run.experiment_id}"
        page.goto(f"{experiment}/runs?workflowType=machine_learning")
        page.get_by_role("row").filter(has_text="zut").locator("button").first.click()
        page.get_by_text("zut/search/1").first.wait_for()
        page.goto(f"{experiment}/runs/{run.run_id}/model-metrics")
        page.locator(".scatterlayer .js-line").first.wait_for(state="attached")

        processes = [server, *server.children(recursive=True)]
        sockets = [each for process in processes for each in process.net_connections() if each.status == "LISTEN"]
        assert {each.laddr.ip for each in sockets} == {"127.0.0.1"}
        assert sum(process.memory_full_info().pss for process in processes) < 600e6
