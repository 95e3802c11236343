"""Which recipe a module ran under, for when PyTorch's checkpointing runs it again.

That happens in the backward pass, outside the regions that the forward pass had. Autograd numbers
its nodes as it makes them, so the call that is repeated is the one nearest to the running node.
"""

from collections import deque
from typing import NamedTuple

import torch

from octile.pytorch._autocast import Fp8, current_fp8, fp8_for_graph, is_unguided_recomputation


class _Call(NamedTuple):
    next_node: int  # the number that autograd was to give next
    is_reentrant: bool
    fp8: Fp8 | None

    def distance_from(self, node: int) -> tuple[bool, int]:
        """A reentrant checkpoint's node precedes its calls. The other kind's nodes follow them."""
        distance = self.next_node - node - 1 if self.is_reentrant else node - self.next_node
        return distance < 0, abs(distance)


class RecipeLog:
    def __init__(self) -> None:
        self.last: Fp8 | None = None
        self._calls: deque[_Call] = deque(maxlen=256)

    def enter(self) -> Fp8 | None:
        """The recipe for a call of the module that begins now."""
        if torch.compiler.is_dynamo_compiling():
            return fp8_for_graph()
        self.last = self._recalled() if is_unguided_recomputation() else current_fp8()
        # Unlike no_grad, the forward() of an autograd.Function turns forward-mode AD off too.
        is_reentrant = not (torch._C._is_fwd_grad_enabled() or torch.is_inference_mode_enabled())
        if is_reentrant or torch.is_grad_enabled():
            self._calls.append(_Call(torch.autograd._get_sequence_nr(), is_reentrant, self.last))
        return self.last

    def note(self, fp8: Fp8 | None) -> None:
        """Of a call that a fused layer or a graph makes in the module's place."""
        if not torch.compiler.is_dynamo_compiling():
            self.last = fp8

    def _recalled(self) -> Fp8 | None:
        node = torch._C._current_autograd_node()
        if node is None or not self._calls:
            return self.last
        number = node._sequence_nr()
        return min(self._calls, key=lambda call: call.distance_from(number)).fp8
