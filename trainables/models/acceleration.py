"""Choosing the fastest way to run a study's model on the machine at hand, and applying it."""

import socket
from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor, nn

from trainables.config import TrainSettings
from trainables.errors import InputError
from trainables.training.hardware import Hardware


def choose_hardware(train: TrainSettings, cpus: float, use_gpu: bool) -> Hardware:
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
    # On a CPU compiling is slower, and on a GPU it has not been measured.
    return hardware if train.kernels == "auto" else replace(hardware, kernels=train.kernels)


def compiled(model: nn.Module, device: str) -> Callable[[Tensor], Tensor]:
    """For training steps alone: on a GPU each call replays a graph, and overwrites the outputs of the one before."""
    # PyTorch stops compiling after a few variants, so a trial's kernels would depend on the trials before it.
    torch.compiler.reset()
    options = {"deterministic": True, "fallback_random": True, "triton.cudagraphs": device == "cuda"}
    return torch.compile(model.forward, dynamic=False, options=dict(options))


def _precision(train: TrainSettings, device: str) -> str:
    if train.precision != "auto":
        return train.precision
    if device == "cuda":
        return "bfloat16" if torch.cuda.is_bf16_supported(including_emulation=False) else "float16"
    capabilities = torch.cpu.get_capabilities()
    return "bfloat16" if capabilities.get("avx512_bf16") or capabilities.get("amx_bf16") else "float32"
