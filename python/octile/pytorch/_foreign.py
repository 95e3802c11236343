"""Kernels of one's own, on PyTorch's tensors."""

import ctypes
import os
from collections.abc import Callable

import torch

from octile._native import device_of


def load_function(library: str | os.PathLike[str], name: str) -> Callable[..., None]:
    """A function of a shared library that links Octile, to be called with keyword arguments.

    In C++ it is `extern "C" void name(const octile::Context&, const std::vector<octile::Named>&)`.
    It gets the tensors where they are, on PyTorch's stream, and autograd does not see it.
    """
    address = ctypes.cast(ctypes.CDLL(os.path.abspath(library))[name], ctypes.c_void_p).value

    def function(**arguments: torch.Tensor | float | None) -> None:
        for key, value in arguments.items():
            if not key.isidentifier() or not isinstance(value, torch.Tensor | int | float | None):
                raise TypeError(f"{name} takes tensors and numbers by name, not {key}={value!r}")
        tensors = [value for value in arguments.values() if isinstance(value, torch.Tensor)]
        if not tensors:
            raise TypeError(f"{name} needs a tensor, whose device it runs on")
        device_of(tensors[0].device).call("foreign", **{"&function": (address,)}, **arguments)

    untraced: Callable[..., None] = torch.compiler.disable(function)
    return untraced
