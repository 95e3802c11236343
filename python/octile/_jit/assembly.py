"""Inline PTX, where it is one FP32 instruction that the IR has too."""

import re
from collections.abc import Callable
from typing import Any

from octile._jit import arithmetic, elementary
from octile._jit.dtypes import float32
from octile._jit.errors import lacking
from octile._jit.tensor import as_tensor, reciprocal, select, tensor


def _exp2(x: tensor) -> Any:
    """The IR's may flush a subnormal result."""
    is_subnormal = x < -126
    return elementary.exp2(select(is_subnormal, x + 24, x)) * select(is_subnormal, 2.0**-24, 1.0)


# By the instruction without its `.ftz`: how many operands it takes, and what it computes.
_INSTRUCTIONS: dict[str, tuple[int, Callable[..., Any]]] = {
    "mov.b32": (1, as_tensor),
    "mov.f32": (1, as_tensor),
    "ex2.approx.f32": (1, _exp2),
    "lg2.approx.f32": (1, elementary.fast_log2),
    "sin.approx.f32": (1, elementary.fast_sin),
    "cos.approx.f32": (1, elementary.fast_cos),
    "tanh.approx.f32": (1, elementary.fast_tanh),
    "rcp.approx.f32": (1, reciprocal),
    "rsqrt.approx.f32": (1, elementary.rsqrt),
    "sqrt.approx.f32": (1, elementary.sqrt),
    "sqrt.rn.f32": (1, elementary.sqrt_rn),
    "rcp.rn.f32": (1, elementary.rcp_rn),
    "add.rn.f32": (2, elementary.add_rn),
    "sub.rn.f32": (2, elementary.sub_rn),
    "mul.rn.f32": (2, elementary.mul_rn),
    "div.rn.f32": (2, elementary.div_rn),
    "fma.rn.f32": (3, elementary.fma),
}


def _flushed(x: tensor) -> tensor:
    return select(arithmetic.abs(x) < 2.0**-126, x * 0.0, x)


def inline_asm_elementwise(
    asm: str, constraints: str, args: Any, dtype: Any, is_pure: bool, pack: int
) -> Any:
    match = re.fullmatch(r"[\s{]*([\w.]+)\s+([$\d,\s]+);[\s}]*", asm)
    name, registers = match.groups() if match else ("", "")
    count, function = _INSTRUCTIONS.get(name.replace(".ftz", ""), (0, as_tensor))
    if not count or "".join(registers.split()) != ",".join(f"${i}" for i in range(count + 1)):
        raise lacking(f"the inline assembly '{' '.join(asm.split())}'")
    operands = [as_tensor(x) for x in args]
    results = dtype if isinstance(dtype, tuple) else (dtype,)
    if (
        pack != 1
        or results != (float32,)
        or [x.dtype for x in operands] != [float32] * count
        or not re.fullmatch("=[fr]" + ",[fr]" * count, constraints.replace(" ", ""))
    ):
        raise lacking(f"inline {name} on anything but single fp32 elements")
    result = _flushed(function(*map(_flushed, operands))) if ".ftz" in name else function(*operands)
    return (result,) if isinstance(dtype, tuple) else result
