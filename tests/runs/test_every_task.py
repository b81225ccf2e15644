import math
from itertools import product

import pytest

from tests import trees
from tests.helpers import start_run
from trainables.testing import finish, same_weights

TASKS = {
    "voc": {"task": "multilabel", "train": {"batch_size": 4, "augment": {"resized_crop": 0.5}}},
    "ade20k": {
        "task": "segmentation",
        "model": {"neck_width": 8, "head_width": 8},
        "train": {"batch_size": 2, "augment": {"scale": [0.5, 2], "flip": True, "jitter": True}},
    },
    "prcc": {"task": "reid", "train": {"batch_size": 8, "cal_start": 0, "augment": {"enlarge": 0.5, "erase": 0.5}}},
    "ccvid": {"task": "reid", "train": {"batch_size": 8, "triplet_weight": 1, "augment": {"flip": True}}},
}


@pytest.fixture(scope="module", params=TASKS)
def base(request, tmp_path_factory):
    path = trees.BY_FORMAT[request.param](tmp_path_factory.mktemp("data"))
    return TASKS[request.param] | {"data": {"format": request.param, "path": path, "size": 16}}


def test_every_input_and_loss_type_takes_a_step(tmp_path, base):
    seen = set()
    for probe, loss in product(["zero", "one", "mean", "random"], ["std", "mean", "entropy"]):
        run = start_run(tmp_path, base, regularizers={"zero_input": {"input": probe, "loss": loss}})
        parts = run.task.step(next(run.task.batches(0, None)), run.stack, run.updaters)
        assert all(math.isfinite(part.item()) for part in parts.values())
        seen.add(parts["uniformity_loss"].item())
    assert len(seen) == 12


def test_a_resumed_run_equals_an_unbroken_one(tmp_path, base):
    changes = {"train": {"epochs": 2}, "regularizers": {"zero_input": {"input": "random"}}}
    run = start_run(tmp_path / "unbroken", base, **changes)
    unbroken = finish(run)
    start_run(tmp_path / "resumed", base, **changes).train_epoch()
    assert finish(start_run(tmp_path / "resumed", base, **changes)) == unbroken
    assert same_weights(tmp_path / "unbroken", tmp_path / "resumed")
    assert unbroken.test.keys() == run.task.metrics.keys()
