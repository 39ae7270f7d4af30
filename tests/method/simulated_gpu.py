"""A stand-in for a GPU, so that machines without one notice tensors in the wrong place.

Tensors that are sent to "cuda" stay on the CPU, but are marked, and PyTorch's rules for a real GPU are
applied to them. It runs no CUDA kernel, so it says nothing of their rounding, memory or speed.
"""

from weakref import WeakSet

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

CROSS_DEVICES = {"to", "copy_", "_has_compatible_shallow_copy_type"}
INDEXING = {"__getitem__", "__setitem__"}
PRODUCTS = {"matmul", "__matmul__", "__rmatmul__", "mm", "bmm", "addmm", "addmm_", "einsum"}


class SimulatedGpu(TorchFunctionMode):
    """Use as a context. `uploads` holds the number of values in each copy to the device.

    `after_product` is applied to each matrix product on the device, and so can make it faulty.
    """

    def __init__(self):
        super().__init__()
        self.uploads = []
        self.after_product = lambda result: result
        self._storages = WeakSet()

    def holds(self, tensor):
        return tensor.untyped_storage() in self._storages

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs, name = kwargs or {}, getattr(function, "__name__", "")
        if name == "__get__" and function.__self__.__name__ == "device" and self.holds(args[0]):
            return torch.device("cuda")
        if name in ("__set__", "_parse_to", "device"):
            return function(*args, **kwargs)
        given = list(_leaves([*args, *kwargs.values()]))
        tensors = [one for one in given if isinstance(one, Tensor)]
        target = "cpu" if name == "cpu" else next(filter(None, map(_device_type, given)), None)
        self._check(name, args, tensors, target, kwargs.get("generator"))

        result = function(*map(_on_cpu, args), **{key: _on_cpu(value) for key, value in kwargs.items()})
        if name == "copy_":
            return result
        if name == "to" and target is None:
            tensors = tensors[-1:]
        on_gpu = target == "cuda" if target else any(map(self.holds, tensors))
        if target and isinstance(result, Tensor):
            if on_gpu and name in ("to", "tensor", "as_tensor") and not any(map(self.holds, tensors)):
                self.uploads.append(result.numel())
            if any(result is one for one in tensors) and self.holds(result) != on_gpu:
                result = result.clone()
        if on_gpu and name in PRODUCTS:
            result = self.after_product(result)
        if on_gpu:
            self._storages.update(
                one.untyped_storage() for one in _leaves([result]) if isinstance(one, Tensor)
            )
        return result

    def _check(self, name, args, tensors, target, generator):
        if generator is not None and target == "cuda":
            raise RuntimeError(f"{name} draws on the GPU from a generator of the CPU.")
        if not any(map(self.holds, tensors)):
            return
        if name in ("numpy", "__array__"):
            raise TypeError("NumPy cannot read a tensor on the GPU.")
        if name in PRODUCTS and not all(one.is_floating_point() or one.is_complex() for one in tensors):
            raise RuntimeError("CUDA has no products of integer matrices.")
        if name in INDEXING and self.holds(args[0]):  # Indices may stay on the CPU.
            tensors = [one for one in args[2:] if isinstance(one, Tensor)]
        if name not in CROSS_DEVICES and any(one.ndim and not self.holds(one) for one in tensors):
            raise RuntimeError(f"{name} mixes tensors of the CPU and the GPU.")


def _leaves(values):
    for value in values:
        if isinstance(value, list | tuple):
            yield from _leaves(value)
        else:
            yield value


def _device_type(value):
    if isinstance(value, torch.device):
        return value.type
    return value if isinstance(value, str) and value in ("cpu", "cuda") else None


def _on_cpu(value):
    return "cpu" if _device_type(value) else value
