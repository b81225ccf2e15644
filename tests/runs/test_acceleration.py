"""The choice of precision and kernels, and what keeps a GPU busy."""

import pytest
import torch

from tests.helpers import CPU, DIGITS, merged, noise, start_run
from trainables.config import TrainSettings
from trainables.errors import InputError
from trainables.models.acceleration import choose_hardware
from trainables.predict import load_model
from trainables.tasks import parse_config
from trainables.testing import GENERATION, finish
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
    # The fused optimizers refuse this device.
    run.updaters["model"].optimizer = torch.optim.SGD(run.updaters["model"].groups)
    assert run.task.step(batch, run.stack, run.updaters)["task_loss"].is_meta


def gpu_flags():
    cudnn = torch.backends.cudnn
    return torch.backends.cuda.matmul.fp32_precision, cudnn.conv.fp32_precision, cudnn.benchmark, cudnn.deterministic


@pytest.mark.parametrize(("use_gpu", "strict"), [(True, False), (True, True), (False, False)])
def test_only_a_gpu_that_is_not_strict_gets_tf32_and_autotuning(use_gpu, strict, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    Hardware("cuda", "float32", 1, relaxed=strict or not use_gpu).activate()
    choose_hardware(TrainSettings(precision="float32", strict=strict), 1, use_gpu).activate()
    matmul, convolutions, autotuning, deterministic = gpu_flags()
    CPU.activate()
    assert {matmul == "tf32", convolutions == "tf32", autotuning, not deterministic} == {use_gpu and not strict}


@pytest.mark.parametrize(("card", "precision"), [({}, "ieee"), ({"tf32": True}, "tf32")])
def test_an_export_predicts_in_the_precision_it_was_scored_in_and_leaves_the_users_own(tmp_path, card, precision):
    finish(start_run(tmp_path))
    predictor, seen = load_model(tmp_path), []
    predictor.card |= card
    predictor.model.register_forward_pre_hook(lambda *_: seen.append(gpu_flags()[:2]))
    # As in a new process.
    torch.backends.cudnn.allow_tf32 = True
    before = gpu_flags()
    predictor.predict([noise(0)])
    assert (seen, gpu_flags()) == ([(precision, precision)], before)


@pytest.mark.slow
def test_a_compiled_run_follows_an_eager_one(tmp_path):
    eager = start_run(tmp_path / "eager")
    compiled = start_run(tmp_path / "compiled", DIGITS, Hardware("cpu", "float32", 1, "compiled"))
    assert compiled.train_epoch().train == pytest.approx(eager.train_epoch().train, rel=0.01)


def test_a_task_that_cannot_be_compiled_says_so():
    with pytest.raises(InputError, match="generation cannot be compiled"):
        parse_config(merged(GENERATION, {"train": {"kernels": "compiled"}}))
