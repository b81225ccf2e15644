"""Choosing the fastest way to run a study's model on the machine at hand, and applying it."""

import copy
import re
import socket
from collections.abc import Callable, Iterable
from dataclasses import replace

import torch
from torch import Tensor, nn

from trainables.config import TrainSettings
from trainables.errors import InputError
from trainables.models.cifar_resnet import CifarResNet
from trainables.training.hardware import Hardware, to_device

SMALL_NETWORKS = r"small_cnn|resnet(8|20|32|44|56|110)"
# Compiling takes about a minute once, and some seconds in each later run.
STEPS_WORTH_COMPILING = 5000


def choose_hardware(train: TrainSettings, compiling_pays: bool, cpus: float, use_gpu: bool) -> Hardware:
    """Settle what `train` leaves open, for the machine that this runs on."""
    if use_gpu and not torch.cuda.is_available():
        raise InputError(
            f"resources.gpus: {socket.gethostname()} counts a GPU that PyTorch cannot use. It needs a driver for CUDA "
            f"{torch.version.cuda}, and a container needs `--gpus all`. To train on CPUs, set resources.gpus to 0."
        )
    device, relaxed = "cuda" if use_gpu else "cpu", use_gpu and not train.strict
    hardware = Hardware(device, _precision(train, device), train.threads or max(1, int(cpus)), relaxed=relaxed)
    if hardware.precision == "float16" and not use_gpu:
        raise InputError("train.precision: float16 needs a GPU. On a CPU, use 'bfloat16' or 'float32'.")
    if train.kernels != "auto":
        return replace(hardware, kernels=train.kernels)
    return (
        replace(hardware, kernels="compiled") if use_gpu and compiling_pays and compiling_works(hardware) else hardware
    )


def worth_compiling(models: Iterable[str], steps: int) -> bool:
    """On a GPU. Larger networks spend their time inside PyTorch's convolutions, which compiling does not improve.

    On a CPU a compiled step is slower than an eager one, as `python -m benchmarks compiling` shows.
    """
    return steps >= STEPS_WORTH_COMPILING and all(re.fullmatch(SMALL_NETWORKS, name) for name in models)


def compiled(model: nn.Module, device: str) -> Callable[[Tensor], Tensor]:
    """For training steps alone: on a GPU each call replays a graph, and overwrites the outputs of the one before."""
    # PyTorch stops compiling after a few variants, so a trial's kernels would depend on the trials before it.
    torch.compiler.reset()
    options = {"deterministic": True, "fallback_random": True, "triton.cudagraphs": device == "cuda"}
    return torch.compile(model.forward, dynamic=False, options=dict(options))


def compiling_works(hardware: Hardware) -> bool:
    """Whether this machine has the tools for it, and a compiled network gives PyTorch's own gradients."""
    plain = to_device(CifarResNet(3, 4, depth=8), hardware.device)
    twin = copy.deepcopy(plain)
    forward, gradients = compiled(twin, hardware.device), []
    try:
        # A graph is recorded on the second call, and replayed on the third.
        for pixels in torch.randn(3, 16, 12, 12, 3, device=hardware.device):
            for model, call in ((plain, plain), (twin, forward)):
                model.zero_grad()
                with hardware.autocast():
                    logits = call(pixels.movedim(-1, 1))
                logits.float().square().mean().backward()
                gradients.append(
                    torch.cat([each.grad.flatten() for each in model.parameters() if each.grad is not None])
                )
    except RuntimeError:
        return False
    # Loosely, since 16-bit arithmetic rounds differently in the two.
    return bool(torch.cosine_similarity(gradients[-2], gradients[-1], dim=0) > 0.95)


def _precision(train: TrainSettings, device: str) -> str:
    if train.precision != "auto":
        return train.precision
    if device == "cuda":
        return "bfloat16" if torch.cuda.is_bf16_supported(including_emulation=False) else "float16"
    capabilities = torch.cpu.get_capabilities()
    return "bfloat16" if capabilities.get("avx512_bf16") or capabilities.get("amx_bf16") else "float32"
