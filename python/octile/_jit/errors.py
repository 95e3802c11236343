"""Why a kernel does not compile."""

import sys
from collections.abc import Callable
from typing import Any


class CompilationError(Exception):
    """The message names the Python file and line."""


class OutOfResources(CompilationError):
    """The kernel's tiles do not fit the GPU, though smaller ones might."""


class NotInFrozenCache(CompilationError):
    """The kernel was not compiled ahead, though another configuration of it may have been."""


class StaticAssertionFailure(CompilationError):
    """A `tl.static_assert` is false."""


def lacking(what: str) -> NotImplementedError:
    return NotImplementedError(f"Octile lacks {what}")


def missing_from(module: str, shares: str | None = None) -> Callable[[str], Any]:
    """A `__getattr__` for a module that has only some of Triton's names.

    It also has the public names of the module that it `shares` with.
    """

    def refuse(name: str) -> Any:
        if shares and name in getattr(sys.modules[shares], "__all__", ()):
            return getattr(sys.modules[shares], name)
        raise AttributeError(f"Octile lacks {module}.{name}")

    return refuse
