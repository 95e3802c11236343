"""The frequencies behind a table of RoPE's angles, since the fused kernels take no table."""

import threading
from typing import Any

import torch
from torch.utils.weak import WeakIdKeyDictionary

from octile._native import needs_dispatch
from octile.pytorch._sequences import check

_lock = threading.Lock()
# For each table, the view of it that was last asked about, and the answer.
_known: Any = WeakIdKeyDictionary()


def frequencies_of(angles: torch.Tensor) -> torch.Tensor | None:
    """None unless each pair's angle is its position times one frequency.

    It waits for the device the first time that it meets a table, and a tracer gets None.
    """
    if angles.requires_grad or len(angles) < 2 or needs_dispatch(angles):
        return None
    is_capturing = angles.is_cuda and torch.cuda.is_current_stream_capturing()
    if angles.is_inference():  # which counts no writes, so that an answer might go stale
        return None if is_capturing else _if_linear(*_read(angles))
    table = angles if angles._base is None else angles._base
    view = angles._version, angles.data_ptr(), angles.shape[-1], angles.stride()
    with _lock:
        known_view, known_length, frequencies = _known.get(table, (None, 0, None))
        if view != known_view or len(angles) > known_length:
            if is_capturing:
                return None
            with torch.inference_mode(False):
                frequencies = _if_linear(*_read(angles))
            _known[table] = view, len(angles), frequencies
    if is_capturing and frequencies is not None:  # the table may be refilled before a replay
        frequencies, is_linear = _read(angles)
        check(is_linear, "this graph needs a rotary_pos_emb of positions times frequencies")
    return frequencies


def _read(angles: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """The angles of position 1, and whether all the others are multiples of them."""
    first, second = angles.flatten(1).float().chunk(2, 1)
    frequencies = first[1].clone(memory_format=torch.contiguous_format)
    expected = torch.arange(len(first), device=first.device)[:, None] * frequencies
    # A few roundings of float32, as from dividing the positions by a factor.
    is_close = torch.isclose(first, expected, rtol=2**-21, atol=0)
    return frequencies, (is_close & (first == second)).all()


def _if_linear(frequencies: torch.Tensor, is_linear: torch.Tensor) -> torch.Tensor | None:
    return frequencies if is_linear else None
