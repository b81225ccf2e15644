"""Locks, the journal, passwords and format versions, without any server."""

import os
import threading
import time
from urllib.parse import quote

import pytest
from hypothesis import given
from hypothesis import strategies as st

from study.execution.jobs import server_arguments
from study.execution.no_node_timeout import NoNodeTimeout
from study.log import noting_failure
from study.record.folder import StudyFolder
from study.record.journal import Record
from study.record.servers import chosen_servers, split_password
from study.record.snapshots import on_local_disk
from study.spec.study_file import load_study_file
from tests.helpers import write_study
from tests.studies.in_process import Study
from trainables.errors import InputError
from trainables.storage import lease as locks
from trainables.storage.lease import Lease, LockTakenError, held
from trainables.storage.location import locate
from trainables.storage.run_folder import Result, RunFolder


@pytest.fixture
def brief_leases(monkeypatch):
    monkeypatch.setattr(locks, "HEARTBEAT", 0.05)
    monkeypatch.setattr(locks, "EXPIRY", 2.0)


def test_a_live_holder_keeps_the_lock_and_a_silent_one_loses_it(tmp_path, brief_leases):
    with held(tmp_path, wait=False):
        assert not Lease(tmp_path, "elsewhere").acquire(wait=False)
    silent = Lease(tmp_path, "elsewhere")
    assert silent.acquire(wait=False)
    with held(tmp_path, wait=False) as lease:
        with pytest.raises(LockTakenError, match="taken over"):
            silent.require()
        lease.require()


def test_contenders_outwait_a_dead_holder_and_never_hold_the_lock_together(tmp_path, brief_leases):
    Lease(tmp_path, "dead").acquire(wait=False)
    inside, seen = [], []

    def contend(name):
        lease = Lease(tmp_path, name)
        for _ in range(3):
            lease.acquire(wait=True)
            inside.append(name)
            time.sleep(0.02)
            seen.append(len(inside))
            inside.remove(name)
            lease.release()

    threads = [threading.Thread(target=contend, args=[name]) for name in "abc"]
    for step in (threading.Thread.start, threading.Thread.join):
        for thread in threads:
            step(thread)
    assert seen == [1] * 9


def test_a_worker_that_was_given_up_cannot_write(tmp_path):
    RunFolder(tmp_path).assign("second")
    for write in (lambda run: run.write_result(Result("complete")), lambda run: run.write_checkpoint(b"", [])):
        with pytest.raises(OSError, match="another worker has taken over"):
            write(RunFolder(tmp_path, "first"))
    assert [path.name for path in tmp_path.iterdir()] == ["attempt"]


@pytest.mark.parametrize("behind", [True, False])
def test_optunas_view_catches_up_or_is_rebuilt(tmp_path, behind):
    def shown(study):
        trials = study.in_optuna("search/zut").trials
        return [(trial.state.name, trial.params, trial.values, trial.constraints, trial.user_attrs) for trial in trials]

    changes = {"search": {"trials": 3, "constraints": {"accuracy": {"at_least": 0.1}}}}
    assert "RUNNING" in [state for state, *_ in shown(Study(tmp_path, **changes).run(stop_after=2))]
    study = Study(tmp_path, **changes).run()
    if not behind:
        (tmp_path / "optuna.db").unlink()
    searched = study.record.searched("zut")
    assert [(state, values, missed) for state, _, values, missed, _ in shown(study)] == [
        ("COMPLETE", [trial.score], {"accuracy": pytest.approx(0.1 - trial.validation["accuracy"])})
        for trial in searched
    ]
    assert Record.read(study.folder).trials == study.record.trials


def test_a_damaged_database_is_named_with_its_remedy(tmp_path):
    study = Study(tmp_path / "out")
    (tmp_path / "out/optuna.db").write_bytes(b"no database" * 1000)
    with noting_failure("Optuna", problems := []):
        study.in_optuna("search/zut")
    assert problems == ["Optuna: its .db file is damaged. Delete it, and the next run rebuilds it."]


@given(st.text(st.characters(codec="ascii", min_codepoint=33, exclude_characters="%"), min_size=1), st.booleans())
def test_a_password_is_taken_out_whether_it_is_escaped_or_not(password, escaped):
    written = quote(password, safe="") if escaped else password
    assert split_password(f"postgresql://me:{written}@db:5432/x") == ("postgresql://me@db:5432/x", "me", password)


def test_passwords_move_to_the_environment_and_never_into_a_job(monkeypatch):
    monkeypatch.setattr(os, "environ", {})
    chosen = chosen_servers("postgres://me@db:1/x?password=a%26b&sslmode=require", "https://you:c@site:2/mlflow")
    assert chosen == {"record": "postgres://me@db:1/x?sslmode=require", "mlflow": "https://site:2/mlflow"}
    assert list(os.environ.values()) == ["a&b", "you", "c"]
    with pytest.raises(InputError, match="Ray would log this password") as refusal:
        server_arguments("postgresql://me:s3cret@db/x", None)
    assert "s3cret" not in str(refusal.value)
    with pytest.raises(InputError) as refusal:
        locate("s3://key:s3cret@bucket/x")
    assert "s3cret" not in str(refusal.value)


@pytest.mark.parametrize(
    ("record", "mlflow"),
    [
        ("postgresql://me@db/x?sslpassword=s3cret", None),
        ("postgresql://me@db:s3cret/x", None),
        ("postgresql://me@db:5432/x?application_name=s3cret@b", None),
        ("mysql://me:s3cret@db/x", None),
        (None, "https://s3cret@site"),
        (None, "https://site?token=s3cret"),
    ],
)
def test_a_url_that_would_leak_or_mislead_is_refused_unquoted(record, mlflow):
    with pytest.raises(InputError) as refusal:
        chosen_servers(record, mlflow)
    assert "s3cret" not in str(refusal.value)


def test_a_study_without_nodes_says_so_and_then_stops():
    told, now = [], 0
    timeout = NoNodeTimeout(20, told.append, lambda: now * 60)
    for now in (1, 3, 21):  # noqa: B007
        timeout.note(idle=True)
    assert len(told) == 1
    timeout.note(idle=False)
    now = 42
    timeout.note(idle=True)
    now = 44
    with pytest.raises(OSError, match="no node has taken a trial"):
        timeout.note(idle=True)


def test_only_known_local_file_systems_get_sqlite():
    assert on_local_disk(locate("/dev/shm/study"))
    assert not on_local_disk(locate("/proc/study"))
    assert not on_local_disk(locate("s3://bucket/study"))


def test_newer_formats_are_refused(tmp_path):
    with pytest.raises(InputError, match="has format 3, and this fairtrial reads up to 2"):
        load_study_file(write_study(tmp_path / "study.yaml", format_version=3, new_key=1))
    (tmp_path / ".fairtrial-study.json").write_text('{"format": 3}')
    for open_folder in (StudyFolder.create, StudyFolder.existing):
        with pytest.raises(InputError, match="has format 3"):
            open_folder(tmp_path)
