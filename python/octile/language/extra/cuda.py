"""Where older kernels find `libdevice`."""

from octile._jit.errors import missing_from
from octile.language.extra import libdevice

__all__ = ["libdevice"]

__getattr__ = missing_from("tl.extra.cuda")
