"""Triton's `tl.standard`: the names of `tl`, and one more."""

import operator

from octile._jit.errors import missing_from


def _log2(n: int) -> int:
    return (operator.index(n) >> 1).bit_length()


__getattr__ = missing_from("tl.standard", shares="octile.language")
