"""The choice of precision and kernels, and what keeps a GPU busy."""

import pytest
import torch

from tests.helpers import CPU, DIGITS, merged, plan_of, start_run
from trainables.errors import InputError
from trainables.models.acceleration import compiling_works
from trainables.tasks import parse_config
from trainables.testing import GENERATION
from trainables.training.hardware import Hardware


def test_a_step_never_reads_a_value_from_its_device(tmp_path):
    """Tensors on PyTorch's meta device have no values, so any read raises, as it would wait on a GPU."""

    class Valueless(Hardware):
        def autocast(self):
            return torch.autocast("cpu", enabled=False)

    changes = {"train": {"augment": {"shift": 2, "flip": True}}, "regularizers": {"zero_input": {}, "logit_adjust": {}}}
    run = start_run(tmp_path, DIGITS, Valueless("meta", "float32", 1), **changes)
    batch = next(run.task.train().batches(0, None))
    assert run.task.feed.training_store().pixels.is_meta
    assert run.task.step(batch, run.stack, run.updaters)["task_loss"].is_meta


@pytest.mark.slow
def test_a_compiled_run_follows_an_eager_one(tmp_path):
    assert compiling_works(CPU)
    eager = start_run(tmp_path / "eager")
    compiled = start_run(tmp_path / "compiled", DIGITS, Hardware("cpu", "float32", 1, "compiled"))
    assert compiled.train_epoch().train == pytest.approx(eager.train_epoch().train, rel=0.01)


def test_compiling_must_pay_for_every_model_of_a_study():
    def pays(*names, **train):
        return plan_of(model={"name": {"choice": list(names)}}, train=train).compiling_pays

    assert pays("small_cnn", "resnet8", steps_per_epoch=5000)
    assert not pays("small_cnn", "test_resnet", steps_per_epoch=5000)
    assert not pays("small_cnn", "resnet8")


def test_a_task_that_cannot_be_compiled_says_so():
    with pytest.raises(InputError, match="generation cannot be compiled"):
        parse_config(merged(GENERATION, {"train": {"kernels": "compiled"}}))
