"""The report and MLflow's interface, in Chromium."""

import re
import shutil
import socket
from statistics import fmean

import pytest
import requests
from playwright.sync_api import expect, sync_playwright

from study import api
from tests.helpers import fairtrial, write_study
from tests.outcomes import summary_of, trial_runs
from tests.predicted import evaluated, made_up
from tests.processes import served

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
        yield browser.new_page(viewport={"width": 1280, "height": 900})
        browser.close()


def test_the_report_opens_with_no_error_and_no_request(moved_study, page):
    (moved_study / "report.html").unlink()
    fairtrial("report", moved_study)
    messages, asked = [], []
    page.on("console", messages.append)
    page.on("pageerror", messages.append)
    page.on("request", lambda request: asked.append(request.url))
    page.goto((moved_study / "report.html").as_uri())
    assert messages == []
    assert [url for url in asked if not url.startswith("data:")] == [page.url]
    assert "there is no verdict for “Zero input”" in page.inner_text("h1")
    widths = page.evaluate("[...document.images].map(image => image.naturalWidth)")
    assert len(widths) >= 6
    assert all(widths)


def test_no_page_scrolls_sideways_and_the_audit_prints_on_one_sheet(moved_study, page, tmp_path):
    long = "a_name_without_any_place_to_break_" * 3
    table = made_up(items=3000, arms=[("baseline", 5, 1), (long, 5, 2)], classes=["cat", long])
    table = table.assign(group=long + (table["item"] % 100).astype(str), sex=table["item"] % 2, race=table["item"] % 7)
    api.compare(table, "worst_group_accuracy", name=long, out=tmp_path / "compared")
    table[:3000].replace(long, "dog").rename(columns={f"p.{long}": "p.dog"}).to_csv(tmp_path / "one.csv")
    evaluated(tmp_path / "one.csv", None, tmp_path / "audit", groups=["race", "sex"])
    fairtrial("report", moved_study, tmp_path / "compared", "--to", tmp_path / "both.html")
    pages = [moved_study / "report.html", *(tmp_path / name for name in ("compared/report.html", "both.html"))]
    for width in (390, 1280):
        page.set_viewport_size({"width": width, "height": 900})
        for file in [*pages, tmp_path / "audit/audit.html"]:
            page.goto(file.as_uri())
            page.evaluate("document.querySelectorAll('details').forEach(each => each.open = true)")
            scrolling = (
                "[...document.querySelectorAll('html, .wide')].filter(each => each.scrollWidth > each.clientWidth)"
            )
            assert page.evaluate(f"{scrolling}.map(each => each.innerText.slice(0, 60))") == [], (file, width)
    assert b"/Count 1\n" in page.pdf(format="A4")


def test_the_link_opens_on_the_results_and_needs_its_token(moved_study, page):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "cannot listen" in fairtrial("ui", moved_study, "--port", taken.getsockname()[1], succeeds=False).stderr
    run = next(run.info for run in trial_runs(moved_study)[1] if run.info.run_name == "zut/search/1")
    summary = summary_of(moved_study)
    with served(moved_study) as (server, link):
        home, token = link.partition("#")[0].split("/?token=")
        config = f"{home}/get-artifact?run_uuid={run.run_id}&path=config.json"
        assert b"zero_input" in requests.get(config, headers={"Authorization": f"Bearer {token}"}).content
        for refused in (
            *(requests.get(address) for address in (home, config, f"{home}/?token=", f"{home}/?token={token[1:]}é")),
            requests.post(f"{home}/api/2.0/mlflow/runs/delete", json={"run_id": run.run_id}),
        ):
            assert refused.status_code == 403

        page.set_default_timeout(90_000)
        page.goto(link)
        score = fmean(summary["arms"][summary["winner"]]["test"]["balanced_accuracy"])
        for text in ("^winner", re.escape(str(score)[:6]), "Zero input: alpha=", "zut/confirm-1/0", "Model training"):
            expect(page.get_by_text(re.compile(text)).first).to_be_in_viewport(timeout=90_000)
        assert "winner" in " ".join(page.locator("[row-index='0']").all_inner_texts())
        assert token not in page.url + (moved_study / "fairtrial.log").read_text()

        experiment = f"{home}/#/experiments/{run.experiment_id}"
        page.goto(f"{experiment}/models")
        page.get_by_role("link", name=summary["winner"], exact=True).first.wait_for()
        page.goto(f"{experiment}/runs/{run.run_id}/model-metrics")
        page.locator(".scatterlayer .js-line").first.wait_for(state="attached")
        client = trial_runs(moved_study)[0]
        [model] = client.search_logged_models([run.experiment_id])
        assert "MLmodel" in {each.path for each in client.list_logged_model_artifacts(model.model_id)}

        processes = [server, *server.children(recursive=True)]
        sockets = [each for process in processes for each in process.net_connections() if each.status == "LISTEN"]
        assert {each.laddr.ip for each in sockets} == {"127.0.0.1"}
        assert sum(process.memory_full_info().pss for process in processes) < 600e6
