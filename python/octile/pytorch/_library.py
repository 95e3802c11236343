"""The operators `octile::forward` and `octile::backward`, which stand for any recorded call."""

import ast
import functools
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from octile import __version__
from octile._native import DTYPES
from octile.pytorch._autocast import Fp8
from octile.pytorch._checkpoint import through_checkpoints
from octile.pytorch._definition import library
from octile.pytorch._derivatives import refuse_second_order
from octile.pytorch._passes import (
    Scaled,
    bind,
    history_tensor,
    leave_out_of_autograd,
    run_backward,
    run_forward,
)
from octile.pytorch._recording import Call, Form, Recording, recording_of
from octile.pytorch._scaling import SLOTS_PER_BINDING, Scaling

_SOME_SIZE = 128  # stands in for a size of which a tracer knows nothing

# `call` is the text of a Call, less the numbers that a tracer may hold as symbols. `states` name
# the products' scaling state (see Scaling.handle), which no other operator in a graph touches.
_CALL = "Tensor[] states, str call, SymInt[] integers, float[] reals"
# Inductor's CUDA graphs would not ask for the scales to be updated.
_TAGS = [torch.Tag.cudagraph_unsafe] if hasattr(torch.Tag, "cudagraph_unsafe") else []
# Gives the results and then, in training, the reserve and the history.
library.define(f"forward(Tensor[] inputs, {_CALL}) -> Tensor[]", tags=_TAGS)
# `forms` has each input's type, rank and shape, since most inputs are not saved.
library.define(
    "backward(Tensor d_y, Tensor?[] saved, Tensor reserve, Tensor history, SymInt[] forms, "
    f"{_CALL}) -> Tensor[]",
    tags=_TAGS,
)


def dispatch(
    call: Call, tensors: list[Tensor], fp8: Fp8 | None, products: Sequence[Scaled]
) -> Sequence[Tensor]:
    constants, integers, reals = {}, {}, {}
    for name, value in call.options:
        if isinstance(value, (bool, torch.SymBool)):
            constants[name] = True if value else False  # noqa: SIM210, to put a guard on a symbol
        elif isinstance(value, (int, torch.SymInt)):
            integers[name] = value
        elif isinstance(value, float):
            reals[name] = value
        else:
            constants[name] = value
    options = tuple(constants.items()), tuple(integers), tuple(reals)
    group = fp8.group.group_name if fp8 and fp8.group is not None else None
    # The version keeps a compiler from using code that it cached for another one's reserves.
    text = repr((call.function, call.inputs, options, call.training, call.fp8, group, __version__))
    needs_states = call.training or (fp8 and fp8.is_delayed)
    states = [state.handle(number) for state, number in products] if needs_states else []
    results: list[Tensor] = torch.ops.octile.forward(
        tensors, states, text, list(integers.values()), list(reals.values())
    )
    return results[:-2] if call.training else results


_parse = functools.cache(ast.literal_eval)


def _call_of(text: str, integers: Sequence[int], reals: Sequence[float]) -> Call:
    function, inputs, (constants, integer_names, real_names), training, fp8, *_ = _parse(text)
    numbers = zip(integer_names + real_names, [*integers, *reals], strict=True)
    return Call(function, inputs, (*constants, *numbers), fp8, training)


def _scaling_of(text: str, states: Sequence[Tensor]) -> tuple[Fp8 | None, list[Scaled]]:
    *_, key, group, _ = _parse(text)
    if group is not None:
        group = torch.distributed.distributed_c10d._resolve_process_group(group)
    fp8 = Fp8(key, group) if key else None
    products = [product for state in states if (product := Scaling.of_handle(state))]
    if fp8 and fp8.is_delayed and len(products) < len(states):
        raise RuntimeError(
            "this graph takes its delayed scales from the module that it was traced from, which "
            "no longer exists; trace it under another recipe to have it stand alone"
        )
    return fp8, products


def _form_of(tensor: Tensor) -> Form:
    return tensor.shape, tensor.dtype, tensor.device


def _words_of(forms: Sequence[Form]) -> list[int]:
    return [n for shape, dtype, _ in forms for n in (DTYPES.index(dtype), len(shape), *shape)]


def _forms_of(words: Sequence[int], device: torch.device) -> Iterator[Form]:
    while words:
        code, rank, *words = words
        yield tuple(words[:rank]), DTYPES[code], device
        words = words[rank:]


def _forward(inputs: list[Tensor], states: list[Tensor], text: str, *numbers: Any) -> list[Tensor]:
    call, x = _call_of(text, *numbers), inputs[0]
    fp8, products = _scaling_of(text, states)
    for scaling, _ in products:
        scaling.recipes.note(fp8)
    bindings = through_checkpoints(bind(fp8, products, x.device))
    recording, results, reserve = run_forward(call, inputs, bindings)
    if call.training:
        results += reserve, history_tensor(recording.history).clone()
    return [x.new_empty(0, dtype=torch.uint8) if r is None else r for r in results]


def _backward(
    d_y: Tensor,
    saved: list[Tensor | None],
    reserve: Tensor,
    history: Tensor,
    forms: list[int],
    states: list[Tensor],
    text: str,
    *numbers: Any,
) -> list[Tensor]:
    fp8, products = _scaling_of(text, states)
    bindings = bind(fp8, products, d_y.device)
    recording = recording_of(
        _call_of(text, *numbers),
        tuple(_forms_of(forms, d_y.device)),
        SLOTS_PER_BINDING * len(bindings),
        int(history),
    )
    gradients = run_backward(recording, d_y, saved, reserve, products, bindings)
    return [gradient for gradient in gradients if gradient is not None]


def _example(
    forms: Sequence[Form], states: list[Tensor], text: str, integers: list[int], reals: list[float]
) -> Recording:
    """The recording at the sizes that a tracer has seen, which puts no guard on them."""

    def hints(sizes: Sequence[Any]) -> tuple[int, ...]:
        seen = [size.node.hint if isinstance(size, torch.SymInt) else size for size in sizes]
        return tuple([_SOME_SIZE if size is None else size for size in seen])

    call = _call_of(text, hints(integers), reals)
    slots = SLOTS_PER_BINDING * len(states) if Fp8(call.fp8).is_delayed else 0
    seen = tuple([(hints(shape), dtype, device) for shape, dtype, device in forms])
    return recording_of(call, seen, slots, (1 << slots) - 1)


def _fake_forward(
    inputs: list[Tensor], states: list[Tensor], text: str, integers: list[int], reals: list[float]
) -> list[Tensor]:
    x = inputs[0]
    recording = _example([_form_of(tensor) for tensor in inputs], states, text, integers, reals)
    results = [
        x.new_empty(form[0], dtype=form[1]) if form else x.new_empty(0, dtype=torch.uint8)
        for form in recording.result_forms(x.shape)
    ]
    if not recording.call.training:
        return results
    size = recording.reserve_bytes
    sizes = [*integers, *[size for tensor in inputs for size in tensor.shape]]
    if size and any(isinstance(size, torch.SymInt) for size in sizes):
        size = _unknown_size(x)
    history = torch.empty(1, dtype=torch.int64, device="cpu")
    return [*results, x.new_empty(size, dtype=torch.uint8), history]


def _unknown_size(x: Any) -> Any:
    """As new_dynamic_size, which breaks the graph unless the user has allowed such sizes."""
    size = x.fake_mode.shape_env.create_unbacked_symint()
    torch.fx.experimental.symbolic_shapes._constrain_range_for_size(size, min=2)
    return size


def _fake_backward(
    d_y: Tensor, saved: Any, reserve: Tensor, history: Tensor, forms: list[int], *call: Any
) -> list[Tensor]:
    inputs = list(_forms_of(forms, d_y.device))
    gradients = _example(inputs, *call).gradient_forms(inputs)
    return [d_y.new_empty(form[0], dtype=form[1]) for form in gradients if form]


def _save(ctx: Any, inputs: tuple[Any, ...], output: list[Tensor]) -> None:
    tensors, states, *ctx.call = inputs
    ctx.forms, ctx.state_count = [_form_of(tensor) for tensor in tensors], len(states)
    ctx.recording = _example(ctx.forms, states, *ctx.call)
    leave_out_of_autograd(ctx, output[1:])
    if ctx.recording.call.training:
        *results, reserve, history = output
        saved = ctx.recording.to_save([*tensors, *results])
        ctx.save_for_backward(reserve, history, *states, *saved)


def _differentiate(ctx: Any, d_results: list[Tensor | None]) -> tuple[Any, ...]:
    refuse_second_order()
    recording, count = ctx.recording, ctx.state_count
    if not recording.call.training:
        raise RuntimeError("this graph was traced without gradients, and so has no backward pass")
    gradients = []
    if (d_y := d_results[0]) is not None:
        reserve, history, *rest = ctx.saved_tensors
        given = torch.ops.octile.backward(
            d_y, rest[count:], reserve, history, _words_of(ctx.forms), rest[:count], *ctx.call
        )
        unread = iter(given)
        gradients = [form and next(unread) for form in recording.gradient_forms(ctx.forms)]
    # To autograd an empty list is one of tensors.
    others: list[Any] = [[] if value == [] else None for value in ctx.call]
    return recording.by_input(gradients), [None] * count, *others


library.impl("forward", _forward, "CompositeExplicitAutograd")
library.impl("backward", _backward, "CompositeExplicitAutograd")
torch.library.register_fake("octile::forward", _fake_forward, lib=library)
torch.library.register_fake("octile::backward", _fake_backward, lib=library)
torch.library.register_autograd("octile::forward", _differentiate, setup_context=_save, lib=library)
