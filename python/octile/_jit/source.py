"""A kernel's Python function: its syntax tree, its parameters and the names that it can see."""

import ast
import builtins
import contextlib
import functools
import inspect
import textwrap
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any

from octile._jit.errors import CompilationError


class Source:
    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function
        self.name = function.__name__
        self.file = function.__code__.co_filename
        self.signature = inspect.signature(function)
        try:
            self._lines, self._first_line = inspect.getsourcelines(function)
        except OSError:
            raise CompilationError(f"the kernel {self.name} must be defined in a file") from None

    @functools.cached_property
    def tree(self) -> ast.FunctionDef:
        # Under an `if`, a nested function parses with its indentation as it is.
        text = "".join(self._lines)
        is_nested = text[0].isspace()
        module = ast.parse("if True:\n" + text if is_nested else text)
        ast.increment_lineno(module, self._first_line - 1 - is_nested)
        tree = next((x for x in ast.walk(module) if isinstance(x, ast.FunctionDef)), None)
        if tree is None or tree.name != self.function.__code__.co_name:
            raise CompilationError(f"{self.file}:{self._first_line}: a kernel is defined by `def`")
        return tree

    @functools.cached_property
    def annotations(self) -> dict[str, str]:
        """The last word of each: "constexpr" for `tl.constexpr`."""
        arguments = self.tree.args
        return {
            argument.arg: last_word(argument.annotation)
            for argument in (*arguments.posonlyargs, *arguments.args, *arguments.kwonlyargs)
            if argument.annotation is not None
        }

    @functools.cached_property
    def text(self) -> str:
        """From `def` on, without the decorators."""
        return textwrap.dedent("".join(self._lines[self.tree.lineno - self._first_line :]))

    def outer_values(self) -> Iterator[Any]:
        """What its names and dotted names stand for outside it, where they stand for anything."""

        def value_of(node: ast.AST) -> Any:
            if isinstance(node, ast.Attribute):
                owner = value_of(node.value)
                return vars(owner).get(node.attr) if isinstance(owner, ModuleType) else None
            with contextlib.suppress(NameError):
                return self.look_up(node.id) if isinstance(node, ast.Name) else None
            return None

        return map(value_of, ast.walk(self.tree))

    def line(self, number: int) -> str:
        return self._lines[number - self._first_line].strip()

    def look_up(self, name: str) -> Any:
        """A name from outside the function."""
        function = self.function
        free = function.__code__.co_freevars
        if function.__closure__ and name in free:
            return function.__closure__[free.index(name)].cell_contents
        for names in (function.__globals__, vars(builtins)):
            if name in names:
                return names[name]
        raise NameError(f"'{name}' is not defined")


def last_word(annotation: ast.expr) -> str:
    text = ast.unparse(annotation)
    return "constexpr" if "constexpr" in text else text.strip("'").rpartition(".")[2]
