"""Triton's `tl.extra.cuda`, where older kernels also find `libdevice`."""

from octile._jit.errors import missing_from
from octile.language.extra import libdevice

__all__ = ["gdc_launch_dependents", "gdc_wait", "libdevice"]


def gdc_wait() -> None:
    """Octile itself orders a kernel's accesses after those of the kernel before it."""


def gdc_launch_dependents() -> None:
    """A hint, which Octile does not use."""


__getattr__ = missing_from("tl.extra.cuda")
