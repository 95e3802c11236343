"""The state of delayed scaling.

Many modules' slots are columns of one table, so that one all-reduce and one kernel update them all.
That happens when a backward pass ends, and leaves alone the slots that saw no tensor. Each thread
opens its own tables, so that it never moves a scale that another's kernel is reading.
"""

import itertools
import secrets
import threading
import weakref
from typing import Any, NamedTuple

import torch
import torch.distributed as dist

from octile._native import device_of, outside_tracers
from octile.common.recipe import DelayedScaling
from octile.pytorch._autocast import Fp8
from octile.pytorch._recipe_log import RecipeLog

# Transformer Engine's layout: for each product the input, the weight and the output, and after
# all of those, for each product the gradients of the output and of the input.
_FORWARD_SLOTS, _BACKWARD_SLOTS = 3, 2
_SLOTS = _FORWARD_SLOTS + _BACKWARD_SLOTS
SLOTS_PER_BINDING = 3
_STORED_ROWS = 2 + DelayedScaling.amax_history_len


class Due:
    """The slots that are to be updated when the outermost backward pass ends.

    A reentrant checkpoint's pass ends sooner, and the next may recompute the same module.
    """

    def __init__(self) -> None:
        self.slots: set[Slots] = set()
        # Autograd alone holds the callback, and drops it if the pass fails.
        self._queued: weakref.ref[Any] | None = None

    def schedule(self) -> None:
        """In a backward pass. A recomputation calls this before any pass within that one can."""
        if self._queued is None or self._queued() is None:
            callback = self.update
            self._queued = weakref.ref(callback)
            torch.autograd.Variable._execution_engine.queue_callback(callback)

    @torch.compiler.disable
    def update(self) -> None:
        self._queued = None
        users: dict[Table, set[Slots]] = {}
        while self.slots:
            slots = self.slots.pop()
            users.setdefault(slots.table, set()).add(slots)
        for table in sorted(users, key=lambda table: table.number):
            table.update(users[table])


class _State(threading.local):
    def __init__(self) -> None:
        # Ranks agree on the columns as long as their modules first run in the same order.
        self.open_tables: dict[tuple[Fp8, torch.device], Table] = {}
        self.due = Due()


_state = _State()


def close_tables() -> None:
    """Modules that first run after this get new tables."""
    _state.open_tables.clear()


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
        self._update_scales = device_of(device).prepare(
            "scale_update",
            most_recent=self.recipe.amax_compute_algo == "most_recent",
            histories=self.histories,
            scales=self.scales,
            limits=self.limits,
            lacks_history=self.lacks_history,
            skip=self._skip,
        )

    def update(self, users: set["Slots"]) -> None:
        if self.recipe.reduce_amax and dist.is_available() and dist.is_initialized():
            dist.all_reduce(self.histories[0], dist.ReduceOp.MAX, self.group)
        self._update_scales()
        unsteady = [slots for slots in users if not slots.is_steady]
        # A graph that is captured too early keeps scaling from the current amax: slow, but right.
        if unsteady and not (self.scales.is_cuda and torch.cuda.is_current_stream_capturing()):
            lacks_history = self.lacks_history.tolist()
            for slots in unsteady:
                slots.learn(lacks_history[slots.columns])


class Binding(NamedTuple):
    """The slots of one product: its input's, its gradient's and its weight's."""

    addresses: tuple[int, ...]  # of each one's scale and amax
    history: int  # a bit for each that has one
    slots: "Slots"
    static_scales: torch.Tensor | None = None  # keeps alive what `addresses` point to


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
        self._bound: list[tuple[tuple[int, ...], int]] = []
        for product in range(self._products):
            first = _FORWARD_SLOTS * product
            gradient = _FORWARD_SLOTS * self._products + _BACKWARD_SLOTS * product
            addresses: list[int] = []
            history = 0
            for bit, slot in enumerate((first, gradient, first + 1)):
                offset = 4 * (self.columns.start + slot)
                addresses += scales + offset, amaxes + offset
                history |= (not lacks_history[slot]) << bit
            self._bound.append((tuple(addresses), history))
        self.is_steady = all(history == 0b111 for _, history in self._bound)

    def bind(self, product: int) -> Binding:
        return Binding(*self._bound[product], self)

    def record(self, product: int, amaxes: torch.Tensor) -> None:
        """Of a product's input and weight, as its casts would."""
        first = self.forward.start + _FORWARD_SLOTS * product
        self.table.histories[0, first : first + 2].clamp_(min=amaxes)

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
        is_unknown = (limits == 0) | ~scales.isfinite()  # a cast to float16 overflows most scales
        table.scales[columns] = torch.where(is_unknown, 1, rescaled.nan_to_num())
        table.lacks_history[columns] = is_unknown
        histories = table.histories[:, columns].zero_()
        kept = min(len(earlier), len(histories) - 1)
        histories[0] = latest
        histories[len(histories) - kept :] = earlier[len(earlier) - kept :]
        self.learn(table.lacks_history[columns].tolist())

    def forget(self) -> None:
        table, columns = self.table, self.columns
        table.scales[columns].fill_(1)
        table.lacks_history[columns].fill_(1)
        table.histories[:, columns].zero_()
        self.learn([1] * _SLOTS * self._products)


def static_for_recomputation(binding: Binding) -> Binding:
    """Casts the input and the weight as `binding` does now, and records neither's amax."""
    table = binding.slots.table
    scales = table.scales.clone()
    shift, sink = (
        scales.data_ptr() - table.scales.data_ptr(),
        device_of(table.device).sink.data_ptr(),
    )
    addresses = list(binding.addresses)
    for first in (0, 4):
        addresses[first : first + 2] = addresses[first] + shift, sink
    return binding._replace(addresses=tuple(addresses), static_scales=scales)


class ScalingView(NamedTuple):
    scale: torch.Tensor  # [slots]
    amax_history: torch.Tensor  # [length, slots]


# At random, so that a graph from another process finds no module of this one.
_product_numbers = itertools.count(secrets.randbits(62))
_by_product_number: weakref.WeakValueDictionary[int, "Scaling"] = weakref.WeakValueDictionary()


class Scaling:
    """A module's state, which follows it to another recipe or device, and into a copy."""

    # Whether the module has since trained without delayed scaling, unseen by its history.
    _is_stale = False
    _last_delayed_pass = -1

    def __init__(self, products: int) -> None:
        self.recipes = RecipeLog()
        self._products = products
        self._slots: Slots | None = None
        self._loaded: torch.Tensor | None = None  # until there are slots for it
        self._numbers = [next(_product_numbers) for _ in range(products)]
        _by_product_number.update(dict.fromkeys(self._numbers, self))
        with outside_tracers():
            self._handles = [torch.tensor([n], device="cpu") for n in self._numbers]

    @property
    def has_products(self) -> bool:
        return self._products > 0

    def handle(self, product: int) -> torch.Tensor:
        """Names a product's state to an operator. A number would be a constant of the graph, which
        layers that are alike could then not share."""
        if torch.compiler.is_dynamo_compiling():
            return self._handles[product]
        return torch.tensor([self._numbers[product]], device="cpu")  # in the tracer's own mode

    @staticmethod
    def of_handle(handle: torch.Tensor) -> tuple["Scaling", int] | None:
        number = int(handle)
        scaling = _by_product_number.get(number)
        return (scaling, scaling._numbers.index(number)) if scaling else None

    def bind(self, fp8: Fp8, device: torch.device, product: int) -> Binding:
        if self._is_stale and torch._C._current_graph_task_id() == -1:  # or else it recomputes
            self.forget()
        if self._slots is None or self._slots.table.key != (fp8, device):
            with torch.inference_mode(False):
                self._slots = self._new_slots(fp8, device)
            self._loaded = None
        return self._slots.bind(product)

    @property
    def is_steady(self) -> bool:
        """Whether every cast takes its scale from a history."""
        return self._slots is not None and self._slots.is_steady and not self._is_stale

    def note_backward(self, is_delayed: bool) -> None:
        """One backward pass may go through the module several times, under different recipes."""
        this_pass = torch._C._current_graph_task_id()
        if is_delayed:
            self._last_delayed_pass = this_pass
        self._is_stale = self._last_delayed_pass != this_pass

    def state(self) -> torch.Tensor | None:
        if self._is_stale:
            return None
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
        state, self._is_stale = state.detach().to(torch.float32, copy=True), False
        if self._slots:
            self._slots.restore(state)
        else:
            self._loaded = state

    def forget(self) -> None:
        self._loaded, self._is_stale = None, False
        if self._slots:
            self._slots.forget()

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
        return {"_products": self._products, "_slots": None, "_loaded": self.state()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        Scaling.__init__(self, state["_products"])
        self._loaded = state["_loaded"]

    def _new_slots(self, fp8: Fp8, device: torch.device) -> Slots:
        table = _state.open_tables.get((fp8, device))
        if table is None or table.used + _SLOTS * self._products > Table.COLUMNS:
            table = _state.open_tables[fp8, device] = Table(fp8, device)
        slots = Slots(table, self._products)
        if (state := self.state()) is not None:
            slots.restore(state)
        return slots
