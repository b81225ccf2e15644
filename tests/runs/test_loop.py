import math
import resource
import threading

import pytest
import torch

from tests.helpers import CPU, DIGITS, load_data, merged, start_run, write_digits
from trainables.config import TrainSettings
from trainables.errors import NonFiniteError
from trainables.predict import load_model
from trainables.run import checkpoints
from trainables.run.checkpoints import Checkpointer
from trainables.run.resolved import ResolvedConfig
from trainables.run.worker import Job, StudyBlockedError, Worker
from trainables.storage.run_folder import RunFolder
from trainables.tasks import parse_config
from trainables.testing import finish, same_weights
from trainables.training.hardware import Hardware
from trainables.training.optimization import Updater, lr_factor

STACKED = {"zero_input": {"alpha": 0.1, "input": "random", "warmup_epochs": 1}, "logit_adjust": {}}


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"schedule": "cosine", "warmup_epochs": 2}, [0.5, 1, 1, 0.853553, 0.5, 0.146447]),
        ({"schedule": "step", "milestones": [2, 4]}, [1, 1, 0.1, 0.1, 0.01, 0.01]),
        ({"schedule": "step"}, [1, 1, 1, 1, 0.1, 0.01]),
        ({"schedule": "polynomial", "power": 2, "warmup_epochs": 2}, [0.5, 1, 1, 9 / 16, 1 / 4, 1 / 16]),
        ({"schedule": "constant"}, [1] * 6),
    ],
)
def test_schedules(settings, expected):
    train = TrainSettings(epochs=6, **settings)
    assert [lr_factor(train, step, 1) for step in range(6)] == pytest.approx(expected, abs=1e-6)


def test_gradients_are_clipped():
    weight = torch.nn.Parameter(torch.zeros(2))
    Updater([weight], TrainSettings(lr=1, clip_norm=1), CPU).step(weight @ torch.tensor([30.0, 40.0]))
    assert weight.tolist() == pytest.approx([-0.6, -0.8])


@pytest.mark.parametrize(
    ("changes", "hardware"),
    [
        ({"train": {"augment": {"shift": 1, "flip": True}}}, CPU),
        ({"train": {"optimizer": "adamw", "select": "best", "augment": {"resized_crop": 0.5}}}, CPU),
        ({"model": {"name": "test_efficientnet", "drop_path": 0.3}}, CPU),
        ({"train": {"steps_per_epoch": 1}}, Hardware("cpu", "bfloat16", 1)),
    ],
)
def test_a_resumed_run_equals_an_unbroken_one(tmp_path, changes, hardware):
    base = merged(DIGITS, {"train": {"epochs": 3}, "regularizers": STACKED})
    unbroken = finish(start_run(tmp_path / "unbroken", base, hardware, **changes))
    for _ in range(3):
        start_run(tmp_path / "resumed", base, hardware, **changes).train_epoch()
    assert finish(start_run(tmp_path / "resumed", base, hardware, **changes)) == unbroken
    assert same_weights(tmp_path / "unbroken", tmp_path / "resumed")
    assert not list(tmp_path.glob("*/checkpoint*"))


@pytest.mark.parametrize(
    "damage", [lambda whole: whole[:5000], lambda whole: b"", lambda whole: whole[:50_000] + bytes(99) + whole[50_099:]]
)
def test_a_damaged_checkpoint_gives_way_to_the_one_before_it(tmp_path, damage):
    unbroken = finish(start_run(tmp_path / "unbroken"))
    run = start_run(tmp_path / "cut")
    while not run.trained:
        run.train_epoch()
    for checkpoint, epochs_left in zip(reversed(run.folder.checkpoints), (1, 0), strict=True):
        checkpoint.write_bytes(damage(checkpoint.read_bytes()))
        assert len(start_run(tmp_path / "cut").history) == epochs_left
    assert finish(start_run(tmp_path / "cut")) == unbroken


def test_arms_with_one_seed_share_weights_batches_and_augmentation(tmp_path):
    def start_of(**changes):
        task = start_run(tmp_path, train={"augment": {"shift": 1}}, **changes).task
        return task.model.head.weight, torch.cat([batch.inputs for batch in task.batches(1, None)])

    baseline = start_of()
    assert all(map(torch.equal, baseline, start_of(regularizers=STACKED)))
    assert not any(map(torch.equal, baseline, start_of(seed=1)))


def test_alpha_zero_is_a_control_and_tau_zero_is_the_baseline(tmp_path):
    for name, methods in {
        "plain": {},
        "probe": {"zero_input": {"alpha": 0}},
        "tau": {"logit_adjust": {"tau": 0}},
    }.items():
        finish(start_run(tmp_path / name, regularizers=methods))
    assert same_weights(tmp_path / "plain", tmp_path / "tau")
    assert not same_weights(tmp_path / "plain", tmp_path / "probe")


def test_select_best_takes_scores_and_weights_from_one_epoch(tmp_path):
    images, labels = write_digits(tmp_path / "data")
    base = {"task": "classification", "data": {"format": "parquet", "path": tmp_path / "data"}}
    # Confidence on the blank input grows with training, so an early epoch is the best by this metric.
    train = {"epochs": 4, "batch_size": 32, "select": "best"}
    run = start_run(tmp_path / "run", base, train=train, metric="blank_top_probability")
    result = finish(run)
    curve = [epoch.validation["blank_top_probability"] for epoch in run.history]
    assert result.epoch == curve.index(min(curve)) + 1 < 4
    assert result.validation == run.history[result.epoch - 1].validation
    predicted = load_model(tmp_path / "run").predict(images)
    assert (labels.astype(str) == predicted).mean() == result.test["accuracy"]


def test_a_diverging_run_gets_no_score(tmp_path):
    with pytest.raises(NonFiniteError):
        finish(start_run(tmp_path, train={"lr": 1e30}))


def carry_out(worker, folder, fingerprint=None, **changes):
    fingerprint = fingerprint or load_data("classification", **DIGITS["data"]).fingerprint()
    worker.start(
        Job(
            ResolvedConfig.of(parse_config(merged(DIGITS, changes)), CPU),
            CPU,
            folder,
            folder,
            folder / "fits",
            folder / "code",
            fingerprint,
            score_test=False,
            prune_below={},
        )
    )
    while not worker.advance():
        pass
    return RunFolder(folder).read_result()


def test_what_a_worker_did_before_changes_no_result(tmp_path):
    first = carry_out(Worker(), tmp_path / "first", regularizers=STACKED)
    worker = Worker()
    assert carry_out(worker, tmp_path / "diverged", train={"lr": 1e30}).outcome == "failed"
    carry_out(worker, tmp_path / "other", seed=5, model={"name": "resnet8"}, regularizers=STACKED)
    torch.set_default_dtype(torch.float64)
    torch.set_num_threads(2)
    assert carry_out(worker, tmp_path / "later", regularizers=STACKED) == first
    assert same_weights(tmp_path / "first", tmp_path / "later")
    assert first.test == {}


def test_a_worker_refuses_other_data_without_failing_the_trial(tmp_path):
    with pytest.raises(StudyBlockedError, match="not what the study started with"):
        carry_out(Worker(), tmp_path, fingerprint={"train images": "other"})
    assert RunFolder(tmp_path).read_result() is None


@pytest.mark.parametrize("largest_file", [1_000, 150_000])
def test_a_write_that_fails_stops_the_study_and_fails_no_trial(tmp_path, monkeypatch, largest_file):
    # Only a checkpoint is over the larger limit.
    monkeypatch.setattr(checkpoints, "LEAST_SECONDS_APART", 0)
    unbroken, limits = carry_out(Worker(), tmp_path / "unbroken"), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (largest_file, limits[1]))
    try:
        with pytest.raises(OSError, match="too large"):
            carry_out(Worker(), tmp_path / "full")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert carry_out(Worker(), tmp_path / "full") == unbroken


def test_a_trial_that_runs_out_of_memory_fails_alone_with_advice(tmp_path):
    worker = Worker()
    failed = carry_out(worker, tmp_path / "huge", model={"options": {"widths": [16, 10**15]}})
    assert failed.reason.startswith("Out of memory. Raise resources.cpus")
    assert carry_out(worker, tmp_path / "next").outcome == "complete"


def test_weights_that_a_node_cannot_reach_stop_the_study_and_fail_no_trial(tmp_path):
    with pytest.raises(OSError, match="does not exist"):
        carry_out(Worker(), tmp_path, model={"weights": str(tmp_path / "unmounted/model.safetensors")})
    assert RunFolder(tmp_path).read_result() is None


def test_checkpoints_by_time_are_written_in_the_background_and_end_before_the_result(tmp_path, monkeypatch):
    unbroken = finish(start_run(tmp_path / "unbroken", train={"epochs": 4}))
    run = start_run(tmp_path / "timed", train={"epochs": 4})
    run.checkpoints = Checkpointer(run.folder, by_time=True)
    run.checkpoints.due, release, write = math.inf, threading.Event(), run.folder.write_checkpoint
    monkeypatch.setattr(run.folder, "write_checkpoint", lambda *given: release.wait(60) and write(*given))
    run.train_epoch()
    assert run.checkpoints.writing is None
    run.checkpoints.due = 0
    run.train_epoch()
    run.train_epoch()
    assert run.folder.read_checkpoint() is None
    release.set()
    run.checkpoints.wait()
    resumed = start_run(tmp_path / "timed", train={"epochs": 4})
    assert (len(resumed.history), finish(resumed), len(resumed.folder.read_history())) == (2, unbroken, 4)
