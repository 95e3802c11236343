"""Transformer Engine's mask types and windows, as the kernels' bands around the diagonal."""

import warnings
from typing import NamedTuple, TypeAlias

from octile.common._options import require_choice

# How many keys a query sees before and after its own; -1 for all.
Window: TypeAlias = tuple[int, int] | None

_MASK_TYPES = (
    *("no_mask", "causal", "causal_bottom_right"),
    *("padding", "padding_causal", "padding_causal_bottom_right"),
)
_WIDEST_WINDOW = 2**30  # kernels add a window to a position in 32 bits


def checked_mask_type(mask_type: str) -> str:
    mask_type = mask_type.replace(",", "_").replace("causal_padding", "padding_causal")
    require_choice("attn_mask_type", mask_type, _MASK_TYPES, lacking=["arbitrary"])
    return mask_type


def checked_window(window: Window) -> Window:
    if window is None:
        return None
    is_pair = isinstance(window, (tuple, list)) and len(window) == 2
    if not is_pair or not all(isinstance(side, int) and side >= -1 for side in window):
        raise ValueError(f"window_size must be two integers of -1 or more, not {window!r}")
    return window[0], window[1]


class Band(NamedTuple):
    """The fields of the same names in ops::AttentionShape."""

    causal: bool
    window: int
    window_ahead: int
    bottom_right: bool

    @classmethod
    def of(cls, mask_type: str, window: Window, same_lengths: bool) -> "Band":
        causal = "causal" in mask_type
        left, right = checked_window(window) or (-1, -1)
        # The mask type alone says whether attention is causal.
        if (causal and right > 0) or (not causal and (left, right) == (-1, 0)):
            warnings.warn(
                f"the mask type '{mask_type}' overrides the right side of window_size={window}",
                stacklevel=1,
            )
            right = -1
        behind, ahead = (
            n + 1 if n < _WIDEST_WINDOW else 0 for n in (left, -1 if causal else right)
        )
        has_diagonal = causal or behind > 0 or ahead > 0
        is_top_left = mask_type.endswith("causal")
        return cls(causal, behind, ahead, has_diagonal and not is_top_left and not same_lengths)
