import math
from itertools import product

import pytest

from tests import trees
from tests.helpers import merged, start_run
from trainables.testing import CLASSIFICATION, GENERATION, TaskConformance, finish, same_weights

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


class TestTasksWithFiles(TaskConformance):
    @pytest.fixture(autouse=True)
    def _run(self, base):
        self.run = merged(base, {"train": {"epochs": 2}})


class TestClassification(TaskConformance):
    run = CLASSIFICATION


class TestGeneration(TaskConformance):
    run = GENERATION


def test_a_resumed_run_with_random_probes_equals_an_unbroken_one(tmp_path, base):
    changes = {"train": {"epochs": 2}, "regularizers": {"zero_input": {"input": "random"}}}
    unbroken = finish(start_run(tmp_path / "unbroken", base, **changes))
    start_run(tmp_path / "resumed", base, **changes).train_epoch()
    assert finish(start_run(tmp_path / "resumed", base, **changes)) == unbroken
    assert same_weights(tmp_path / "unbroken", tmp_path / "resumed")


FAULTY_TASKS = """
import torch
from trainables.metrics import Direction
from trainables.tasks.classification import Classification

class Undelivered(Classification):
    metrics = Classification.metrics | {"error": Direction.LOWER}

class Unexplained(Undelivered):
    def evaluate(self, split):
        scores = super().evaluate(split)
        scores.metrics["error"] = 1 - scores.metrics["accuracy"]
        return scores

class Unseeded(Classification):
    def batches(self, epoch, sampling_weights):
        return super().batches(int(torch.randint(1000, ())), sampling_weights)

class Peeking(Classification):
    def evaluate(self, split):
        return Classification.evaluate(self.train(), split)

class Uncounted(Classification):
    def context(self):
        return self.context_with()

class Forgetful(Classification):
    epochs_done = 0

    def end_epoch(self):
        self.epochs_done += 1
        self.head().bias.data[0] += self.epochs_done
"""


@pytest.mark.parametrize(
    ("task", "test", "message"),
    [
        ("Undelivered", TaskConformance.test_it_scores_what_it_declares, "undefined_metrics does not name"),
        ("Unexplained", TaskConformance.test_its_stored_predictions_give_its_scores, "estimates lacks error"),
        ("Unseeded", TaskConformance.test_batches_depend_on_the_seed_and_the_epoch_alone, "do not repeat"),
        ("Peeking", TaskConformance.test_scoring_changes_no_state, "changed the task's state"),
        ("Uncounted", TaskConformance.test_it_has_what_it_offers, "needs Context"),
        ("Forgetful", TaskConformance.test_a_resumed_run_equals_an_unbroken_one, "not in its state dict"),
    ],
)
def test_the_suite_catches_a_faulty_task(tmp_path, task, test, message):
    (tmp_path / "faulty.py").write_text(FAULTY_TASKS)
    suite = type(
        "Suite", (TaskConformance,), {"run": CLASSIFICATION | {"task": f"faulty.py:{task}"}, "folder": tmp_path}
    )
    with pytest.raises(AssertionError, match=message):
        test(suite(), tmp_path / "run")
