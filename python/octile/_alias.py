"""Octile under Transformer Engine's name, for libraries that import that name themselves."""

import importlib
import importlib.metadata
import importlib.util
import re
import sys
import warnings
from collections.abc import Iterator
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

_NAME = "transformer_engine"
_EXTENSION = "transformer_engine_torch"
_VERSION = "2.15.0"  # whose signatures Octile follows. Clients choose their arguments by it.


def install_as_transformer_engine(*, force: bool = False) -> bool:
    """Makes `import transformer_engine` give Octile in this process, and says whether it does.

    Call it before importing the libraries that use Transformer Engine. If the real one is
    installed, this warns and changes nothing, unless `force` is set.
    """
    if any(isinstance(finder, _Finder) for finder in sys.meta_path):
        return True
    if _is_installed() and not force:
        warnings.warn(
            "Transformer Engine is installed, and stays in use; force=True puts Octile before it",
            stacklevel=2,
        )
        return False
    if sys.modules.get(_NAME) is not None:
        raise RuntimeError("Transformer Engine is already imported, so Octile cannot replace it")

    pytorch = importlib.import_module("octile.pytorch")
    sys.modules.pop(_NAME, None)
    sys.meta_path.insert(0, _Finder())
    importlib.import_module(_NAME)
    # Clients tell Transformer Engine's layers from others by the name of their module.
    for name in pytorch.__all__:
        public = getattr(pytorch, name)
        if isinstance(public, type) and issubclass(public, sys.modules["torch"].nn.Module):
            public.__module__ = f"{_NAME}.pytorch"
    return True


def _is_installed() -> bool:
    return sys.modules.get(_NAME) is not None or importlib.util.find_spec(_NAME) is not None


def _own_name(alias: str) -> str:
    if alias == _EXTENSION:
        return "octile.pytorch._extension"
    return "octile" + alias.removeprefix(_NAME)


class _Distribution(importlib.metadata.Distribution):
    def read_text(self, filename: str) -> str | None:
        if filename != "METADATA":
            return None
        return f"Metadata-Version: 2.1\nName: {_NAME}\nVersion: {_VERSION}\nSummary: Octile\n"

    def locate_file(self, path: Any) -> Any:
        raise FileNotFoundError(f"Octile's alias has no files, so no {path}")


class _Finder:
    """Finds and loads the alias's modules, and its metadata."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name.partition(".")[0] != _NAME and name != _EXTENSION:
            return None
        if importlib.util.find_spec(_own_name(name)) is None:
            raise ModuleNotFoundError(f"Octile lacks the module '{name}'", name=name)
        loader: Any = self
        return ModuleSpec(name, loader, is_package=name == _NAME)

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        name = module.__name__
        if name != _NAME:  # the very same module, so that there is one of each class and state
            sys.modules[name] = importlib.import_module(_own_name(name))
            return
        vars(module)["__version__"] = _VERSION
        for part in ("common", "pytorch"):
            importlib.import_module(f"{_NAME}.{part}")

    def find_distributions(self, context: Any = None) -> Iterator[_Distribution]:
        """Only when asked by name, so that lists of what is installed stay true."""
        if re.sub(r"[-_.]+", "_", getattr(context, "name", None) or "").lower() == _NAME:
            yield _Distribution()
