"""Random numbers from a seed and an offset, by Philox 4x32. They are the ones that Triton gives."""

import math
from typing import Any

from octile._jit import arithmetic, elementary
from octile._jit.dtypes import float32, int32, int64, uint32
from octile._jit.errors import lacking
from octile._jit.tensor import as_tensor, converted, select, tensor

# The constants of Salmon, Moraes, Dror and Shaw's generator.
_MULTIPLIERS = 0xD2511F53, 0xCD9E8D57
_KEY_STEPS = 0x9E3779B9, 0xBB67AE85
_ROUNDS = 10

_Four = tuple[tensor, ...]


def _words(x: Any) -> tuple[tensor, tensor]:
    """Its low and high 32 bits."""
    wide = converted(x, int64)
    return converted(wide, uint32), converted(wide >> 32, uint32)


def philox(seed: Any, c0: Any, c1: Any, c2: Any, c3: Any, n_rounds: int = _ROUNDS) -> _Four:
    counter = [as_tensor(word) for word in (c0, c1, c2, c3)]
    if any(word.dtype not in (int32, uint32) for word in counter):
        raise TypeError(f"a counter is four words of 32 bits, not {counter}")
    a, b, c, d = (converted(word, uint32) for word in counter)
    key = _words(seed)
    for _ in range(n_rounds):
        low_a, high_a = _words(converted(a, int64) * _MULTIPLIERS[0])
        low_c, high_c = _words(converted(c, int64) * _MULTIPLIERS[1])
        a, b, c, d = high_c ^ b ^ key[0], low_c, high_a ^ d ^ key[1], low_a
        key = key[0] + _KEY_STEPS[0], key[1] + _KEY_STEPS[1]
    return a, b, c, d


def randint4x(seed: Any, offset: Any, n_rounds: int = _ROUNDS) -> _Four:
    low, high = _words(offset)
    zero, is_wide = low * 0, as_tensor(offset).dtype.primitive_bitwidth == 64
    return philox(seed, low, high if is_wide else zero, zero, zero, n_rounds)


def randint(seed: Any, offset: Any, n_rounds: int = _ROUNDS) -> tensor:
    return randint4x(seed, offset, n_rounds)[0]


def uint_to_uniform_float(x: tensor) -> tensor:
    """The scale is the greatest that keeps the result below 1."""
    if x.dtype not in (int32, uint32):
        raise lacking(f"uniform numbers from {x.dtype}")
    signed = converted(x, int32)
    return as_tensor(converted(select(signed < 0, ~signed, signed), float32) * 4.6566127342e-10)


def rand4x(seed: Any, offsets: Any, n_rounds: int = _ROUNDS) -> _Four:
    return tuple(map(uint_to_uniform_float, randint4x(seed, offsets, n_rounds)))


def rand(seed: Any, offset: Any, n_rounds: int = _ROUNDS) -> tensor:
    return uint_to_uniform_float(randint(seed, offset, n_rounds))


def pair_uniform_to_normal(u1: tensor, u2: tensor) -> tuple[tensor, tensor]:
    """Box and Muller's transform."""
    radius = elementary.sqrt(-2 * elementary.log(arithmetic.maximum(u1, 1e-7)))
    angle = math.tau * u2
    return radius * elementary.cos(angle), radius * elementary.sin(angle)


def randn4x(seed: Any, offset: Any, n_rounds: int = _ROUNDS) -> _Four:
    a, b, c, d = rand4x(seed, offset, n_rounds)
    return *pair_uniform_to_normal(a, b), *pair_uniform_to_normal(c, d)


def randn(seed: Any, offset: Any, n_rounds: int = _ROUNDS) -> tensor:
    return randn4x(seed, offset, n_rounds)[0]
