"""Triton's `tl.extra`."""

from octile._jit.errors import missing_from
from octile.language.extra import cuda, libdevice

__all__ = ["cuda", "libdevice"]

__getattr__ = missing_from("tl.extra")
