"""A native function's passes for arguments of one shape, on tensors that PyTorch owns.

python/native/recording.h is the other side, and gives the order of the buffers.
"""

import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from octile._native import DTYPES, Placeholder, device_of, require_device, require_empty
from octile.common.recipe import Float8CurrentScaling, Format
from octile.pytorch._autocast import RECIPES, Fp8
from octile.pytorch._buffer import Buffer

MOST_RECORDINGS = 4096
_OFFSET_BITS = 44  # as in octile::python::Address
_SCALE_BYTES = 256  # what a single number takes of a reserve

Form = tuple[Sequence[int], torch.dtype, torch.device]  # of a tensor


class Call(NamedTuple):
    """All that a call is but its tensors.

    The function sees the first of those as a matrix, [..., width] as [rows, width], and its first
    result has the same leading axes.
    """

    function: str
    # By name, how many tensors an input has, or for a list how many each of its entries has.
    inputs: tuple[tuple[str, int | tuple[int, ...]], ...]
    options: tuple[tuple[str, Any], ...]  # numbers, None, or tuples of integers
    fp8: str  # an Fp8's key, or nothing
    training: bool


class Recording:
    """`history` has a bit for each of the `slots` of delayed scaling: whether its scale is known.

    Whatever the history, it saves the same tensors, as tracers and checkpointing need.
    """

    def __init__(
        self, is_deterministic: bool, call: Call, forms: Sequence[Form], slots: int, history: int
    ) -> None:
        self._is_deterministic = is_deterministic
        self.call, self.forms, self.slots, self.history = call, forms, slots, history
        (x_shape, x_dtype, self._device), *others = forms
        # The meta device has no kernels, and the CPU's give results of the same shapes.
        self._native = device_of(
            torch.device("cpu") if self._device.type == "meta" else self._device
        )
        self._sink = self._native.sink.data_ptr()
        entries = [(name, n) for name, counts in call.inputs for n in _as_tuple(counts)]
        self._counts = [count for _, count in entries]
        self._names = [name for name, count in entries for _ in range(count)]
        for name, (_, _, device) in zip(self._names, forms, strict=True):
            require_device(name, device, self._device)
        self._inputs = [Buffer(x_shape, x_dtype, (math.prod(x_shape[:-1]), x_shape[-1]))]
        self._inputs += [Buffer(shape, dtype, shape or (1,)) for shape, dtype, _ in others]

        # The inputs, the sink, and each slot's scale and amax.
        given = len(forms) + 1 + 2 * slots
        self._tapes, self.reserve_bytes, used, count, *replies = self._native.record(
            call.function, given, self._arguments(), is_deterministic
        )
        self._replies = [reply and _Reply.of(reply) for reply in replies[:count]]
        self._gradient_replies = [reply and _Reply.of(reply) for reply in replies[count:]]
        self._results = _buffers(self._replies, self.result_forms(x_shape))
        self._gradients = _buffers(self._gradient_replies, self.gradient_forms(forms))
        self._has_padded_results = any(
            b and not b.is_dense for b in self._results + self._gradients
        )
        y = self._results[0]
        self._d_y = Buffer(y.shape, y.dtype, y.extents)
        positions = [*range(len(forms)), *range(given + 1, given + 1 + count)]
        self._is_saved = [position in used for position in positions]
        if history != (all_known := (1 << slots) - 1):
            self._save_as(self.with_history(all_known))
        elif call.training:
            self.reserve_bytes += slots * _SCALE_BYTES  # for a scale that is found, and kept

    def _save_as(self, other: "Recording") -> None:
        pairs = zip(self._is_saved, other._is_saved, strict=True)
        if self.reserve_bytes > other.reserve_bytes or any(ours > its for ours, its in pairs):
            raise RuntimeError(f"'{self.call.function}' saves more while its scales are unknown")
        self.reserve_bytes, self._is_saved = other.reserve_bytes, other._is_saved

    def with_history(self, history: int) -> "Recording":
        if history == self.history:
            return self
        return _recording_of(self._is_deterministic, self.call, self.forms, self.slots, history)

    def _arguments(self) -> dict[str, Any]:
        addresses = itertools.count(1 << _OFFSET_BITS, 1 << _OFFSET_BITS)
        inputs = iter(
            [Placeholder(next(addresses), i.dtype, i.extents, i.strides) for i in self._inputs]
        )
        arguments: dict[str, Any] = {}
        absent: list[Any] = [None]
        for name, counts in self.call.inputs:
            entries = [[next(inputs) for _ in range(n)] or absent for n in _as_tuple(counts)]
            flat = [tensor for entry in entries for tensor in entry]
            arguments[name] = flat if isinstance(counts, tuple) else flat[0]
        arguments["sink"] = Placeholder(next(addresses), torch.float32, (2,), (1,))
        arguments["slots"] = tuple(
            word
            for slot in range(self.slots)
            for word in (next(addresses), next(addresses), self.history >> slot & 1)
        )
        arguments["training"] = self.call.training
        arguments.update(self.call.options)
        return arguments | _recipe_options(self.call.fp8, arguments["fast_accumulation"])

    def result_forms(self, x_shape: Sequence[int]) -> list[Any]:
        """Each one's shape and type, or None. The sizes may be symbols, here and below."""
        y, *others = self._replies
        first = (*x_shape[:-1], y.extents[1]), y.dtype
        return [first, *[reply and (reply.extents, reply.dtype) for reply in others]]

    def gradient_forms(self, inputs: Sequence[Form]) -> list[Any]:
        starts = itertools.accumulate(self._counts, initial=0)
        return [
            reply and (inputs[start][0] if count == 1 else reply.extents, reply.dtype)
            for reply, start, count in zip(
                self._gradient_replies, starts, self._counts, strict=False
            )
        ]

    def to_save(self, tensors: Sequence[Any]) -> list[torch.Tensor | None]:
        """The inputs and results, with None for those that the backward pass does not read."""
        return [t if is_read else None for t, is_read in zip(tensors, self._is_saved, strict=True)]

    def by_input(self, gradients: Sequence[Any]) -> list[torch.Tensor | None]:
        """Shares out each gradient among the inputs that are its rows."""
        shares: list[torch.Tensor | None] = []
        for count, gradient in itertools.zip_longest(self._counts, gradients):
            if count == 1 or gradient is None:
                shares += [gradient] * count
            else:
                pieces = self.forms[len(shares) : len(shares) + count]
                shares += gradient.split_with_sizes([shape[0] for shape, _, _ in pieces])
        return shares

    def forward(
        self, inputs: Sequence[torch.Tensor], slots: Sequence[int]
    ) -> tuple[list[Any], torch.Tensor | None]:
        """The results and the reserve. `slots` are the addresses of the scales and amaxes."""
        held = list(map(Buffer.holding, self._inputs, inputs))
        addresses = [memory.data_ptr() for memory in held]
        if not all(addresses):
            self._require_memory(held)
        x = held[0]
        reserve = x.new_empty(self.reserve_bytes, dtype=torch.uint8) if self.reserve_bytes else None
        addresses += self._sink, *slots, 0 if reserve is None else reserve.data_ptr()
        return self._replay(False, addresses, self._results, x), reserve

    def backward(
        self,
        d_y: torch.Tensor,
        saved: Sequence[Any],
        reserve: torch.Tensor | None,
        slots: Sequence[int],
    ) -> list[Any]:
        buffers = zip(self._inputs + self._results, saved, self._is_saved, strict=True)
        held = [buffer.holding(tensor) if is_read else None for buffer, tensor, is_read in buffers]
        addresses = [-1 if memory is None else memory.data_ptr() for memory in held]
        if not all(addresses):
            self._require_memory(held)
        inputs = len(self._inputs)
        addresses[inputs:inputs] = self._sink, *slots, 0 if reserve is None else reserve.data_ptr()
        if not d_y.data_ptr():  # as for an asynchronous collective's result, which a copy awaits
            d_y = d_y.clone()
            if not d_y.data_ptr():
                require_empty("the gradient", d_y)
        d_y = self._d_y.holding(d_y)
        addresses.append(d_y.data_ptr())
        return self._replay(True, addresses, self._gradients, d_y)

    def _replay(
        self, is_backward: bool, addresses: list[int], buffers: list[Any], like: torch.Tensor
    ) -> list[Any]:
        results = []
        for buffer in buffers:
            memory = buffer and like.new_empty(buffer.size, dtype=buffer.dtype)
            results.append(memory)
            addresses.append(0 if memory is None else memory.data_ptr())
        self._native.replay(self._tapes, is_backward, addresses, self._is_deterministic)
        if self._has_padded_results:
            return [b and b.contents(memory) for b, memory in zip(buffers, results, strict=True)]
        return results

    def _require_memory(self, inputs: Sequence[Any]) -> None:
        for name, tensor in zip(self._names, inputs, strict=False):
            if tensor is not None and not tensor.data_ptr():
                require_empty(name, tensor)


class _Reply(NamedTuple):
    """A result as the function gave it."""

    dtype: torch.dtype
    extents: Sequence[int]
    strides: Sequence[int]

    @classmethod
    def of(cls, words: tuple[int, ...]) -> "_Reply":
        rank = len(words) // 2
        return cls(DTYPES[words[0]], words[1 : 1 + rank], words[1 + rank :])


def _buffers(replies: list[Any], forms: list[Any]) -> list[Any]:
    return [reply and Buffer(form[0], *reply) for reply, form in zip(replies, forms, strict=True)]


def _as_tuple(counts: int | tuple[int, ...]) -> tuple[int, ...]:
    return counts if isinstance(counts, tuple) else (counts,)


def _recipe_options(key: str, prefers_fast_accumulation: bool) -> dict[str, int]:
    """As octile::Recipe numbers them."""
    recipe = Fp8(key).recipe if key else None
    return {
        "fp8": recipe is not None,
        "scaling": RECIPES.index(type(recipe) if recipe else Float8CurrentScaling),
        "format": recipe is not None and recipe.fp8_format is Format.E4M3,
        "power_of_two_scales": not getattr(recipe, "use_f32_scales", False),
        "stochastic_rounding": not getattr(recipe, "disable_stochastic_rounding", False),
        "hadamard_transform": not getattr(recipe, "disable_rht", False),
        "square_weight_blocks": not getattr(recipe, "disable_2d_quantization", False),
        "fast_accumulation": bool(
            recipe and recipe._has_fast_accumulation(prefers_fast_accumulation)
        ),
    }


def recording_of(call: Call, forms: tuple[Form, ...], slots: int, history: int) -> Recording:
    return _recording_of(torch._C._get_deterministic_algorithms(), call, forms, slots, history)


_recording_of = functools.lru_cache(MOST_RECORDINGS)(Recording)
