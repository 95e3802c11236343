"""The state of delayed scaling.

Many modules' slots are columns of one table, so that one all-reduce and one kernel update them all.
That happens when a backward pass ends, and leaves alone the slots that saw no tensor. Each thread
opens its own tables, so that it never moves a scale that another's kernel is reading.
"""

import functools
import itertools
import threading
from typing import Any, NamedTuple

import torch
import torch.distributed as dist

from octile.common.recipe import DelayedScaling
from octile.pytorch._autocast import Fp8
from octile.pytorch._native import device_of

# Transformer Engine's layout: for each product the input, the weight and the output, and after
# all of those, for each product the gradients of the output and of the input.
_FORWARD_SLOTS, _BACKWARD_SLOTS = 3, 2
_SLOTS = _FORWARD_SLOTS + _BACKWARD_SLOTS
_STORED_ROWS = 2 + DelayedScaling.amax_history_len


class _State(threading.local):
    def __init__(self) -> None:
        # Ranks agree on the columns as long as their modules first run in the same order.
        self.open_tables: dict[tuple[Fp8, torch.device], Table] = {}
        self.due: set[Slots] = set()  # for an update, when the backward pass ends


_state = _State()


class Table:
    COLUMNS = 512
    _numbers = itertools.count()

    def __init__(self, fp8: Fp8, device: torch.device) -> None:
        assert isinstance(fp8.recipe, DelayedScaling)
        self.recipe, self.group, self.device = fp8.recipe, fp8.group, device
        self.key = fp8, device
        self.number = next(self._numbers)
        self.due = _state.due  # since autograd has threads of its own
        self.used = 0
        self.scales = torch.ones(self.COLUMNS, dtype=torch.float32, device=device)
        self.limits = torch.ones_like(self.scales)
        self.histories = self.scales.new_zeros(self.recipe.amax_history_len, self.COLUMNS)
        self.lacks_history = torch.ones_like(self.scales, dtype=torch.int32)
        self._skip = self.lacks_history.new_zeros(1)

    def update(self, users: set["Slots"]) -> None:
        if self.recipe.reduce_amax and dist.is_available() and dist.is_initialized():
            dist.all_reduce(self.histories[0], dist.ReduceOp.MAX, self.group)
        device_of(self.device).call(
            "scale_update",
            most_recent=self.recipe.amax_compute_algo == "most_recent",
            histories=self.histories,
            scales=self.scales,
            limits=self.limits,
            lacks_history=self.lacks_history,
            skip=self._skip,
        )
        unsteady = [slots for slots in users if not slots.is_steady]
        # A graph that is captured too early keeps scaling from the current amax: slow, but right.
        if unsteady and not (self.scales.is_cuda and torch.cuda.is_current_stream_capturing()):
            lacks_history = self.lacks_history.tolist()
            for slots in unsteady:
                slots.learn(lacks_history[slots.columns])


class Binding(NamedTuple):
    """The slots of one product, as python/native/layers.cpp takes them."""

    words: tuple[int, ...]
    slots: "Slots"
    static_scales: torch.Tensor | None = None  # keeps alive what `words` point to


class Slots:
    """One module's columns of a table."""

    def __init__(self, table: Table, products: int) -> None:
        self.table, self._products = table, products
        self.columns = slice(table.used, table.used + _SLOTS * products)
        table.used = self.columns.stop
        self.forward = slice(self.columns.start, self.columns.start + _FORWARD_SLOTS * products)
        self.backward = slice(self.forward.stop, self.columns.stop)
        largest, margin = table.recipe.fp8_format.value, table.recipe.margin
        table.limits[self.forward] = largest.max_fwd / 2**margin
        table.limits[self.backward] = largest.max_bwd / 2**margin
        self.learn([1] * _SLOTS * products)

    def learn(self, lacks_history: list[int]) -> None:
        """Until a slot is known to have a history, its tensors are scaled by their own amax."""
        scales, amaxes = self.table.scales.data_ptr(), self.table.histories.data_ptr()
        self._words: list[tuple[int, ...]] = []
        for product in range(self._products):
            first = _FORWARD_SLOTS * product
            gradient = _FORWARD_SLOTS * self._products + _BACKWARD_SLOTS * product
            words: list[int] = []
            for slot in (first, gradient, first + 1):
                offset = 4 * (self.columns.start + slot)
                words += scales + offset, amaxes + offset, not lacks_history[slot]
            self._words.append(tuple(words))
        self.is_steady = all(all(words[2::3]) for words in self._words)

    def bind(self, product: int) -> Binding:
        return Binding(self._words[product], self)

    def state(self) -> torch.Tensor:
        """Rows of the scales, of the limits that they aim at (0 with no history), and of amaxes."""
        table, columns = self.table, self.columns
        limits = table.limits[columns] * (1 - table.lacks_history[columns])
        return torch.vstack([table.scales[columns], limits, table.histories[:, columns]])

    def restore(self, state: torch.Tensor) -> None:
        """`state` may come from another margin, format or length of history."""
        table, columns = self.table, self.columns
        state = state.to(table.device)
        scales, limits, latest, earlier = state[0], state[1], state[2], state[3:]
        rescaled = scales * (table.limits[columns] / limits)
        table.scales[columns] = torch.where(limits == 0, 1, rescaled.nan_to_num())
        table.lacks_history[columns] = limits == 0
        histories = table.histories[:, columns].zero_()
        kept = min(len(earlier), len(histories) - 1)
        histories[0] = latest
        histories[len(histories) - kept :] = earlier[len(earlier) - kept :]
        self.learn(table.lacks_history[columns].tolist())


def static_for_recomputation(binding: Binding) -> Binding:
    """Casts the input and the weight as `binding` does now, and records neither's amax."""
    table = binding.slots.table
    scales = table.scales.clone()
    shift, sink = (
        scales.data_ptr() - table.scales.data_ptr(),
        device_of(table.device).sink.data_ptr(),
    )
    words = list(binding.words)
    for first in (0, 6):
        words[first : first + 2] = words[first] + shift, sink
    return Binding(tuple(words), binding.slots, scales)


class ScalingView(NamedTuple):
    scale: torch.Tensor  # [slots]
    amax_history: torch.Tensor  # [length, slots]


class Scaling:
    """A module's state, which follows it to another recipe or device, and into a copy."""

    def __init__(self, products: int) -> None:
        self._products = products
        self._slots: Slots | None = None
        self._loaded: torch.Tensor | None = None  # until there are slots for it
        self.last_fp8: Fp8 | None = None

    def bind(self, fp8: Fp8, device: torch.device, product: int) -> Binding:
        if self._slots is None or self._slots.table.key != (fp8, device):
            with torch.inference_mode(False):
                self._slots = self._new_slots(fp8, device)
            self._loaded = None
        return self._slots.bind(product)

    def state(self) -> torch.Tensor | None:
        return self._slots.state() if self._slots else self._loaded

    def stored_state(self) -> torch.Tensor:
        """Of one shape under any recipe or none, since distributed checkpoints load in place."""
        state, columns = self.state(), _SLOTS * self._products
        if state is None:
            return torch.zeros(_STORED_ROWS, columns, dtype=torch.float32, device="cpu")
        stored = state.new_zeros(_STORED_ROWS, columns)
        newest = state[3:][3 - _STORED_ROWS :]
        stored[:3], stored[_STORED_ROWS - len(newest) :] = state[:3], newest
        return stored

    def restore(self, state: torch.Tensor) -> None:
        columns = _SLOTS * self._products
        if state.dim() != 2 or len(state) < 3 or state.shape[1] != columns:
            raise ValueError(
                f"scaling state must be [2 + history, {columns}], not {list(state.shape)}"
            )
        state = state.detach().to(torch.float32, copy=True)
        if self._slots:
            self._slots.restore(state)
        else:
            self._loaded = state

    def forget(self) -> None:
        self._loaded = None
        if self._slots:
            self._slots.restore(torch.zeros_like(self._slots.state()))

    def views(self) -> dict[str, ScalingView]:
        if self._slots is None:
            return {}
        table = self._slots.table
        parts = {"scaling_fwd": self._slots.forward, "scaling_bwd": self._slots.backward}
        return {
            name: ScalingView(table.scales[part], table.histories[:, part])
            for name, part in parts.items()
        }

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_slots": None, "_loaded": self.state(), "last_fp8": None}

    def _new_slots(self, fp8: Fp8, device: torch.device) -> Slots:
        table = _state.open_tables.get((fp8, device))
        if table is None or table.used + _SLOTS * self._products > Table.COLUMNS:
            table = _state.open_tables[fp8, device] = Table(fp8, device)
        slots = Slots(table, self._products)
        if (state := self.state()) is not None:
            slots.restore(state)
        return slots


def update_after_backward(bindings: list[Binding]) -> None:
    due = bindings[0].slots.table.due
    due.update(binding.slots for binding in bindings)
    torch.autograd.Variable._execution_engine.queue_callback(functools.partial(_update_tables, due))


@torch.compiler.disable
def _update_tables(due: set[Slots]) -> None:
    users: dict[Table, set[Slots]] = {}
    while due:
        slots = due.pop()
        users.setdefault(slots.table, set()).add(slots)
    for table in sorted(users, key=lambda table: table.number):
        table.update(users[table])
