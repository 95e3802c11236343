"""Attention with a mask and a score function in Python, under FlexAttention's names."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from octile._jit.kernel import default_device
from octile._jit.spliced import Mask, ScoreFunction, Spliced
from octile._native import device_of
from octile.pytorch._attention import HEAD_MULTIPLE, LARGEST_HEAD
from octile.pytorch._attention_operator import run_backward, run_forward
from octile.pytorch._derivatives import refuse_second_order
from octile.pytorch._masks import Band

_BLOCK, _LIST_HEADER = 128, 2  # as in ops::AttentionBlockLists
_NO_BAND = Band(causal=False, window=0, window_ahead=0, bottom_right=False)


class BlockMask:
    """A mask, with the blocks of 128 queries by 128 keys in which it lets anything through."""

    def __init__(
        self, mask: Spliced, batch: int, heads: int, lengths: tuple[int, int], device: torch.device
    ) -> None:
        self.shape = batch, heads, *lengths
        self._mask, self._versions = mask, _versions(mask)
        down, across = (-(-length // _BLOCK) for length in lengths)
        shapes = {"key_blocks": (down, across), "query_blocks": (across, down)}
        with torch.inference_mode(False):  # a later pass may save them for its gradients
            self._lists = {
                name: torch.empty(
                    batch, rows, _LIST_HEADER + others, dtype=torch.int32, device=device
                )
                for name, (rows, others) in shapes.items()
            }
        device_of(self._lists["key_blocks"].device).call(
            "attention_block_lists",
            mask=mask.native.address,
            heads=heads,
            queries=lengths[0],
            keys=lengths[1],
            **self._lists,
            **_captured_by(mask),
        )

    def sparsity(self) -> float:
        """The percentage of blocks that attention skips."""
        lists = self._lists["key_blocks"]
        return 100 * (1 - int(lists[..., 0].sum()) / int(lists[..., _LIST_HEADER:].numel()))

    def _tensors_for(self, shape: tuple[int, ...]) -> dict[str, Tensor]:
        serves_any = "b" not in self._mask.reads, "h" not in self._mask.reads, False, False
        sizes = zip(self.shape, shape, serves_any, strict=True)
        if not all(made == given or is_free for made, given, is_free in sizes):
            raise ValueError(f"the block mask is for {list(self.shape)}, not for {list(shape)}")
        if _versions(self._mask) != self._versions:
            raise ValueError(
                "a tensor that mask_mod reads has changed; call create_block_mask again"
            )
        return self._lists | _captured_by(self._mask)


def _versions(function: Spliced) -> list[int]:
    return [x._version for x in function.tensors.values() if not x.is_inference()]


def _captured_by(function: Spliced) -> dict[str, Tensor]:
    """As kernels take them, with a contiguous last axis."""
    tensors = {name: torch.atleast_1d(x.detach()) for name, x in function.tensors.items()}
    return {name: x if x.stride(-1) == 1 else x.contiguous() for name, x in tensors.items()}


@torch.compiler.disable
def create_block_mask(
    mask_mod: Any,
    B: int | None,
    H: int | None,
    Q_LEN: int,
    KV_LEN: int,
    device: torch.device | str | None = None,
) -> BlockMask:
    """Asks `mask_mod(b, h, q_idx, kv_idx)` about every pair, once for any number of layers.

    `B` and `H` may be None if it does not read `b` and `h`.
    """
    mask = Mask.of(mask_mod)
    batch, heads = (size if name in mask.reads else 1 for name, size in (("b", B), ("h", H)))
    if batch is None or heads is None:
        name = "b" if batch is None else "h"
        raise ValueError(f"{mask_mod.__name__} reads `{name}`, so {name.upper()} cannot be None")
    if min(batch, heads, Q_LEN, KV_LEN) < 1:
        raise ValueError(f"a block mask's sizes are positive, unlike {[B, H, Q_LEN, KV_LEN]}")
    place = default_device() if device is None else torch.device(device)
    return BlockMask(mask, batch, heads, (Q_LEN, KV_LEN), place)


@torch.compiler.disable
def flex_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    score_mod: Any = None,
    block_mask: BlockMask | None = None,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    """Attention on [batch, heads, length, head size], with gradients for those three tensors.

    `score_mod(score, b, h, q_idx, kv_idx)` changes each scaled score, ahead of the mask.
    """
    if torch.is_autocast_enabled(query.device.type):
        dtype = torch.get_autocast_dtype(query.device.type)
        query, key, value = (x.to(dtype) for x in (query, key, value))
    _check_heads(query, key, value, enable_gqa)
    if scale is not None and not scale > 0:
        raise ValueError(f"scale must be positive, not {scale}")
    functions: dict[str, Spliced] = {}
    tensors: dict[str, Tensor] = {}
    if block_mask is not None:
        if not isinstance(block_mask, BlockMask):
            raise TypeError("block_mask must come from Octile's create_block_mask")
        functions["mask"] = block_mask._mask
        tensors |= block_mask._tensors_for((*query.shape[:3], key.shape[2]))
    if score_mod is not None:
        score = functions["score"] = ScoreFunction.of(score_mod)
        tensors |= _captured_by(score)
        for name, x in score.tensors.items():
            if x.requires_grad and torch.is_grad_enabled():
                raise NotImplementedError(
                    f"Octile lacks the gradient of a tensor that score_mod reads, such as "
                    f"'{name.rpartition('.')[2]}'; detach it"
                )

    size = query.shape[-1]
    if padding := -size % HEAD_MULTIPLE:
        query, key, value = (F.pad(x, (0, padding)) for x in (query, key, value))
    options = None, None, None, "bhsd", False, *_NO_BAND, float(scale or size**-0.5), 0.0
    y: Tensor = _FlexAttention.apply(query, key, value, options, functions, tensors)
    return y[..., :size] if padding else y


def _check_heads(q: Tensor, k: Tensor, v: Tensor, enable_gqa: bool) -> None:
    shapes = f"{list(q.shape)}, {list(k.shape)} and {list(v.shape)}"
    if q.dim() != 4 or k.dim() != 4 or k.shape != v.shape or q.shape[::3] != k.shape[::3]:
        raise ValueError(
            f"expected [batch, heads, length, head size] of one batch and head size, not {shapes}"
        )
    if q.shape[1] != k.shape[1] and not (
        enable_gqa and k.shape[1] and q.shape[1] % k.shape[1] == 0
    ):
        raise ValueError(f"{shapes} need as many heads, or with enable_gqa equal groups of them")
    if not 1 <= q.shape[3] <= LARGEST_HEAD:
        raise NotImplementedError(
            f"Octile lacks heads of {q.shape[3]}: it has up to {LARGEST_HEAD}"
        )
    if not q.dtype == k.dtype == v.dtype:
        raise TypeError(f"expected one type, not {q.dtype}, {k.dtype} and {v.dtype}")


def _addresses(functions: dict[str, Spliced]) -> dict[str, int]:
    return {name: function.native.address for name, function in functions.items()}


class _FlexAttention(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        q: Tensor,
        k: Tensor,
        v: Tensor,
        options: tuple[Any, ...],
        functions: dict[str, Spliced],
        tensors: dict[str, Tensor],
    ) -> Tensor:
        o, lse = run_forward(q, k, v, *options, **_addresses(functions), **tensors)
        ctx.state = options, functions, list(tensors)
        ctx.save_for_backward(q, k, v, o, lse, *tensors.values())
        return o

    @staticmethod
    def backward(ctx: Any, d_o: Tensor) -> tuple[Tensor | None, ...]:
        refuse_second_order()
        options, functions, names = ctx.state
        q, k, v, o, lse, *tensors = ctx.saved_tensors
        named = _addresses(functions) | dict(zip(names, tensors, strict=True))
        return *run_backward(d_o, q, k, v, o, lse, *options, **named), None, None, None
