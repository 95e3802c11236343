"""Runs one of the C++ layers under autograd: one native call forward, and one backward."""

import ctypes
import weakref
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch.autograd.function import once_differentiable

from octile.common.recipe import DelayedScaling, Float8BlockScaling, Format
from octile.pytorch._autocast import Fp8, Numerics
from octile.pytorch._checkpoint import through_checkpoints
from octile.pytorch._native import Object, aligned, device_of, rows_of
from octile.pytorch._scaling import Binding, Scaling, update_after_backward

# One of a layer's matrices or vectors, as the parameters that are its consecutive rows.
Pieces = Sequence[torch.Tensor]


class Norm(NamedTuple):
    gain: torch.Tensor
    bias: torch.Tensor | None  # RMSNorm has none
    epsilon: float


class Product(NamedTuple):
    weight: Pieces
    bias: Pieces  # empty if there is none
    scaling: Scaling
    number: int = 0  # among the products that share `scaling`


@dataclass(slots=True)
class _Call:
    function: str
    options: dict[str, Any]
    numerics: Numerics
    matrices: list[Pieces]
    vectors: list[Pieces]
    bindings: list[Binding]
    cache: dict[Hashable, Object] | None
    cache_key: Hashable


def run_layer(
    function: str,
    x: torch.Tensor,
    parts: Sequence[Norm | Product],
    numerics: Numerics,
    cache: dict[Hashable, Object] | None = None,
    **options: Any,
) -> torch.Tensor:
    """`parts` come in the order in which the C++ layer makes its own."""
    first = parts[0]
    width = first.gain.shape[0] if isinstance(first, Norm) else first.weight[0].shape[1]
    if x.dim() == 0 or x.shape[-1] != width:
        raise ValueError(f"expected an input of [..., {width}], not of {list(x.shape)}")

    fp8 = numerics.fp8
    options.update(_recipe_options(fp8), rms=False, epsilon=0.0, biases=False)
    call = _Call(function, options, numerics, [], [], [], cache, None)
    for part in parts:
        if isinstance(part, Norm):
            options.update(rms=part.bias is None, epsilon=float(part.epsilon))
            call.vectors += [[part.gain]] if part.bias is None else [[part.gain], [part.bias]]
            continue
        call.matrices.append(part.weight)
        if part.bias:
            options["biases"] = True
            call.vectors.append(part.bias)
        if fp8 and isinstance(fp8.recipe, DelayedScaling):
            binding = part.scaling.bind(fp8, x.device, part.number)
            call.bindings.append(through_checkpoints(binding))

    x = x.to(numerics.working)
    parameters = [piece for pieces in call.matrices + call.vectors for piece in pieces]
    is_training = torch.is_grad_enabled() and any(t.requires_grad for t in (x, *parameters))
    call.cache_key = function, getattr(first, "number", 0), numerics, is_training
    if is_training:
        return _Layer.apply(call, x, *parameters).to(numerics.result)
    return _forward(call, x, is_training=False)[0].to(numerics.result)


def _recipe_options(fp8: Fp8 | None) -> dict[str, int]:
    """As octile::Recipe numbers them."""
    recipe = fp8.recipe if fp8 else None
    has_blocks = isinstance(recipe, Float8BlockScaling)
    return {
        "fp8": recipe is not None,
        "scaling": 0 if isinstance(recipe, DelayedScaling) else 2 if has_blocks else 1,
        "format": recipe is not None and recipe.fp8_format is Format.E4M3,
        "power_of_two_scales": not getattr(recipe, "use_f32_scales", False),
    }


class _Saved:
    """What a backward pass needs, as autograd can save it.

    The activations belong to a native object, which lives as long as the memory of a small ticket.
    So autograd frees them, and checkpointing drops and replaces them, as it would any tensor.
    """

    class _TicketMemory(ctypes.c_int64):
        saved: "_Saved"

    def __init__(self, forward: Object, call: _Call, vectors: torch.Tensor) -> None:
        self.forward, self.bindings, self.vectors = forward, call.bindings, vectors
        # The native object reads these where they are, if it made no copies of its own.
        self.x: torch.Tensor | None = None
        self.matrices: list[torch.Tensor | None] = []

    def ticket(self) -> torch.Tensor:
        memory = self._TicketMemory()
        memory.saved = _saved_by_ticket[ctypes.addressof(memory)] = self
        return torch.frombuffer(memory, dtype=torch.int64)

    @staticmethod
    def redeem(ticket: torch.Tensor) -> "_Saved":
        saved = _saved_by_ticket.get(ticket.data_ptr())
        if saved is None:
            raise NotImplementedError("Octile lacks saved-tensor hooks that move activations")
        return saved


_saved_by_ticket: weakref.WeakValueDictionary[int, _Saved] = weakref.WeakValueDictionary()


def _joined(pieces: Pieces, numerics: Numerics) -> torch.Tensor:
    matrix = pieces[0] if len(pieces) == 1 else torch.cat(pieces)
    return aligned(matrix.float() if numerics.working == torch.float32 else matrix)


def _pack(vectors: list[Pieces], device: torch.device) -> torch.Tensor | None:
    """All in one float32 tensor, each starting on a 16-byte boundary."""
    flat: list[torch.Tensor] = []
    for pieces in vectors:
        flat += pieces
        if padding := -sum(piece.shape[0] for piece in pieces) % 4:
            flat.append(torch.zeros(padding, dtype=pieces[0].dtype, device=device))
    return torch.cat(flat).float() if flat else None


def _forward(call: _Call, x: torch.Tensor, is_training: bool) -> tuple[torch.Tensor, _Saved]:
    device, numerics = device_of(x.device), call.numerics
    rows = rows_of(x)
    matrices = [_joined(pieces, numerics) for pieces in call.matrices]
    vectors = _pack(call.vectors, x.device)
    copies = None if call.cache is None else call.cache.get(call.cache_key)
    y, forward, new_copies = device.call(
        call.function,
        x=rows,
        training=is_training,
        matrices=matrices,
        frozen=tuple(not any(piece.requires_grad for piece in pieces) for pieces in call.matrices),
        vectors=vectors,
        slots=tuple(word for binding in call.bindings for word in binding.words),
        sink=device.sink,
        copies=copies,
        wants_copies=call.cache is not None and copies is None,
        **call.options,
    )
    if call.cache is not None and new_copies:
        call.cache[call.cache_key] = new_copies

    saved = _Saved(forward, call, vectors)
    starts_with_product = call.function in ("linear", "grouped_linear")
    if not (numerics.fp8 and starts_with_product) or call.options["save_original_input"]:
        saved.x = rows
    saved.matrices = [
        matrix if not numerics.fp8 and matrix.dtype == numerics.working else None
        for matrix in matrices
    ]
    # A view could not be changed in place afterwards.
    return y.resize_(*x.shape[:-1], y.shape[1]), saved


class _Layout(NamedTuple):
    """Of one matrix or vector: how its gradient is shared out."""

    sizes: list[int]
    dtype: torch.dtype


def _layouts(wholes: list[Pieces]) -> list[_Layout]:
    return [_Layout([piece.shape[0] for piece in pieces], pieces[0].dtype) for pieces in wholes]


def _unpack(packed: torch.Tensor, layouts: list[_Layout]) -> list[torch.Tensor]:
    if all(layout.dtype == layouts[0].dtype for layout in layouts):
        packed = packed.to(layouts[0].dtype)  # in one kernel, where autograd would take many
    sizes: list[int] = []
    wanted: list[int] = []
    for layout in layouts:
        wanted += range(len(sizes), len(sizes) + len(layout.sizes))
        sizes += layout.sizes
        if padding := -sum(layout.sizes) % 4:
            sizes.append(padding)
    pieces = packed.split_with_sizes(sizes)
    return [pieces[index] for index in wanted]


class _Layer(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, call: _Call, x: torch.Tensor, *parameters: torch.Tensor) -> torch.Tensor:
        y, saved = _forward(call, x, is_training=True)
        # Autograd refuses a backward pass if one of these has been written to.
        ctx.save_for_backward(saved.ticket(), saved.x, *saved.matrices)
        ctx.shape = x.shape
        ctx.matrices, ctx.vectors = _layouts(call.matrices), _layouts(call.vectors)
        return y

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_y: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        saved = _Saved.redeem(ctx.saved_tensors[0])
        d_vectors = torch.zeros_like(saved.vectors) if ctx.vectors else None
        d_x, *d_matrices = device_of(d_y.device).call(
            "backward",
            forward=saved.forward,
            d_y=rows_of(d_y),
            matrices=saved.matrices,
            d_vectors=d_vectors,
        )
        if saved.bindings:
            update_after_backward(saved.bindings)

        gradients = [None, d_x.view(ctx.shape)]
        for d_matrix, (sizes, dtype) in zip(d_matrices, ctx.matrices, strict=True):
            if d_matrix is None:
                gradients += [None] * len(sizes)
            elif len(sizes) == 1:
                gradients.append(d_matrix.to(dtype))
            else:
                gradients += d_matrix.to(dtype).split_with_sizes(sizes)
        if d_vectors is not None:
            gradients += _unpack(d_vectors, ctx.vectors)
        return tuple(gradients)
