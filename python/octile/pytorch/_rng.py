"""Random states that differ between the ranks of a tensor-parallel group."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

import torch

# Returns a CudaRNGStatesTracker, or Megatron's class of the same methods.
GetTracker: TypeAlias = Callable[[], Any] | None


def _generator() -> torch.Generator:
    if not torch.cuda.is_available():
        return torch.default_generator
    device = torch.cuda.current_device()  # which makes the generators, too
    return torch.cuda.default_generators[device]


class CudaRNGStatesTracker:
    """Named states of the current GPU's generator, or of the CPU's if there is no GPU."""

    def __init__(self) -> None:
        self.states_: dict[str, torch.Tensor] = {}
        self.seeds_: set[int] = set()

    def reset(self) -> None:
        self.states_, self.seeds_ = {}, set()

    def get_states(self) -> dict[str, torch.Tensor]:
        return dict(self.states_)

    def set_states(self, states: dict[str, torch.Tensor]) -> None:
        self.states_ = dict(states)

    def add(self, name: str, seed: int) -> None:
        if name in self.states_ or seed in self.seeds_:
            raise RuntimeError(f"there is already a state named '{name}' or seeded with {seed}")
        self.seeds_.add(seed)
        self.states_[name] = torch.Generator(_generator().device).manual_seed(seed).get_state()

    @contextlib.contextmanager
    def fork(self, name: str = "model-parallel-rng") -> Iterator[None]:
        """Within this, random numbers come from the named state, and advance it alone."""
        if name not in self.states_:
            raise KeyError(f"no state named '{name}' was added")
        generator = _generator()
        outer = generator.get_state()
        generator.set_state(self.states_[name])
        try:
            yield
        finally:
            self.states_[name] = generator.get_state()
            generator.set_state(outer)


def forked(get_tracker: GetTracker, name: str | None = None) -> Any:
    if get_tracker is None:
        return contextlib.nullcontext()
    return get_tracker().fork() if name is None else get_tracker().fork(name)


def replaying(function: Callable[..., Any], tracker: Any) -> Callable[..., Any]:
    """`function`, whose later calls draw from the tracker what its first one drew."""
    first_states = None

    def call(*args: Any, **kwargs: Any) -> Any:
        nonlocal first_states
        if first_states is None:
            first_states = _copied(tracker.get_states())
            return function(*args, **kwargs)
        live = tracker.get_states()
        tracker.set_states(_copied(first_states))
        try:
            return function(*args, **kwargs)
        finally:
            tracker.set_states(live)

    return call


def _copied(states: dict[str, Any]) -> dict[str, Any]:
    """A tracker for CUDA graphs holds generators, which advance in place."""
    return {
        name: state.clone_state() if isinstance(state, torch.Generator) else state
        for name, state in states.items()
    }
