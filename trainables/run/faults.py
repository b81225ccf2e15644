"""Whose fault an error is: the trial's, which then fails, or the machine's, which says nothing about the trial."""

import errno
import os
import socket
import traceback
from collections.abc import Callable
from urllib.error import URLError

import torch

from trainables import plugins
from trainables.errors import UnreachableError
from trainables.run.reports import Death, Report
from trainables.storage.run_folder import OUT_OF_MEMORY
from trainables.training.hardware import gpu_error
from trainables.training.team import TeamLostError

OF_THE_DISK = {errno.ENOSPC, errno.EDQUOT, errno.EIO, errno.ESTALE}
# CUDA's words for what a program has done wrong. Its other errors come from the card or its driver.
OF_THE_PROGRAM = ("device-side assert", "illegal memory access", "misaligned address", "invalid configuration")


class DeviceError(OSError):
    """This worker's GPU cannot be trusted. Another's may be sound."""

    @classmethod
    def of(cls, cause: object) -> "DeviceError":
        device = " ".join(["The GPU", *os.environ.get("CUDA_VISIBLE_DEVICES", "").split()])
        return cls(f"{device} on {socket.gethostname()} is faulty ({str(cause).splitlines()[0]})")


def require_sound(device: str) -> None:
    if device == "cuda" and (error := gpu_error()):
        raise DeviceError.of(error)


def report_of(work: Callable[[], object]) -> Report:
    try:
        work()
    except TeamLostError as error:
        return Report("cut off", str(error))
    except DeviceError as error:
        return Report("bad device", str(error))
    except (Exception, SystemExit) as error:
        if of_the_surroundings(error):
            # It may pass, as a cut link does, or be this node's alone.
            return Report("died", str(error), Death(str(error), of_machine=True))
        return Report("died", reason_for(error), Death(reason_for(error), attempts=1, stack=traceback.format_exc()))
    return Report("ended")


def of_the_surroundings(error: BaseException) -> bool:
    """Any `OSError` is, but for a plug-in's own mistake, such as a wrong path."""
    if not isinstance(error, OSError):
        return False
    unreachable = isinstance(error, UnreachableError | ConnectionError | TimeoutError | URLError)
    return unreachable or error.errno in OF_THE_DISK or not plugins.raised(error)


def cuda_error_behind(error: BaseException, device: str) -> BaseException | None:
    """cuDNN and cuBLAS raise plain errors, after which the next kernel shows whether CUDA has failed."""
    if lacks_memory(error):
        return None
    if isinstance(error, torch.AcceleratorError):
        return error
    return gpu_error() if device == "cuda" else None


def of_the_device(cuda_error: BaseException) -> bool:
    return not any(words in str(cuda_error) for words in OF_THE_PROGRAM)


def lacks_memory(error: BaseException) -> bool:
    said = any(words in str(error) for words in ("can't allocate memory", "CUDA error: out of memory"))
    return said or isinstance(error, torch.OutOfMemoryError | MemoryError)


def reason_for(error: BaseException) -> str:
    if isinstance(error, SystemExit):
        return f"Its code called sys.exit({error.code!r})."
    if not lacks_memory(error):
        return f"{type(error).__name__}: {error}"
    more = "gpus" if isinstance(error, torch.OutOfMemoryError | torch.AcceleratorError) else "cpus"
    return (
        f"{OUT_OF_MEMORY} Raise resources.{more} so that fewer trials share it, and it is tried again. "
        "Or lower train.batch_size or data.size, in a new study."
    )
