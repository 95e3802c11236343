"""FP8 transformer layers on kernels that are compiled as they run. See `octile.pytorch`.

`octile.jit` compiles kernels of your own, written in `octile.language`.
`octile.Generator` continues many prompts at once.
"""

import importlib
from typing import TYPE_CHECKING, Any

from octile._alias import install_as_transformer_engine

if TYPE_CHECKING:
    from octile._generator import Completion, Generator
    from octile._jit.alias import as_triton
    from octile._jit.arguments import TensorDescriptor
    from octile._jit.arithmetic import cdiv, next_power_of_2
    from octile._jit.errors import CompilationError
    from octile._jit.kernel import jit
    from octile._jit.tuning import Config, autotune, heuristics

__all__ = [
    "CompilationError",
    "Completion",
    "Config",
    "Generator",
    "TensorDescriptor",
    "as_triton",
    "autotune",
    "cdiv",
    "heuristics",
    "install_as_transformer_engine",
    "jit",
    "next_power_of_2",
]
__version__ = "0.1.0"

_HOMES = {
    "CompilationError": "errors",
    "Config": "tuning",
    "TensorDescriptor": "arguments",
    "as_triton": "alias",
    "autotune": "tuning",
    "cdiv": "arithmetic",
    "heuristics": "tuning",
    "jit": "kernel",
    "next_power_of_2": "arithmetic",
}


def __getattr__(name: str) -> Any:
    # On first use, since the `octile` command must run without PyTorch.
    if name in ("common", "language", "pytorch"):
        return importlib.import_module(f"octile.{name}")
    if name in ("Completion", "Generator"):
        return getattr(importlib.import_module("octile._generator"), name)
    if name not in _HOMES:
        raise AttributeError(f"module 'octile' has no attribute '{name}'")
    importlib.import_module("octile.language")  # which gives tensors their methods
    globals()[name] = getattr(importlib.import_module(f"octile._jit.{_HOMES[name]}"), name)
    return globals()[name]
