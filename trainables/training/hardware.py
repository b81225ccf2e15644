"""The device, precision, threads and kernels of a run. Stored studies hold these, so torch is imported on use."""

import ctypes
import os
import platform
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:
    import torch

ModuleT = TypeVar("ModuleT", bound="torch.nn.Module")

# The settings of `train` that change how numbers are rounded, so that all of a study's trials must share them.
CHOSEN_ONCE = ("precision", "threads", "kernels", "strict")
CONTAINER_CPUS, CONTAINER_MEMORY = Path("/sys/fs/cgroup/cpu.max"), Path("/sys/fs/cgroup/memory.max")


@dataclass(frozen=True)
class Hardware:
    device: str
    precision: str
    threads: int
    kernels: str = "eager"
    # Whether a GPU may use TF32, and cuDNN whichever algorithms it measures as fastest. `train.strict` forbids it.
    relaxed: bool = False

    def activate(self) -> None:
        """Reset the process-wide state that an earlier run in this process may have changed."""
        import torch

        torch.set_num_threads(self.threads)
        torch.set_default_dtype(torch.float32)
        torch.set_grad_enabled(True)
        torch.set_float32_matmul_precision("high" if self.relaxed else "highest")
        torch.use_deterministic_algorithms(False)
        torch.backends.cudnn.allow_tf32 = self.relaxed
        torch.backends.cudnn.benchmark = self.relaxed
        torch.backends.cudnn.deterministic = not self.relaxed
        _keep_freed_memory()

    def autocast(self) -> "torch.autocast":
        import torch

        mixed = self.precision != "float32"
        return torch.autocast(self.device, getattr(torch, self.precision) if mixed else None, enabled=mixed)


def usable_cpus() -> int:
    """Those that this process may run on, whatever `OMP_NUM_THREADS` says."""
    cpus = (len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()) or 1
    if CONTAINER_CPUS.exists():
        quota, period = CONTAINER_CPUS.read_text().split()
        cpus = cpus if quota == "max" else min(cpus, max(1, int(quota) // int(period)))
    return cpus


def usable_memory() -> int:
    """In bytes."""
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    limit = CONTAINER_MEMORY.read_text().strip() if CONTAINER_MEMORY.exists() else "max"
    return memory if limit == "max" else min(memory, int(limit))


def gpu_error() -> Exception | None:
    """What a small kernel runs into. A card that is faulty, or too old for PyTorch, still counts as available."""
    import torch

    try:
        ones = torch.ones(8, 8, device="cuda")
        return None if (ones @ ones).sum().item() == 8**3 else RuntimeError("it multiplies wrongly")
    # A PyTorch without CUDA asserts.
    except (RuntimeError, AssertionError) as error:
        return error


def helper_autocast(device: str) -> "torch.autocast":
    """For fitting helper models: bfloat16, which needs no loss scaling, on a GPU that was activated as relaxed."""
    import torch

    relaxed = device == "cuda" and not torch.backends.cudnn.deterministic
    return torch.autocast(device, torch.bfloat16, relaxed and torch.cuda.is_bf16_supported(including_emulation=False))


@contextmanager
def using_tf32(allowed: bool) -> Iterator[None]:
    """On a GPU, for one block, since the process may be the user's own."""
    import torch

    matmul, convolutions = torch.backends.cuda.matmul, torch.backends.cudnn.conv  # type: ignore[attr-defined]
    precision = "tf32" if allowed else "ieee"
    with _set(matmul, "fp32_precision", precision), _set(convolutions, "fp32_precision", precision):
        yield


def without_autotuning() -> AbstractContextManager[None]:
    """For inputs of many sizes, each of which cuDNN would first try all its algorithms on."""
    import torch

    return _set(torch.backends.cudnn, "benchmark", False)


def to_device(module: ModuleT, device: str) -> ModuleT:
    """On `device`, in the memory layout that convolutions are fastest in."""
    import torch

    return module.to(device).to(memory_format=torch.channels_last)


@contextmanager
def _set(owner: Any, name: str, value: object) -> Iterator[None]:
    before = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, before)


def _keep_freed_memory() -> None:
    """glibc hands each step's activations back to the kernel, and faulting them in again costs up to half a step."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, most_mappings = -1, -4
        ctypes.CDLL(None).mallopt(most_mappings, 0)
        ctypes.CDLL(None).mallopt(trim_threshold, 2**30)
