"""A stand-in for a GPU: a device whose tensors have values, and which refuses what CUDA refuses.

It is PyTorch's `privateuse1` backend, and computes with the CPU's kernels. `install` cannot be undone, and makes
PyTorch take the device for the machine's accelerator, so call it in a process of its own.
"""

from functools import cache

import torch
from torch.utils import backend_registration

DEVICE = "standin"

aten = torch.ops.aten
COPIES = {aten.copy_, aten._to_copy}
# These take their indices from the CPU too. `index_select`, `gather` and the like do not.
INDEXING = {aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_}
# The CPU has kernels of these for integers, and CUDA has none.
FLOATS_ONLY = {
    *(aten.mm, aten.bmm, aten.addmm, aten.mv, aten.dot),
    *(aten.upsample_bilinear2d, aten._upsample_bilinear2d_aa, aten.upsample_bicubic2d, aten._upsample_bicubic2d_aa),
}

# A library's kernels are dropped when it is collected.
_libraries = []


class OnDevice(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def __new__(cls, host):
        tensor = torch.Tensor._make_wrapper_subclass(
            cls, host.shape, host.stride(), host.storage_offset(), dtype=host.dtype, device=f"{DEVICE}:0"
        )
        tensor.host = host
        return tensor

    @classmethod
    def __torch_dispatch__(cls, operator, types, args=(), kwargs=None):
        return _compute(operator, *args, **kwargs or {})

    # With these two, `Module.to` keeps each parameter the same object, as it does for CUDA.
    def __tensor_flatten__(self):
        return ["host"], None

    @staticmethod
    def __tensor_unflatten__(inner, *_):
        return OnDevice(inner["host"])

    def __reduce_ex__(self, protocol):
        """It is loaded onto the CPU, as `map_location` does for a GPU's."""
        return self.host.__reduce_ex__(protocol)

    def __repr__(self):
        return f"{DEVICE}({self.host})"

    def tolist(self):
        return self.host.tolist()

    def numpy(self, *, force=False):
        if not force:
            raise TypeError(f"can't convert a {DEVICE} tensor to numpy. Use Tensor.cpu() first.")
        return self.host.numpy().copy()


class _Backend(backend_registration._DummyBackendModule):
    def get_amp_supported_dtype(self):
        """`torch.autocast` asks for these even when it is switched off."""
        return [torch.bfloat16, torch.float16]


def install():
    backend_registration._setup_privateuseone_for_python_backend(DEVICE, _Backend())
    # For what reaches the device without one of its tensors, such as `torch.zeros`, or bypasses their class.
    everything, copying = torch.library.Library("_", "IMPL"), torch.library.Library("aten", "IMPL")
    everything.fallback(_compute, "PrivateUse1")
    copying.impl(
        "_copy_from", lambda source, target, _=False: _compute(aten.copy_.default, target, source), "PrivateUse1"
    )
    _libraries.extend([everything, copying])


def _compute(operator, *args, **kwargs):
    given = dict(zip(_names(operator), args, strict=False)) | kwargs
    _require_cuda_would(operator, given)
    target = kwargs.get("device")
    on_host = {name: _each(_to_host, value) for name, value in kwargs.items()}
    if target is not None:
        on_host["device"] = torch.device("cpu")
    if operator is aten._to_copy.default and target is not None and target.type == "cpu":
        return operator(args[0].host, **on_host)
    result = operator(*(_each(_to_host, value) for value in args), **on_host)

    written = {id(_to_host(each)): each for name in _written(operator) for each in _members(given.get(name))}
    for tensor in written.values():
        if isinstance(tensor, OnDevice):
            _follow_shape(tensor)

    def to_device(value):
        if not isinstance(value, torch.Tensor):
            return value
        return written[id(value)] if id(value) in written else OnDevice(value)

    return _each(to_device, result)


def _require_cuda_would(operator, given):
    kind = operator.overloadpacket
    if kind in COPIES:
        return
    if kind in FLOATS_ONLY and not given["self"].is_floating_point():
        raise RuntimeError(f"{operator} is not implemented for {given['self'].dtype} on {DEVICE}.")
    for name, value in given.items():
        if isinstance(value, torch.Generator):
            raise RuntimeError(f"{operator} expected a generator on {DEVICE}, but found one on the CPU.")
        if kind in INDEXING and name == "indices":
            continue
        for tensor in _members(value):
            if isinstance(tensor, torch.Tensor) and not isinstance(tensor, OnDevice):
                # A CPU scalar may be read as a number, but not written to, indexed or stacked.
                as_number = tensor is value and not tensor.ndim and name not in _written(operator)
                if not as_number or (kind in INDEXING and name == "self"):
                    raise RuntimeError(f"{operator} expected all tensors on {DEVICE}, but `{name}` is on the CPU.")


def _follow_shape(tensor):
    """After an operator such as `squeeze_`, or one that has resized its `out`."""
    host = tensor.host
    if (tensor.shape, tensor.stride()) != (host.shape, host.stride()):
        tensor.data = OnDevice(host)


def _to_host(value):
    return value.host if isinstance(value, OnDevice) else value


def _members(value):
    return value if isinstance(value, list | tuple) else [value]


def _each(function, value):
    return type(value)(map(function, value)) if type(value) in (list, tuple) else function(value)


@cache
def _names(operator):
    return [argument.name for argument in operator._schema.arguments]


@cache
def _written(operator):
    return {each.name for each in operator._schema.arguments if each.alias_info and each.alias_info.is_write}
