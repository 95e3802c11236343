"""Chooses a kernel's constants, by rule or by timing."""

import contextlib
import inspect
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from octile._jit.errors import NotInFrozenCache, OutOfResources, StaticAssertionFailure, lacking
from octile._jit.kernel import Grid, Launch, Launchable

_Named = dict[str, Any]
# These rule out one configuration, and leave the others to be tried.
_UNFIT = NotInFrozenCache, OutOfResources, StaticAssertionFailure


@dataclass
class Config:
    """One choice of a kernel's constants. `pre_hook` sees the arguments before each launch."""

    kwargs: _Named
    num_warps: int = 4
    num_stages: int = 3
    num_ctas: int = 1
    maxnreg: int | None = None
    pre_hook: Callable[[_Named], None] | None = None
    ir_override: str | None = None

    def __post_init__(self) -> None:
        if self.ir_override is not None:
            raise lacking("a configuration's ir_override")

    def __hash__(self) -> int:
        return hash((frozenset(self.all_kwargs().items()), self.pre_hook))

    def all_kwargs(self) -> _Named:
        names = "num_warps", "num_stages", "num_ctas", "maxnreg"
        return self.kwargs | {name: x for name in names if (x := getattr(self, name)) is not None}


class _Wrapper(Launchable):
    def __init__(self, fn: Launchable) -> None:
        if not isinstance(fn, Launchable):
            raise TypeError("autotune and heuristics go above octile.jit")
        self.fn = fn
        self.arg_names = fn.arg_names

    def _completed(self, grid: Grid, arguments: Sequence[Any], named: _Named) -> _Named:
        """`named`, with what this wrapper chooses."""
        raise NotImplementedError

    def prepare(self, grid: Grid, arguments: Sequence[Any], named: _Named) -> Launch:
        return self.fn.prepare(grid, arguments, self._completed(grid, arguments, named))

    def _start(self, grid: Grid, arguments: Sequence[Any], named: _Named, warmup: bool) -> Any:
        # Through `run`, which a library's class may have replaced.
        named = self._completed(grid, arguments, named)
        return self.fn.run(*arguments, grid=grid, warmup=warmup, **named)


class Heuristics(_Wrapper):
    def __init__(
        self, fn: Launchable, arg_names: Sequence[str], values: dict[str, Callable[[_Named], Any]]
    ) -> None:
        super().__init__(fn)
        self.values = values

    def _completed(self, grid: Grid, arguments: Sequence[Any], named: _Named) -> _Named:
        for name, rule in self.values.items():
            named = named | {name: rule(self.by_name(arguments, named))}
        return named


class Autotuner(_Wrapper):
    """Libraries derive from Triton's, so its parameters and attributes have the same names."""

    def __init__(
        self,
        fn: Launchable,
        arg_names: Sequence[str],
        configs: Sequence[Config],
        key: Sequence[str],
        reset_to_zero: Sequence[str] | None,
        restore_value: Sequence[str] | None,
        pre_hook: Callable[..., None] | None = None,
        post_hook: Callable[..., None] | None = None,
        prune_configs_by: _Named | None = None,
        warmup: Any = None,
        rep: Any = None,
        use_cuda_graph: bool = False,
        do_bench: Callable[..., Any] | None = None,
        cache_results: bool = False,
    ) -> None:
        super().__init__(fn)
        self.configs = list(configs) or [Config({})]
        self.keys = key
        self.cache: dict[Any, Config] = {}
        self.best_config: Config | None = None
        self.early_config_prune = (prune_configs_by or {}).get("early_config_prune")
        self.reset_to_zero, self.restore_value = reset_to_zero or (), restore_value or ()
        self.user_defined_pre_hook, self.user_defined_post_hook = bool(pre_hook), bool(post_hook)
        self.pre_hook = pre_hook or (lambda values, reset_only=False: None)
        self.post_hook = post_hook or (lambda values, exception: None)
        self._do_bench = do_bench
        self.nargs: _Named = {}  # a derived class puts the positional arguments here
        self.base_fn = _innermost(fn)

    def _completed(self, grid: Grid, arguments: Sequence[Any], named: _Named) -> _Named:
        values = self.by_name(arguments, named)
        tensors = (getattr(value, "base", value) for value in values.values())
        key = (
            *(values.get(name) for name in self.keys),
            *((x.dtype, x.device) for x in tensors if isinstance(x, torch.Tensor)),
        )
        if key not in self.cache:
            self.cache[key] = self._choose(grid, arguments, named)
        self.best_config = self.cache[key]
        return _configured(self.best_config, values) | named

    def _choose(self, grid: Grid, arguments: Sequence[Any], named: _Named) -> Config:
        configs: Sequence[Config] = self.configs
        if len(configs) > 1:
            configs = self._pruned(self.by_name(arguments, {}), named)
        if len(configs) == 1:
            return configs[0]
        best, least = None, math.inf
        failure: Exception = ValueError("early_config_prune left no configuration")
        for config in configs:
            try:
                time = self._trial(config, grid, arguments, named)
            except _UNFIT as error:
                failure = error
                continue
            if time is None:
                best = config
                break
            if time < least:
                best, least = config, time
        if best is None:
            raise failure
        self.pre_hook(self.by_name(arguments, named) | best.all_kwargs(), reset_only=True)
        return best

    def _pruned(self, positional: _Named, named: _Named) -> Sequence[Config]:
        prune = self.early_config_prune
        return self.configs if prune is None else list(prune(self.configs, positional, **named))

    def _trial(
        self, config: Config, grid: Grid, arguments: Sequence[Any], named: _Named
    ) -> float | None:
        """Its milliseconds, or None if it compiles but cannot be timed."""
        values = self.by_name(arguments, named)
        zeroed = [values[name] for name in self.reset_to_zero if values.get(name) is not None]
        for tensor in zeroed:
            tensor.detach().zero_()
        launch = self.fn.prepare(grid, arguments, _configured(config, values) | named)
        # The interpreter's times say nothing of a GPU's, and a capture runs nothing.
        on_gpu = launch.kernel.device.type == "cuda"
        if torch.cuda.is_current_stream_capturing() if on_gpu else self._do_bench is None:
            return None
        kept = [values[name] for name in self.restore_value if values.get(name) is not None]
        with _restoring(_written_by(launch) + kept + zeroed) as restore:
            return self._time(launch, restore, values | config.all_kwargs())

    # A derived class with a `run` of its own searches with these two.

    def prune_configs(self, kwargs: _Named) -> Sequence[Config]:
        return self._pruned(self.nargs, kwargs)

    def _bench(
        self, *arguments: Any, config: Config, grid: Grid, warmup: bool = False, **named: Any
    ) -> list[float]:
        """One time stands for Triton's three quantiles."""
        try:
            return [self._trial(config, grid, arguments, named) or 0.0] * 3
        except _UNFIT:
            return [math.inf] * 3

    def _time(self, launch: Launch, restore: Callable[[], None], values: _Named) -> float:
        def trial() -> None:
            self.pre_hook(values)
            launch()
            self.post_hook(values, exception=None)

        def from_the_start() -> None:
            restore()
            trial()

        if self._do_bench is None:
            with torch.cuda.device(launch.kernel.device):
                return _least_milliseconds(trial, restore)
        times = self._do_bench(from_the_start, quantiles=(0.5, 0.2, 0.8))
        return float(times[0] if isinstance(times, Sequence) else times)


def _innermost(wrapper: Any) -> Any:
    return wrapper if inspect.isfunction(wrapper) else _innermost(wrapper.fn)


def _configured(config: Config, values: _Named) -> _Named:
    """Runs its hook, and returns what it adds to a launch."""
    if twice := config.kwargs.keys() & values.keys():
        raise ValueError(f"'{min(twice)}' is tuned, so the launch must not give it")
    added = config.all_kwargs()
    if config.pre_hook is not None:
        config.pre_hook(values | added)
    return added


def _written_by(launch: Launch) -> list[torch.Tensor]:
    written = [p.slot for p in launch.kernel.parameters if p.is_written]
    if None in written:  # a bare address, which may lie in any of them
        return [x for x in launch.slots if isinstance(x, torch.Tensor)]
    return [launch.slots[slot] for slot in written if slot is not None]


@contextlib.contextmanager
def _restoring(tensors: list[torch.Tensor]) -> Iterator[Callable[[], None]]:
    """A pointer reaches the whole of a tensor's storage, so that is what is kept."""
    storages = {x.untyped_storage().data_ptr(): x.untyped_storage() for x in tensors}
    copies = [(storage, storage.clone()) for storage in storages.values()]

    def restore() -> None:
        for storage, copy in copies:
            storage.copy_(copy)

    try:
        yield restore
    finally:
        restore()


def _least_milliseconds(
    trial: Callable[[], None], restore: Callable[[], None], runs: int = 5
) -> float:
    spans = [[torch.cuda.Event(enable_timing=True) for _ in range(2)] for _ in range(runs)]
    for start, end in spans:
        restore()
        torch.cuda._sleep(200_000)  # cycles, in which the host gets ahead of the GPU
        start.record()
        trial()
        end.record()
    spans[-1][1].synchronize()
    return min(float(start.elapsed_time(end)) for start, end in spans)


def heuristics(values: dict[str, Callable[[_Named], Any]]) -> Callable[[Launchable], Heuristics]:
    """Computes each named argument from the others."""
    return lambda fn: Heuristics(fn, getattr(fn, "arg_names", ()), values)


def autotune(
    configs: Sequence[Config],
    key: Sequence[str],
    prune_configs_by: _Named | None = None,
    reset_to_zero: Sequence[str] | None = None,
    restore_value: Sequence[str] | None = None,
    pre_hook: Any = None,
    post_hook: Any = None,
    warmup: Any = None,
    rep: Any = None,
    use_cuda_graph: bool = False,
    do_bench: Callable[..., Any] | None = None,
    cache_results: bool = False,
) -> Callable[[Launchable], Autotuner]:
    """Times `configs` on the caller's tensors, once for each value of the arguments in `key`.

    Whatever a trial overwrites is put back. On the CPU the first that compiles is taken, unless
    there is a `do_bench`. Triton's options on how to time, and its `perf_model`, are not used.
    """
    around_trials = reset_to_zero, restore_value, pre_hook, post_hook
    return lambda fn: Autotuner(
        fn,
        getattr(fn, "arg_names", ()),
        configs,
        key,
        *around_trials,
        prune_configs_by,
        do_bench=do_bench,
    )
