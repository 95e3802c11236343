"""Runs one of the C++ layers under autograd: one native call forward, and one backward."""

import ctypes
import functools
import weakref
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch

from octile.common.recipe import DelayedScaling, Float8BlockScaling, Format
from octile.pytorch._autocast import Fp8, Numerics
from octile.pytorch._checkpoint import through_checkpoints
from octile.pytorch._derivatives import first_order_only
from octile.pytorch._native import Object, aligned, device_of, in_dtype, rows_of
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
    layout: "_Layout | None" = None
    vector_dtype: torch.dtype = torch.float32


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

    x = in_dtype(x, numerics.working)
    parameters = [piece for pieces in call.matrices + call.vectors for piece in pieces]
    is_training = torch.is_grad_enabled() and any(t.requires_grad for t in (x, *parameters))
    call.cache_key = function, getattr(first, "number", 0), numerics, is_training
    if is_training:
        return in_dtype(_Layer.apply(call, x, *parameters), numerics.result)
    return in_dtype(_forward(call, x, is_training=False)[0], numerics.result)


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


class _Layout(NamedTuple):
    """Where the pieces of some vectors lie in one, each vector on a 16-byte boundary."""

    sizes: list[int]  # of the pieces, and of the gaps between them
    gaps: list[int]  # which of those are gaps


@functools.cache
def _layout_of(vectors: tuple[tuple[int, ...], ...]) -> _Layout:
    layout = _Layout([], [])
    for sizes in vectors:
        layout.sizes.extend(sizes)
        if padding := -sum(sizes) % 4:
            layout.gaps.append(len(layout.sizes))
            layout.sizes.append(padding)
    return layout


def _pack(vectors: list[Pieces]) -> tuple[torch.Tensor, _Layout]:
    layout = _layout_of(tuple([tuple([piece.numel() for piece in pieces]) for pieces in vectors]))
    flat = [piece for pieces in vectors for piece in pieces]
    for gap in layout.gaps:
        flat.insert(gap, flat[0].new_zeros(layout.sizes[gap]))
    return torch.cat(flat), layout


def _unpack(packed: torch.Tensor, layout: _Layout) -> list[torch.Tensor]:
    pieces = list(packed.split_with_sizes(layout.sizes))
    for gap in reversed(layout.gaps):
        del pieces[gap]
    return pieces


def _forward(call: _Call, x: torch.Tensor, is_training: bool) -> tuple[torch.Tensor, _Saved]:
    device, numerics = device_of(x.device), call.numerics
    rows = rows_of(x)
    matrices = [_joined(pieces, numerics) for pieces in call.matrices]
    vectors = None
    if call.vectors:
        packed, call.layout = _pack(call.vectors)
        vectors, call.vector_dtype = in_dtype(packed, torch.float32), packed.dtype
    copies = None if call.cache is None else call.cache.get(call.cache_key)
    y, forward, new_copies = device.call(
        call.function,
        x=rows,
        training=is_training,
        matrices=matrices,
        frozen=tuple([not any([piece.requires_grad for piece in m]) for m in call.matrices]),
        vectors=vectors,
        slots=sum([binding.words for binding in call.bindings], ()),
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


class _Layer(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, call: _Call, x: torch.Tensor, *parameters: torch.Tensor) -> torch.Tensor:
        y, saved = _forward(call, x, is_training=True)
        # Autograd refuses a backward pass if one of these has been written to.
        ctx.save_for_backward(saved.ticket(), saved.x, *saved.matrices)
        matrices = [([piece.shape[0] for piece in m], m[0].dtype) for m in call.matrices]
        ctx.forms = x.shape, matrices, call.layout, call.vector_dtype
        return y

    @staticmethod
    @first_order_only
    def backward(ctx: Any, d_y: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        saved = _Saved.redeem(ctx.saved_tensors[0])
        d_x, d_vectors, *d_matrices = device_of(d_y.device).call(
            "backward",
            forward=saved.forward,
            d_y=rows_of(d_y),
            matrices=saved.matrices,
        )
        if saved.bindings:
            update_after_backward(saved.bindings)

        shape, matrices, layout, vector_dtype = ctx.forms
        gradients = [None, d_x.view(shape)]
        for d_matrix, (sizes, dtype) in zip(d_matrices, matrices, strict=True):
            if d_matrix is None:
                gradients += [None] * len(sizes)
            elif len(sizes) == 1:
                gradients.append(in_dtype(d_matrix, dtype))
            else:
                gradients += in_dtype(d_matrix, dtype).split_with_sizes(sizes)
        if d_vectors is not None:
            gradients += _unpack(in_dtype(d_vectors, vector_dtype), layout)
        return tuple(gradients)
