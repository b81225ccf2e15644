"""The device, precision and threads of a run."""

import ctypes
import platform
from dataclasses import dataclass
from typing import TypeVar

import torch

from trainables.config import TrainSettings
from trainables.errors import InputError

ModuleT = TypeVar("ModuleT", bound=torch.nn.Module)


@dataclass(frozen=True)
class Hardware:
    device: str
    precision: str
    threads: int

    def activate(self) -> None:
        """Reset the process-wide state that an earlier run in this process may have changed."""
        torch.set_num_threads(self.threads)
        torch.set_default_dtype(torch.float32)
        torch.set_grad_enabled(True)
        torch.set_float32_matmul_precision("highest")
        torch.use_deterministic_algorithms(False)
        torch.backends.cudnn.allow_tf32 = False
        torch.backends.cudnn.benchmark = False
        torch.backends.cudnn.deterministic = True
        _keep_freed_memory()

    def autocast(self) -> torch.autocast:
        mixed = self.precision != "float32"
        return torch.autocast(self.device, getattr(torch, self.precision) if mixed else None, enabled=mixed)


def placed(module: ModuleT, device: str) -> ModuleT:
    """On `device`, in the memory layout that convolutions are fastest in."""
    return module.to(device).to(memory_format=torch.channels_last)


def choose_hardware(train: TrainSettings, cpus: float, use_gpu: bool) -> Hardware:
    """Settle what `train` leaves open, for the machine that this runs on."""
    device = "cuda" if use_gpu else "cpu"
    precision: str = train.precision
    if precision == "auto":
        precision = _fastest_precision(device)
    elif precision == "float16" and device == "cpu":
        raise InputError("train.precision: float16 needs a GPU. On a CPU, use 'bfloat16' or 'float32'.")
    return Hardware(device, precision, train.threads or max(1, int(cpus)))


def _fastest_precision(device: str) -> str:
    if device == "cuda":
        return "bfloat16" if torch.cuda.is_bf16_supported(including_emulation=False) else "float16"
    capabilities = torch.cpu.get_capabilities()
    return "bfloat16" if capabilities.get("avx512_bf16") or capabilities.get("amx_bf16") else "float32"


def _keep_freed_memory() -> None:
    """glibc hands each step's activations back to the kernel, and faulting them in again costs a fifth of a step."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3
        ctypes.CDLL(None).mallopt(mmap_threshold, 32 * 2**20)
        ctypes.CDLL(None).mallopt(trim_threshold, 2**30)
