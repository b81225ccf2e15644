"""Studies on PostgreSQL, an MLflow server and S3, with drivers killed and servers down."""

import os
import random
import subprocess
import time
from contextlib import suppress
from types import SimpleNamespace

import psycopg
import pytest

from study.commands.run import TRIES_AGAIN
from study.record.folder import StudyFolder, Workspace
from study.record.journal import Record
from study.record.snapshots import fetch
from tests.conftest import PLAIN_ENVIRONMENT
from tests.helpers import DIGITS, fairtrial, plan_of, write_digits, write_study
from tests.outcomes import assert_all_trials_once, assert_same_as_unbroken, ended_trials, summary_of, trial_runs
from tests.processes import alive, free_port, paced, served, started, wait_for
from tests.servers import DATABASE_PASSWORD, S3_SECRET, mlflow_server
from tests.trees import write_classes
from trainables.errors import InputError
from trainables.predict import load_model
from trainables.storage.location import ObjectPath, files_under, read_if_present
from trainables.storage.transfer import bring_up_to_date

pytestmark = pytest.mark.slow

KILLS = int(os.environ.get("FAIRTRIAL_TEST_KILLS", 3))
PLUGIN = """
from trainables.regularizers import ZeroInput

class Mine(ZeroInput):
    pass
"""


def everything_in(*folders):
    return b"".join((folder / name).read_bytes() for folder in folders for name in files_under(folder))


def histories(out):
    """Of the runs that have a checkpoint or a result."""
    files = (name.partition("/") for name in files_under(out / "trials"))
    keys = {key for key, _, name in files if name.startswith(("checkpoint", "metrics"))}
    return {key: StudyFolder(out).run(key).read_history() for key in keys}


def results(out):
    return {name: stamp for name, stamp in files_under(out / "trials").items() if name.endswith("metrics.json")}


def kill_again_and_again(out, tmp_path, *options):
    """Returns the number of trials and of epochs in each."""
    searched, seeds, epochs = 3 + KILLS, 2 + KILLS // 4, 8
    sizes = {"search": {"trials": searched}, "confirm": {"seeds": seeds}, "train": {"epochs": epochs}}
    study = write_study(tmp_path / "study.yaml", arms={"zut": {paced(tmp_path, 0.1): {}}}, **sizes)
    command, chance, count = ["run", study, "--out", out, *options], random.Random(0), 1 + searched + 2 * seeds
    in_confirm = max(1, KILLS // 3)
    moments = chance.choices(range(1, searched - 1), k=KILLS - in_confirm)
    moments += chance.choices(range(searched + 2, count - 1), k=in_confirm)
    before_kills, stages, orphans = [], [], []
    for ended in sorted(moments):
        with started(*command) as driver:
            # Where a moment repeats, the kill falls in the next start-up.
            wait_for(lambda: driver.children() and ended_trials(out) >= ended, 300, driver)  # noqa: B023
            time.sleep(chance.uniform(0, 0.4))
            orphans += driver.children(recursive=True)
            driver.kill()
            assert driver.wait() == -9
            before_kills.append((histories(out), results(out)))
            stages.append(Record.read(StudyFolder(out)).trials[-1].stage)
    fairtrial(*command)
    print(f"Killed in: {stages}")
    assert set(stages) == {"search", "confirm"}
    finally_trained, final_results = histories(out), results(out)
    assert len(final_results) == count
    for trained, finished in before_kills:
        # An epoch carries the time at which it ended, so one that was trained again would differ.
        assert all(finally_trained[key][: len(history)] == history for key, history in trained.items())
        assert finished.items() <= final_results.items()
    assert not [name for name in files_under(out) if "checkpoint-" in name]
    assert_same_as_unbroken(out, tmp_path)
    wait_for(lambda: not alive(orphans), 120)
    return count, epochs


def test_kills_with_a_local_folder(tmp_path):
    assert_all_trials_once(tmp_path / "out", *kill_again_and_again(tmp_path / "out", tmp_path))


def test_kills_with_snapshots_in_s3(s3, tmp_path):
    sizes = kill_again_and_again(s3, tmp_path)
    fetch(StudyFolder(s3), Workspace(tmp_path / "published"))
    assert_all_trials_once(tmp_path / "published", *sizes)
    with served(s3) as (_, link):
        client, runs = trial_runs(s3, link.partition("/?")[0])
        assert len(runs) == sizes[0]
        assert "metrics.json" in {each.path for each in client.list_artifacts(runs[0].info.run_id)}


def test_kills_with_servers(database, tmp_path):
    with mlflow_server(tmp_path / "server", free_port()) as url:
        record = database.replace("user@", f"user:{DATABASE_PASSWORD}@")
        sizes = kill_again_and_again(tmp_path / "out", tmp_path, "--record", record, "--mlflow", url)
        assert_all_trials_once(tmp_path / "out", *sizes, database, url, "study")


def test_postgres_mlflow_and_s3_together_and_through_an_outage(database, s3, tmp_path):
    images, labels = write_digits(tmp_path / "digits")
    bring_up_to_date(tmp_path / "digits", s3 / "data", {})
    (tmp_path / "mine.py").write_text(PLUGIN)
    base = DIGITS | {"data": {"format": "parquet", "path": str(s3 / "data")}, "search": {"trials": 4}}
    arms = {"mine": {"mine.py:Mine": {"alpha": {"low": 0.01, "high": 1}}}, "again": {"jtt": {"upweight": 2}}}
    study = write_study(tmp_path / "study.yaml", base, arms=arms, train={"epochs": 6}, confirm={"seeds": 1})
    out, port = s3 / "out", free_port()
    servers = ["--record", database.replace("user@", f"user:{DATABASE_PASSWORD}@")]
    servers += [f"--mlflow=http://me:web-s3cret@127.0.0.1:{port}"]

    with (
        (tmp_path / "printed").open("w") as printed,
        started("run", study, "--out", out, *servers, stdout=printed, stderr=printed) as driver,
    ):
        with mlflow_server(tmp_path / "server", port):
            wait_for(lambda: ended_trials(out), while_running=driver)
        assert driver.wait(300) == 0
    assert all(text in (tmp_path / "printed").read_text() for text in ("MLflow is incomplete", TRIES_AGAIN))
    assert summary_of(out)["trials"] == {"complete": 6, "pruned": 0, "failed": 0}

    with mlflow_server(tmp_path / "server", port) as url:
        again = fairtrial("run", study, "--out", out, environment={"PGPASSWORD": DATABASE_PASSWORD}).stdout
        assert "Running" not in again
        assert TRIES_AGAIN not in again
        assert_all_trials_once(out, 9, 6, database, url, "study")
        client, runs = trial_runs(out, url, "study")
        [winner] = client.search_runs([runs[0].info.experiment_id], "tags.winner = 'true'")
        assert {each.path for each in client.list_artifacts(winner.info.run_id)} == {
            "best.yaml",
            "model",
            "report.html",
        }

    # On a machine of its own, with no password for the database.
    elsewhere = {"FAIRTRIAL_CACHE": str(tmp_path / "other cache")}
    fairtrial("export", out, "--to", tmp_path / "export", "--arm", "mine", environment=elsewhere)
    accuracy = (load_model(tmp_path / "export").predict(images) == labels.astype(str)).mean()
    assert accuracy == summary_of(out)["arms"]["mine"]["test"]["accuracy"][0]
    assert "To read it here, open" in fairtrial("report", out, environment=elsewhere).stdout
    assert f"{url}/#/experiments/" in fairtrial("ui", out, environment=elsewhere).stdout
    stored = everything_in(out, tmp_path / "export", tmp_path / "server") + (tmp_path / "printed").read_bytes()
    assert not [secret for secret in ("s3cr@t", "web-s3cret", S3_SECRET) if secret.encode() in stored]


def test_a_study_finishes_while_postgres_is_down_and_the_next_run_fills_it(database, postgres, tmp_path):
    def stored_trials():
        with suppress(psycopg.errors.UndefinedTable), psycopg.connect(database) as connection:
            return connection.execute("SELECT count(*) FROM trials").fetchone()[0]

    sizes = {"search": {"trials": 6}, "confirm": {"seeds": 2}, "train": {"epochs": 60}}
    study, out = write_study(tmp_path / "study.yaml", arms={"zut": {"zero_input": {}}}, **sizes), tmp_path / "out"
    command, password = ["run", study, "--out", out, "--record", database], {"PGPASSWORD": DATABASE_PASSWORD}
    with started(*command, environment=password, stdout=subprocess.PIPE, text=True) as driver:
        wait_for(stored_trials, while_running=driver)
        with postgres.down():
            printed = driver.stdout.read()
            assert driver.wait() == 0
            assert "Running" not in fairtrial(*command, environment=password).stdout
    assert all(text in printed for text in ("Optuna's database is incomplete", "Winner on validation", TRIES_AGAIN))
    assert 0 < stored_trials() < 11

    refused = fairtrial(*command[:-1], database.replace("user@", "user:wr0ng@")).stdout
    assert "password authentication failed" in refused
    assert "wr0ng" not in refused + (out / "fairtrial.log").read_text()
    assert TRIES_AGAIN not in fairtrial(*command, environment=password).stdout
    assert_all_trials_once(out, 11, 60, database)


def test_data_in_s3_equals_the_same_on_disk_and_is_never_stale(s3, tmp_path):
    def fingerprint(path):
        return plan_of({"task": "classification", "data": {"format": "folder", "path": str(path)}}).fingerprint

    write_classes(tmp_path, ["cat", "dog", "eel"])
    listing = bring_up_to_date(tmp_path, s3, {})
    first = fingerprint(s3)
    assert first == fingerprint(tmp_path)
    for image in (tmp_path / "eel").iterdir():
        image.unlink()
    (tmp_path / "eel").rmdir()
    bring_up_to_date(tmp_path, s3, listing)
    assert fingerprint(s3) == fingerprint(tmp_path) != first
    with pytest.raises(InputError, match="missing does not exist"):
        fingerprint(s3 / "missing")


def test_a_local_study_finds_its_keys_in_the_user_s_home(s3, tmp_path, monkeypatch):
    (tmp_path / ".aws").mkdir()
    (tmp_path / ".aws/credentials").write_text(f"[default]\naws_access_key_id=key\naws_secret_access_key={S3_SECRET}\n")
    for variable in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
        monkeypatch.delitem(PLAIN_ENVIRONMENT, variable)
    study = write_study(tmp_path / "study.yaml", confirm={"seeds": 1})
    fairtrial("run", study, "--out", s3, environment={"HOME": str(tmp_path)})
    assert summary_of(s3)["trials"]["complete"] == 1


def test_an_object_that_is_deleted_between_its_head_and_its_get_is_absent(s3):
    (file := s3 / "lease").write_bytes(b"beat")

    def open_and_delete(key):
        opened = file.store.open_input_file(key)
        file.unlink()
        return opened

    class Vanishing(ObjectPath):
        store = SimpleNamespace(open_input_file=open_and_delete, get_file_info=file.store.get_file_info)

    assert read_if_present(Vanishing(file.key)) is None


def test_other_peoples_objects_are_left_alone(s3):
    (s3 / "trials/mine.txt").write_bytes(b"mine")
    with pytest.raises(InputError, match="trials exists and is not part of a fairtrial study"):
        StudyFolder.create(s3)
    assert list(files_under(s3)) == ["trials/mine.txt"]
