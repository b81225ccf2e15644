"""The device, precision, threads and kernels of a run. Stored studies hold these, so torch is imported on use."""

import ctypes
import platform
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeVar

if TYPE_CHECKING:
    import torch

ModuleT = TypeVar("ModuleT", bound="torch.nn.Module")

# The settings of `train` that change how numbers are rounded, so that all of a study's trials must share them.
CHOSEN_ONCE = ("precision", "threads", "kernels")


@dataclass(frozen=True)
class Hardware:
    device: str
    precision: str
    threads: int
    kernels: str = "eager"

    def activate(self) -> None:
        """Reset the process-wide state that an earlier run in this process may have changed."""
        import torch

        torch.set_num_threads(self.threads)
        torch.set_default_dtype(torch.float32)
        torch.set_grad_enabled(True)
        torch.set_float32_matmul_precision("highest")
        torch.use_deterministic_algorithms(False)
        torch.backends.cudnn.allow_tf32 = False
        torch.backends.cudnn.benchmark = False
        torch.backends.cudnn.deterministic = True
        _keep_freed_memory()

    def autocast(self) -> "torch.autocast":
        import torch

        mixed = self.precision != "float32"
        return torch.autocast(self.device, getattr(torch, self.precision) if mixed else None, enabled=mixed)


def to_device(module: ModuleT, device: str) -> ModuleT:
    """On `device`, in the memory layout that convolutions are fastest in."""
    import torch

    return module.to(device).to(memory_format=torch.channels_last)


def _keep_freed_memory() -> None:
    """glibc hands each step's activations back to the kernel, and faulting them in again costs a fifth of a step."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3
        ctypes.CDLL(None).mallopt(mmap_threshold, 32 * 2**20)
        ctypes.CDLL(None).mallopt(trim_threshold, 2**30)
