"""What the device can do."""

import torch

__all__ = ["get_device_compute_capability", "is_bf16_available"]


def get_device_compute_capability() -> tuple[int, int]:
    """Of the current GPU."""
    if not torch.cuda.is_available():
        raise RuntimeError("get_device_compute_capability needs a GPU")
    major, minor = torch.cuda.get_device_capability()
    return major, minor


def is_bf16_available(return_reason: bool = False) -> bool | tuple[bool, str]:
    has_bf16 = not torch.cuda.is_available() or get_device_compute_capability() >= (8, 0)
    reason = "" if has_bf16 else "BF16 needs compute capability 8.0"
    return (has_bf16, reason) if return_reason else has_bf16
