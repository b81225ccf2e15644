"""`fairtrial train` on a GPU, in this process. With FAIRTRIAL_TEST_DEVICE=cpu, the same tests run on the CPU."""

import os
from collections import defaultdict

import pytest
import torch
from typer.testing import CliRunner

from study.cli import app
from tests.device_cases import method_run, require_same_answers, require_scores, task_runs
from tests.helpers import CPU, merged, write_study
from trainables.regularizers import REGULARIZERS
from trainables.run import checkpoints
from trainables.run.loop import Run
from trainables.storage.files import read_json
from trainables.storage.run_folder import RunFolder
from trainables.tasks import TASKS

DEVICE = os.environ.get("FAIRTRIAL_TEST_DEVICE") or "cuda"
RESOURCES = {"cuda": {"gpus": 1}, "cpu": {"gpus": 0, "cpus": 1}}[DEVICE]
# For runs that are compared, which TF32 and cuDNN's fastest algorithms would move apart.
EXACT = {"precision": "float32", "strict": True}
OLD_GPU = DEVICE == "cuda" and torch.cuda.is_available() and not torch.cuda.is_bf16_supported(including_emulation=False)
BFLOAT16 = pytest.param("bfloat16", marks=pytest.mark.skipif(OLD_GPU, reason="this GPU has no bfloat16"))
FLOAT16 = pytest.param("float16", marks=pytest.mark.skipif(DEVICE == "cpu", reason="float16 needs a GPU"))

pytestmark = pytest.mark.skipif(DEVICE == "cuda" and not torch.cuda.is_available(), reason="there is no GPU")


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    yield task_runs(tmp_path_factory.mktemp("data"))
    # Later tests must not inherit TF32.
    CPU.activate()


@pytest.fixture(scope="module")
def teacher(runs, tmp_path_factory):
    return train(tmp_path_factory.mktemp("teacher") / "run", runs["classification"]).path


def train(out, run, resources=RESOURCES, arms=None, **settings):
    """Returns the folder of a run that has ended well on the device. `settings` are of `train`."""
    study = merged(run, {"train": settings, "resources": resources} | ({"arms": arms} if arms else {}))
    if "path" in study["data"]:
        study = merged(study, {"data": {"path": str(study["data"]["path"])}})
    file = write_study(out.with_suffix(".yaml"), study)
    done = CliRunner().invoke(app, ["train", str(file), "--out", str(out)], catch_exceptions=False)
    assert done.exit_code == 0, done.output
    folder = RunFolder(out)
    assert hardware_of(folder)["device"] == DEVICE
    require_scores(folder.read_result())
    return folder


def hardware_of(folder):
    return read_json(folder.path / "run.json")["hardware"]


def losses(folder):
    return [epoch.train["task_loss"] for epoch in folder.read_history()]


def distance(first, second, names):
    """Without biases. Before BatchNorm their gradient is only rounding, which Adam turns into whole steps."""
    return torch.cat([(first[name] - second[name]).flatten() for name in names if first[name].ndim > 1]).norm().item()


@pytest.fixture
def convolutions():
    """By convolution, for each pass in training: its outputs' device and type, and its weights' sum."""
    seen = defaultdict(list)

    def note(module, _, outputs):
        if isinstance(module, torch.nn.Conv2d) and module.training and outputs.requires_grad:
            seen[module].append((outputs.device.type, outputs.dtype, module.weight.double().sum().item()))

    with torch.nn.modules.module.register_module_forward_hook(note):
        yield seen


@pytest.mark.parametrize("precision", ["float32", BFLOAT16, FLOAT16])
@pytest.mark.parametrize("task", TASKS)
def test_a_task_trains_and_its_model_answers_alike_on_both_devices(runs, convolutions, tmp_path, task, precision):
    # In float16 the first steps overflow and are skipped, until the loss scale has come down.
    folder = train(tmp_path / "run", runs[task], precision=precision, epochs=12 if precision == "float16" else 2)
    assert hardware_of(folder)["precision"] == precision
    # Helper models choose their own precision, and take fewer steps.
    passes = max(convolutions.values(), key=len)
    assert {each[:2] for each in passes} == {(DEVICE, getattr(torch, precision))}
    assert passes[0] != passes[-1], "no step was taken"
    # The GPU answers in TF32, which keeps 10 bits.
    require_same_answers(folder.path, DEVICE, 0.01)


@pytest.mark.parametrize("method", REGULARIZERS)
def test_a_method_trains(runs, teacher, tmp_path, method):
    run, settings = method_run(runs, method, teacher)
    folder = train(tmp_path / "run", run, arms={"method": {method: settings}})
    assert list(read_json(folder.path / "run.json")["config"]["regularizers"]) == [method]


class InterruptionError(Exception):
    pass


def require_to_resume(scratch, run, monkeypatch, **settings):
    # The last epoch's weights are the ones that a faulty resumption would change.
    settings |= {"select": "last"}
    unbroken = train(scratch / "unbroken", run, **settings).read_weights()
    train_epoch, halfway = Run.train_epoch, {}

    def train_one_epoch(run):
        train_epoch(run)
        run.checkpoints.wait()
        halfway.update({name: each.detach().cpu().clone() for name, each in run.task.model.named_parameters()})
        raise InterruptionError

    with monkeypatch.context() as patch, pytest.raises(InterruptionError):
        patch.setattr(checkpoints, "LEAST_SECONDS_APART", 0)
        patch.setattr(Run, "train_epoch", train_one_epoch)
        train(scratch / "resumed", run, **settings)
    [first_epoch] = RunFolder(scratch / "resumed").read_history()
    resumed = train(scratch / "resumed", run, **settings)
    # It holds the time at which it ended, so it was not trained again.
    assert resumed.read_history()[0] == first_epoch
    # Some of a GPU's sums are in no fixed order, so the gap is measured against what the second epoch changed.
    assert distance(resumed.read_weights(), unbroken, halfway) < 0.05 * distance(halfway, unbroken, halfway)


@pytest.mark.parametrize("task", TASKS)
def test_an_interrupted_run_resumes_to_the_unbroken_ones_weights(runs, tmp_path, monkeypatch, task):
    # With Adam, a GAN whose gradients differ by a millionth ends a fifth of an epoch's change away.
    steady = {"optimizer": "sgd", "momentum": 0.9, "lr": 0.001} if task == "generation" else {}
    require_to_resume(tmp_path, runs[task], monkeypatch, **EXACT, **steady)


@pytest.mark.parametrize("precision", [BFLOAT16, FLOAT16])
def test_a_run_in_16_bits_resumes(runs, tmp_path, monkeypatch, precision):
    # The small CNN's pooling adds its gradients in no fixed order, which 16 bits would magnify.
    run = runs["classification"] | {"model": {"name": "resnet8"}}
    require_to_resume(tmp_path, run, monkeypatch, precision=precision, strict=True, steps_per_epoch=12)


@pytest.mark.parametrize(
    ("task", "settings", "tolerance"),
    [("classification", {}, 0.1), ("multilabel", EXACT, 0.01)],
    ids=["default precision", "float32"],
)
def test_a_compiled_run_follows_an_eager_one(runs, tmp_path, task, settings, tolerance):
    from torch._dynamo.utils import counters

    graphs = counters["stats"]["unique_graphs"]
    eager, compiled = (
        train(tmp_path / kernels, runs[task], arms={"probed": {"zero_input": {}}}, kernels=kernels, **settings)
        for kernels in ("eager", "compiled")
    )
    assert hardware_of(compiled)["kernels"] == "compiled"
    assert counters["stats"]["unique_graphs"] > graphs
    assert losses(compiled) == pytest.approx(losses(eager), rel=tolerance)
    require_same_answers(compiled.path, DEVICE, 0.01)


@pytest.mark.skipif(DEVICE == "cuda" and torch.cuda.device_count() < 2, reason="it needs two GPUs")
def test_two_workers_follow_one(runs, tmp_path):
    two = {"gpus": 2} if DEVICE == "cuda" else RESOURCES | {"workers": 2}
    alone = train(tmp_path / "alone", runs["classification"], **EXACT)
    together = train(tmp_path / "together", runs["classification"], two, **EXACT)
    assert together.read_result().workers == 2
    assert losses(together) == pytest.approx(losses(alone), rel=0.01)
