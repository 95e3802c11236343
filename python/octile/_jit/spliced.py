"""Functions in Python as attention's mask and score function, and as a GEMM's epilogue."""

from typing import Any

import torch

from octile._jit import translator
from octile._jit.derivative import derivative
from octile._jit.dtypes import Number, float32, int32
from octile._jit.elements import ElementBuilder
from octile._jit.errors import CompilationError
from octile._jit.ir import building
from octile._jit.kernel import JITFunction, load
from octile._jit.source import Source
from octile._jit.tensor import as_tensor, converted, tensor
from octile._native import Object

_POSITIONS = "b", "h", "q_idx", "kv_idx"


class Spliced:
    """One of the functions of ops/parsed.h. `reads` names the arguments that it depends on."""

    role: str
    _loader: str
    _takes_tensors = True

    @classmethod
    def of(cls, function: Any, *form: Any) -> "Spliced":
        if not isinstance(function, JITFunction):
            raise TypeError(f"{cls.role} must be a function under @octile.jit, not {function!r}")
        known = function.compiled.get((cls, form))
        if known is None or not known.captures.are_current():
            known = function.compiled[cls, form] = cls(function.source, *form)
        return known

    def __init__(self, source: Source, *form: Any) -> None:
        self._source = source
        self._place = f"{source.file}:{source.tree.lineno}: in {source.name}"
        code = ElementBuilder(self.role, takes_tensors=self._takes_tensors)
        with building(code):
            code.locate(source.file, source.tree.lineno)
            arguments = self._build(code, *form)
        used = code.names_in_use()
        self.reads = {name for name, argument in arguments.items() if argument.value.name in used}
        self.tensors, self.captures = code.tensors, code.captures
        text = code.finish(source.name, warps=4)
        self.native = Object(load(self._loader, text, torch.device("cpu")))

    def _build(self, code: ElementBuilder, *form: Any) -> dict[str, tensor]:
        """Emits the function, and returns its arguments."""
        raise NotImplementedError

    def _call(self, arguments: dict[str, tensor], *, gives_condition: bool = False) -> tensor:
        try:
            self._source.signature.bind(*arguments)
        except TypeError as error:
            names = ", ".join(name.rpartition(".")[2] for name in arguments)
            raise CompilationError(f"{self._place}: {self.role} takes ({names}): {error}") from None
        result = translator.call(self._source, arguments.values(), {})
        if not isinstance(result, tensor | Number) or (
            as_tensor(result).dtype.is_bool() != gives_condition
        ):
            wanted = "a condition" if gives_condition else "a number"
            raise CompilationError(f"{self._place}: {self.role} returns {wanted}, not {result!r}")
        return as_tensor(result) if gives_condition else converted(result, float32)


class Mask(Spliced):
    role, _loader = "mask_mod", "load_mask"

    def _build(self, code: ElementBuilder, *form: Any) -> dict[str, tensor]:
        arguments = {name: code.argument(name, int32) for name in _POSITIONS}
        code.result("keeps", self._call(arguments, gives_condition=True))
        return arguments


class ScoreFunction(Spliced):
    role, _loader = "score_mod", "load_score_function"

    def _build(self, code: ElementBuilder, *form: Any) -> dict[str, tensor]:
        score = code.argument("score", float32, is_rounded=True)
        arguments = {"score": score} | {name: code.argument(name, int32) for name in _POSITIONS}
        code.result("value", value := self._call(arguments))
        slope = derivative(value, score, list(code.applications))
        if isinstance(slope, tensor) or slope != 1:
            code.result("derivative", converted(slope, float32))
        return arguments


class Epilogue(Spliced):
    """Its form is the name of each operand, as ops::parse_step reads it."""

    role, _loader, _takes_tensors = "epilogue", "load_step", False

    def _build(self, code: ElementBuilder, *form: Any) -> dict[str, tensor]:
        arguments = {name: code.argument(name, float32, is_rounded=True) for name in ("x", *form)}
        code.result("y", self._call(arguments))
        return arguments
