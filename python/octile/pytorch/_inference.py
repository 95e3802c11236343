"""The KV cache of attention modules that generate text."""

from collections import OrderedDict
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Any

import torch

from octile.common._options import require_choice, require_defaults
from octile.pytorch._sequences import FORMATS


@dataclass
class _CacheManager:
    """By layer, the keys and the values: [max_batch_size, max_sequence_length, heads, size]."""

    cache: dict[Hashable, tuple[torch.Tensor, torch.Tensor]] = field(default_factory=dict)


class Step:
    """Where the new tokens of one forward pass lie, in its batch and in the cache."""

    def __init__(self, earlier: list[int], new: list[int], rows: int, device: torch.device) -> None:
        self.earlier, self.new = earlier, new
        idle = [0] * (rows - len(new))
        totals = [before + count for before, count in zip(earlier, new, strict=True)]
        self.longest = max(totals)

        def on_device(values: list[int]) -> torch.Tensor:
            return torch.tensor(values, dtype=torch.int32, device=device)

        self.start_positions = on_device(earlier + idle)
        self.cu_seqlens_q = on_device([0, *accumulate(new + idle)])
        self.cu_seqlens_kv = on_device([0, *accumulate(totals + idle)])
        # For each new token: its sequence, and its place among that one's new tokens.
        self.rows = on_device([row for row, count in enumerate(new) for _ in range(count)])
        self.offsets = on_device([offset for count in new for offset in range(count)])

    def batched(self, x: torch.Tensor, layout: str) -> torch.Tensor:
        """`x` as "bshd", padded on the right."""
        if layout == "thd":
            if len(x) < len(self.rows):
                raise ValueError(f"pre_step announced {len(self.rows)} tokens, not {len(x)}")
            padded = x.new_zeros(len(self.new), max(self.new), *x.shape[1:])
            return padded.index_put_((self.rows, self.offsets), x[: len(self.rows)])
        x = x.transpose(0, layout.index("b"))
        if not len(self.new) <= len(x) <= len(self.start_positions) or x.shape[1] < max(self.new):
            raise ValueError(
                f"pre_step announced sequences of {self.new} tokens, "
                f"but the batch is {len(x)} of {x.shape[1]}"
            )
        return x

    def unbatched(self, y: torch.Tensor, layout: str, tokens: int) -> torch.Tensor:
        """The reverse. A packed tensor has `tokens` rows."""
        if layout != "thd":
            return y.transpose(0, layout.index("b")).contiguous()
        packed = y.new_zeros(tokens, *y.shape[2:])
        packed[: len(self.rows)] = y[self.rows, self.offsets]
        return packed


class InferenceParams:
    """Keeps each layer's keys and values between forward passes. Call `pre_step` before each."""

    def __init__(
        self,
        max_batch_size: int,
        max_sequence_length: int,
        num_heads_kv: int,
        head_dim_k: int,
        dtype: torch.dtype,
        head_dim_v: int | None = None,
        # Transformer Engine reserves pages for a full cache, so paging saves nothing there either.
        is_paged: bool = False,
        total_num_pages: int | None = None,
        page_size: int | None = None,
        max_ctx_len: int | None = None,
        qkv_format: str = "bshd",
        **lacking: Any,
    ) -> None:
        require_defaults("InferenceParams", lacking)
        require_choice("qkv_format", qkv_format, FORMATS)
        if head_dim_v not in (None, head_dim_k):
            raise NotImplementedError("Octile lacks a head_dim_v that differs from head_dim_k")
        if dtype not in (torch.float32, torch.bfloat16, torch.float16):
            raise NotImplementedError(f"Octile lacks a KV cache of dtype={dtype}")
        self.max_batch_size, self.max_sequence_length = max_batch_size, max_sequence_length
        self.num_heads_kv, self.head_dim_k, self.dtype = num_heads_kv, head_dim_k, dtype
        self.cache_manager = _CacheManager()
        self._device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
        self.reset()

    def reset(self) -> None:
        """Forgets every sequence, and keeps the memory."""
        self.sequences: OrderedDict[Hashable, int] = OrderedDict()  # their lengths, row by row
        self._step: Step | None = None

    def allocate_memory(self, layer_number: Hashable) -> None:
        """A layer does this itself when it first runs."""
        shape = self.max_batch_size, self.max_sequence_length, self.num_heads_kv, self.head_dim_k
        with torch.inference_mode(False):
            keys = torch.zeros(shape, dtype=self.dtype, device=self._device)
            self.cache_manager.cache[layer_number] = keys, torch.zeros_like(keys)

    def pre_step(self, step_dict: Mapping[Any, int]) -> None:
        """Takes each sequence's count of new tokens, in the batch's order. Any other has ended."""
        new = [int(count) for count in step_dict.values()]
        earlier = [self.sequences.get(sequence, 0) for sequence in step_dict]
        if not 1 <= len(new) <= self.max_batch_size or min(new) < 0:
            raise ValueError(f"expected from 1 to {self.max_batch_size} lengths, not {new}")
        step = Step(earlier, new, self.max_batch_size, self._device)
        if step.longest > self.max_sequence_length:
            raise ValueError(
                f"{step.longest} tokens exceed max_sequence_length={self.max_sequence_length}"
            )

        old_rows = {sequence: row for row, sequence in enumerate(self.sequences)}
        sources = [old_rows.get(sequence, row) for row, sequence in enumerate(step_dict)]
        if sources != list(range(len(sources))):
            for pair in self.cache_manager.cache.values():
                for cache in pair:
                    cache[: len(sources)] = cache[sources]
        self.sequences = OrderedDict(
            (sequence, earlier[row] + new[row]) for row, sequence in enumerate(step_dict)
        )
        self._step = step

    def get_seqlens_pre_step(self) -> torch.Tensor:
        """How many tokens each sequence had before this step, which is where RoPE starts."""
        return self._step_on(self._device).start_positions

    def _step_on(self, device: torch.device) -> Step:
        if self._step is None:
            raise RuntimeError("call InferenceParams.pre_step before each forward pass")
        if self._step.rows.device != device:
            self._step = Step(self._step.earlier, self._step.new, self.max_batch_size, device)
            self._device = device
        return self._step

    def _append(self, layer: Hashable, *new: torch.Tensor) -> list[torch.Tensor]:
        """Stores the step's keys and values, given as "bshd", and returns its batch's caches."""
        keys = new[0]
        if keys.shape[2:] != (self.num_heads_kv, self.head_dim_k):
            raise ValueError(
                f"the KV cache is for {self.num_heads_kv} heads of {self.head_dim_k}, "
                f"not {keys.shape[2]} of {keys.shape[3]}"
            )
        step = self._step_on(keys.device)
        if layer not in self.cache_manager.cache:
            self.allocate_memory(layer)
        positions = step.start_positions[step.rows] + step.offsets
        caches = self.cache_manager.cache[layer]
        for cache, x in zip(caches, new, strict=True):
            cache[step.rows, positions] = x.detach()[step.rows, step.offsets].to(cache.dtype)
        return [cache[: len(keys)] for cache in caches]
