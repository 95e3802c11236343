"""Activation checkpointing that casts the same way both times."""

import contextlib
import threading
from collections.abc import Callable, Iterator
from typing import Any

import torch
import torch.utils.checkpoint

from octile.common._options import require_defaults
from octile.pytorch._autocast import Fp8, Region, current_fp8
from octile.pytorch._rng import replaying
from octile.pytorch._scaling import Binding, static_for_recomputation

_Filter = Callable[[list[Binding]], list[Binding]]


class _State(threading.local):
    def __init__(self) -> None:
        self.filter: _Filter = lambda bindings: bindings


_state = _State()


def through_checkpoints(bindings: list[Binding]) -> list[Binding]:
    """What products use: their live slots, or in a recomputation what they had the first time."""
    return _state.filter(bindings)


@contextlib.contextmanager
def _filtered_by(inner: _Filter) -> Iterator[None]:
    outer, _state.filter = _state.filter, inner
    try:
        yield
    finally:
        _state.filter = outer


class _Replay:
    """Can be entered again, as each backward pass through a retained graph does."""

    def __init__(self, tape: list[Binding], fp8: Fp8 | None) -> None:
        self._tape, self._fp8 = tape, fp8
        self._entered = contextlib.ExitStack()

    def __enter__(self) -> None:
        unplayed = iter(self._tape)
        self._entered.enter_context(Region(self._fp8, is_replay=True))
        self._entered.enter_context(_filtered_by(lambda live: [next(unplayed, b) for b in live]))

    def __exit__(self, *exception: object) -> None:
        self._entered.close()


def _record_and_replay() -> tuple[Any, Any]:
    tape: list[Binding] = []
    outer = _state.filter

    def record(live: list[Binding]) -> list[Binding]:
        bindings = outer(live)
        for binding in bindings:
            is_frozen = binding.static_scales is not None
            tape.append(binding if is_frozen else static_for_recomputation(binding))
        return bindings

    return _filtered_by(record), _Replay(tape, current_fp8())


def checkpoint(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Returns function(*args, **kwargs), whose activations the backward pass computes again."""
    lacking = "distribute_saved_activations"
    require_defaults("checkpoint", {lacking: kwargs.pop(lacking, False) or False})
    kwargs.pop("tp_group", None)  # which only that option reads
    if (get_tracker := kwargs.pop("get_rng_state_tracker", None)) is not None:
        function = replaying(function, get_tracker())
    if "context_fn" in kwargs:
        raise NotImplementedError("checkpoint: Octile lacks the option 'context_fn'")
    kwargs["use_reentrant"] = False  # which does all that the other kind does
    if not torch.compiler.is_compiling():  # a graph holds the recipe for its recomputation too
        kwargs["context_fn"] = _record_and_replay
    return torch.utils.checkpoint.checkpoint(function, *args, **kwargs)
