"""Pictures and names of a user's images stay in the study's own location."""

import base64
import os
import stat

import psycopg
import pytest

from study.commands.report import report
from study.record.privacy import WITHHELD, Audience
from study.spec.study_file import StudyFile
from tests.helpers import fairtrial, noise, save_image, write_study
from tests.outcomes import trial_runs
from tests.processes import free_port
from tests.servers import mlflow_server
from tests.studies.in_process import Study
from trainables.storage.files import cache_folder

PLUGIN = """
from trainables.regularizers import ZeroInput

class Fails(ZeroInput):
    def probe(self, batch):
        raise ValueError("cannot use " + "gnp.3 eoD enaJ"[::-1])
"""
PNG_MARKS = (b"\x89PNG\r\n", b"image/png;base64," + base64.b64encode(b"\x89PNG\r\n"))


def patients(root, **changes):
    """A study whose notes and settings name images, with an arm whose error does."""
    for number in range(62):
        save_image(root / f"scans/Jane Doe {number}.png", noise(number))
    rows = [f"Jane Doe {number}.png,{'ab'[number % 2]}" for number in (*range(61), 99)]
    (root / "scans/list.csv").write_text("\n".join(["path,label", *rows]))
    (root / "fails.py").write_text(PLUGIN)
    data = {"format": "table", "path": str(root / "scans/list.csv"), "skip_unreadable": True}
    base = {"task": "classification", "data": data | {"exclude": {"path": ["Jane Doe 0.png"]}}}
    return base | {"train": {"epochs": 1, "batch_size": 8}, "confirm": {"seeds": 1}} | changes


def shows_and_names(content):
    return any(mark in content for mark in PNG_MARKS), b"Jane" in content


@pytest.mark.parametrize(
    ("privacy", "own", "copy"),
    [
        ({}, (True, True), (False, False)),
        ({"share_images": True}, (True, True), (True, True)),
        ({"report_pictures": False}, (False, True), (False, False)),
    ],
)
def test_a_report_that_is_written_elsewhere(tmp_path, privacy, own, copy):
    study = Study(tmp_path / "out", patients(tmp_path, privacy=privacy)).run()
    study.record.note(summary=study.findings)
    for to, expected in {None: own, tmp_path / "copy.html": copy}.items():
        report([tmp_path / "out"], to, ())
        content = (to or study.folder.report).read_bytes()
        assert shows_and_names(content) == expected
        assert b"1 images that are missing or unreadable" in content


def test_only_the_lines_that_may_name_an_image_are_withheld():
    file = StudyFile(name="x", task="classification", data={"path": "/home/me/list.csv"})
    lines = [
        '  File "/home/me/mine.py", line 3, in probe',
        "    x = 1 / 0",
        "KeyError: 'Jane Doe.JPG'",
        "/home/me/jane is bad",
    ]
    assert Audience(file, True).text("\n".join(lines)).split("\n") == [*lines[:2], f"KeyError: {WITHHELD}", WITHHELD]
    assert Audience(file, False).text(lines[2]) == lines[2]


@pytest.mark.slow
def test_a_real_server_gets_no_picture_and_no_name_unless_that_is_allowed(database, tmp_path):
    study = write_study(tmp_path / "study.yaml", patients(tmp_path, arms={"fails": {"fails.py:Fails": {"alpha": 1}}}))

    def on_server():
        files = (path for path in (tmp_path / "server").rglob("*") if path.is_file() and path.suffix != ".pyc")
        return shows_and_names(b"".join(path.read_bytes() for path in files))

    with mlflow_server(tmp_path / "server", free_port()) as url:
        servers, password = ["--mlflow", url, "--record", database], {"PGPASSWORD": os.environ["PGPASSWORD"]}
        printed = fairtrial("run", study, "--out", tmp_path / "out", *servers, environment=password).stdout
        client, runs = trial_runs(tmp_path / "out", url, "study")
        assert f"{url}/#/experiments/{runs[0].info.experiment_id}/runs?" in printed
        [failed] = [run for run in runs if run.info.status == "FAILED"]
        with open(client.download_artifacts(failed.info.run_id, "traceback.txt", str(tmp_path))) as traceback:  # noqa: PTH123
            assert traceback.read().endswith(f"ValueError: {WITHHELD}\n")
        assert list((tmp_path / "server").rglob("report.html")) and list((tmp_path / "server").rglob("MLmodel"))
        assert on_server() == (False, False)
        with psycopg.connect(database) as connection:
            stored = str(connection.execute("SELECT value_json FROM trial_user_attributes").fetchall())
        assert "exclude" in stored and "Jane" not in stored
        assert shows_and_names((tmp_path / "out/report.html").read_bytes()) == (True, True)

        fairtrial("run", study, "--out", tmp_path / "shared", "--mlflow", url, "--set", "privacy.share_images=true")
        assert on_server() == (True, True)


@pytest.mark.parametrize(("before", "inside"), [(None, False), (0o755, False), (0o1777, True)])
def test_the_cache_is_its_owners_alone(tmp_path, monkeypatch, before, inside):
    monkeypatch.setenv("FAIRTRIAL_CACHE", str(named := tmp_path / "cache"))
    if before:
        named.mkdir()
        named.chmod(before)
    assert stat.S_IMODE(cache_folder().stat().st_mode) == 0o700
    assert (cache_folder().parent if inside else cache_folder()) == named
    assert stat.S_IMODE(named.stat().st_mode) == (before if inside else 0o700)
