"""The CPU kernels against PyTorch in float64, and the choice of kernels."""

import copy

import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st
from torch import nn

from tests.helpers import CPU, DIGITS, merged, start_run
from trainables.errors import InputError, NonFiniteError
from trainables.models.acceleration import choose_hardware, compiling_works
from trainables.models.cifar_resnet import BasicBlock
from trainables.models.conv_unit import use_native_kernels
from trainables.models.kernels import library
from trainables.models.kernels.functions import activate, convolve
from trainables.tasks import parse_config
from trainables.testing import finish, same_weights
from trainables.training.hardware import Hardware

NATIVE = Hardware("cpu", "float32", 1, "native")
native = pytest.mark.skipif(not library.supported(), reason=f"needs {library.REQUIREMENTS}")
sides, threads = st.integers(1, 19), st.integers(1, 3)


def assert_same_function(ours, theirs, layer, inputs, thread_count):
    """In the outputs, the gradients and the state that a call leaves."""
    found = []
    torch.set_num_threads(thread_count)
    for function, kind in ((ours, torch.float32), (theirs, torch.float64)):
        own, given = copy.deepcopy(layer).to(kind), [each.to(kind, copy=True).requires_grad_() for each in inputs]
        outputs = function(own, *given)
        outputs.backward(torch.randn(outputs.shape, generator=torch.Generator().manual_seed(1)).to(kind))
        found.append([outputs, *(each.grad for each in (*given, *own.parameters())), *own.buffers()])
    torch.set_num_threads(1)
    for got, exact in zip(*found, strict=True):
        torch.testing.assert_close(got.double(), exact.double(), rtol=0, atol=1e-4 * max(1, exact.abs().max().item()))


@native
@example((16, 16), 1, 47, 4, 4, 1)
@example((16, 32), 2, 47, 2, 2, 1)
@given(
    st.sampled_from(
        [(1, 16), (3, 16), (2, 32), (16, 16), (16, 32), (32, 32), (32, 64), (64, 64), (48, 16), (128, 128)]
    ),
    *(st.integers(1, 2), st.integers(1, 5), sides, sides, threads),
)
def test_convolution_equals_pytorchs(widths, stride, images, height, width, thread_count):
    torch.manual_seed(0)
    layer, inputs = nn.Conv2d(*widths, 3, stride, 1, bias=False), torch.randn(images, widths[0], height, width)
    assert_same_function(lambda own, x: convolve(x, own), lambda own, x: own(x), layer, [inputs], thread_count)


@native
@given(st.sampled_from([16, 48]), st.integers(3, 5), sides, sides, st.booleans(), st.sampled_from([0, 30]), threads)
def test_normalisation_equals_pytorchs(channels, images, height, width, with_shortcut, mean, thread_count):
    torch.manual_seed(0)
    norm = nn.BatchNorm2d(channels)
    nn.init.normal_(norm.weight)
    nn.init.normal_(norm.bias)
    maps, shortcut = torch.randn(2, images, channels, height, width)
    assert_same_function(
        lambda own, x, added=None: activate(x, own, added),
        lambda own, x, added=0: (own(x) + added).relu(),
        *(norm, [maps + mean, shortcut][: 1 + with_shortcut], thread_count),
    )
    with torch.no_grad():
        norm.running_mean.normal_()
        norm.running_var.uniform_(0.5, 2)
        torch.testing.assert_close(activate(maps, norm.eval(), shortcut), (norm(maps) + shortcut).relu())


@native
@pytest.mark.parametrize("side", [7, 8])
def test_a_block_that_halves_its_maps_equals_pytorchs(side):
    def natively(block, inputs):
        use_native_kernels(block)
        return block(inputs)

    torch.manual_seed(0)
    assert_same_function(natively, BasicBlock.__call__, BasicBlock(16, 32), [torch.randn(3, 16, side, side)], 1)


@native
@pytest.mark.parametrize("model", ["small_cnn", "resnet8"])
def test_a_native_run_follows_an_eager_one_and_resumes_exactly(tmp_path, model):
    changes = {"model": {"name": model}, "train": {"lr": 0.01}, "regularizers": {"zero_input": {}}}
    eager, unbroken = start_run(tmp_path / "eager", **changes), start_run(tmp_path / "whole", DIGITS, NATIVE, **changes)
    finish(eager)
    finish(unbroken)
    assert unbroken.history[-1].train == pytest.approx(eager.history[-1].train, rel=0.01)
    assert not same_weights(tmp_path / "eager", tmp_path / "whole")
    start_run(tmp_path / "resumed", DIGITS, NATIVE, **changes).train_epoch()
    finish(start_run(tmp_path / "resumed", DIGITS, NATIVE, **changes))
    assert same_weights(tmp_path / "whole", tmp_path / "resumed")


@native
def test_a_native_run_that_diverges_fails(tmp_path):
    with pytest.raises(NonFiniteError):
        finish(start_run(tmp_path, DIGITS, NATIVE, train={"lr": 1e20, "clip_norm": None}))


@native
@pytest.mark.parametrize(
    ("changes", "kernels"),
    [
        ({}, "native"),
        ({"model": {"name": "resnet32"}}, "native"),
        ({"model": {"name": "resnet18"}}, "eager"),
        ({"train": {"precision": "bfloat16"}}, "eager"),
        ({"train": {"kernels": "eager"}}, "eager"),
    ],
)
def test_kernels_are_chosen_where_they_pay(changes, kernels):
    assert choose_hardware(parse_config(merged(DIGITS, changes)), 10**6, 1, False).kernels == kernels


def test_native_kernels_refuse_mixed_precision():
    with pytest.raises(InputError, match="needs float32"):
        choose_hardware(
            parse_config(merged(DIGITS, {"train": {"kernels": "native", "precision": "bfloat16"}})), 1, 1, 0
        )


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
