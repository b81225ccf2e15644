"""Every task and method on a stand-in for a GPU, which finds the tensors that are left on the wrong device."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pytest
import torch

from tests import second_device, trees
from tests.device_cases import method_run, require_same_answers, require_scores, task_runs
from tests.helpers import CPU, merged, start_run
from tests.second_device import DEVICE
from trainables import plugins
from trainables.regularizers import REGULARIZERS
from trainables.storage.run_folder import RunFolder
from trainables.tasks import TASKS
from trainables.testing import finish
from trainables.training.hardware import Hardware

STAND_IN = Hardware(DEVICE, "float32", 1)


@pytest.fixture(scope="module")
def with_device():
    """Calls a function of this module in the one process that has the device."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), second_device.install) as process:
        yield lambda function, *arguments: process.submit(function, *arguments).result()


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    runs = task_runs(tmp_path_factory.mktemp("data"))
    # Re-identification counts its own steps, by its identities.
    return {
        task: run if task == "reid" else merged(run, {"train": {"steps_per_epoch": 2}}) for task, run in runs.items()
    }


@pytest.fixture(scope="module")
def teacher(with_device, runs, tmp_path_factory):
    with_device(train, folder := tmp_path_factory.mktemp("teacher"), runs["classification"], CPU)
    return folder


def train(folder, run, hardware):
    return finish(start_run(folder, run, hardware))


def train_with_a_break(folder, run):
    start_run(folder, run, STAND_IN).train_epoch()
    resumed = start_run(folder, run, STAND_IN)
    assert len(resumed.history) == 1
    assert {each.device.type for updater in resumed.updaters.values() for each in updater.parameters} == {DEVICE}
    require_scores(finish(resumed))
    require_same_answers(folder, DEVICE, 1e-5)


def require_same_weights(folder):
    torch.testing.assert_close(*(RunFolder(folder / name).read_weights() for name in ("there", "here")))


@pytest.mark.parametrize("task", TASKS)
def test_a_task_resumed_there_trains_as_on_the_cpu(with_device, runs, tmp_path, task):
    with_device(train_with_a_break, tmp_path / "there", runs[task])
    with_device(train, tmp_path / "here", runs[task], CPU)
    require_same_weights(tmp_path)


@pytest.mark.parametrize("method", REGULARIZERS)
def test_a_method_trains_resumes_and_predicts_there(with_device, runs, teacher, tmp_path, method):
    run, settings = method_run(runs, method, teacher)
    with_device(train_with_a_break, tmp_path, run | {"regularizers": {method: settings}})


def correct_afterwards(folder, run, trained):
    correcting = start_run(folder, run, STAND_IN)
    correcting.load_trained(RunFolder(trained))
    correcting.finish(score_test=True)


def test_a_correction_takes_over_a_trained_model_there(with_device, runs, teacher, tmp_path):
    run = runs["classification"] | {"regularizers": {"tau_norm": {}}}
    with_device(correct_afterwards, tmp_path / "there", run, teacher)
    with_device(train, tmp_path / "here", run, CPU)
    require_same_weights(tmp_path)


def test_clips_of_videos_train_there(with_device, runs, tmp_path):
    data = {"format": "ccvid", "path": trees.ccvid(tmp_path), "size": 16}
    with_device(train_with_a_break, tmp_path / "run", runs["reid"] | {"data": data})


@pytest.mark.parametrize(
    "changes",
    [
        {"model": {"freeze": "backbone", "head_init": "class_means"}},
        {"model": {"name": "resnet8", "freeze": ["stages.0"]}, "train": {"stored_views": 2}},
        {"model": {"lora": {"rank": 2}}},
        {"train": {"accumulate": 2, "batch_size": 8}},
    ],
    ids=["frozen", "stored views", "adapters", "accumulation"],
)
def test_other_ways_to_train_work_there(with_device, runs, tmp_path, changes):
    run = merged(runs["classification"], changes) | {"regularizers": {"zero_input": {"input": "random"}}}
    with_device(train_with_a_break, tmp_path, run)


CARELESS = """
import torch
from trainables.regularizers import Regularizer

class Careless(Regularizer):
    def adjust(self, logits, batch):
        return logits + torch.arange(logits.shape[1])
"""


def train_carelessly(folder, run, hardware):
    plugins.search_in([folder])
    return train(folder / hardware.device, run | {"regularizers": {"careless.py:Careless": {}}}, hardware)


def test_it_catches_a_method_that_works_only_on_the_cpu(with_device, runs, tmp_path):
    (tmp_path / "careless.py").write_text(CARELESS)
    require_scores(with_device(train_carelessly, tmp_path, runs["classification"], CPU))
    with pytest.raises(RuntimeError, match="`other` is on the CPU"):
        with_device(train_carelessly, tmp_path, runs["classification"], STAND_IN)


# Each takes the numbers 0, 1 and 2: on the device, and on the CPU.
REFUSED = {
    "adding": (lambda there, here: there + here, "is on the CPU"),
    "joining": (lambda there, here: torch.cat([there, here]), "is on the CPU"),
    "stacking scalars": (lambda there, here: torch.stack([there[0], here[0]]), "is on the CPU"),
    "adding to a CPU scalar": (lambda there, here: here[0].add_(there[0]), "is on the CPU"),
    "indexing a CPU tensor": (lambda there, here: here[there], "is on the CPU"),
    "gathering": (lambda there, here: there.gather(0, here), "is on the CPU"),
    "a CPU generator": (lambda *_: torch.rand(3, generator=torch.Generator(), device=DEVICE), "generator"),
    "multiplying integer matrices": (lambda there, _: there[None] @ there[:, None], "not implemented"),
    "numpy": (lambda there, _: there.numpy(), "to numpy"),
    "asarray": (lambda there, _: np.asarray(there), "to numpy"),
}
ALLOWED = {
    "a CPU scalar": (lambda there, here: there * here[2], [0, 2, 4]),
    "CPU indices": (lambda there, here: there[here.flip(0)], [2, 1, 0]),
    "a copy": (lambda there, here: there.copy_(here + 1), [1, 2, 3]),
}


def outcome_of(name):
    operation, _ = (REFUSED | ALLOWED)[name]
    result = operation(torch.arange(3, device=DEVICE), torch.arange(3))
    return result.device.type, result.tolist()


@pytest.mark.parametrize("name", REFUSED)
def test_it_refuses_what_cuda_refuses(with_device, name):
    with pytest.raises((RuntimeError, TypeError), match=REFUSED[name][1]):
        with_device(outcome_of, name)


@pytest.mark.parametrize("name", ALLOWED)
def test_it_allows_what_cuda_allows(with_device, name):
    assert with_device(outcome_of, name) == (DEVICE, ALLOWED[name][1])
