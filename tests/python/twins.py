"""Plain PyTorch twins of the modules, in float64, and the comparison with them."""

import contextlib
import unittest
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

import octile.pytorch as te
from octile.common import recipe

torch.set_num_threads(1)  # its idle threads spin, which starves the interpreter on a small machine

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
DELAYED = recipe.DelayedScaling(amax_history_len=4)
Weights = dict[str, Tensor]

# The dtype, the recipe, and the least and the most relative error. FP8 that was off would err less.
PRECISIONS = {
    "fp32": (torch.float32, None, 0, 2e-4),
    "bf16": (torch.bfloat16, None, 0, 0.025),
    "delayed": (torch.bfloat16, DELAYED, 0.015, 0.22),
    "current": (torch.bfloat16, recipe.Float8CurrentScaling(), 0.015, 0.22),
    "block": (torch.bfloat16, recipe.Float8BlockScaling(), 0.015, 0.18),
}


def within(weights: Weights, prefix: str) -> Weights:
    return {name[len(prefix) :]: w for name, w in weights.items() if name.startswith(prefix)}


def linear(x: Tensor, w: Weights, prefix: str = "") -> Tensor:
    return F.linear(x, w[prefix + "weight"], w.get(prefix + "bias"))


def norm(x: Tensor, w: Weights, prefix: str = "layer_norm_") -> Tensor:
    gain, bias = w[prefix + "weight"], w.get(prefix + "bias")
    if bias is None:
        return F.rms_norm(x, gain.shape, gain, 1e-5)
    return F.layer_norm(x, gain.shape, gain, bias)


def gelu(x: Tensor) -> Tensor:
    return F.gelu(x, approximate="tanh")


def swiglu(x: Tensor) -> Tensor:
    return F.silu(x[..., : x.shape[-1] // 2]) * x[..., x.shape[-1] // 2 :]


def mlp(x: Tensor, w: Weights, activation: Callable[[Tensor], Tensor] = gelu) -> Tensor:
    return linear(activation(linear(norm(x, w), w, "fc1_")), w, "fc2_")


def attend(*qkv: Tensor, causal: bool = True, **options: Any) -> Tensor:
    """On [batch, length, heads, size]."""
    q, k, v = (x.transpose(1, 2) for x in qkv)
    y = F.scaled_dot_product_attention(q, k, v, is_causal=causal, enable_gqa=True, **options)
    return y.transpose(1, 2).flatten(2)


def attention(
    x: Tensor, w: Weights, size: int, turn: Callable[[Tensor], Tensor] = lambda x: x
) -> Tensor:
    """Causal self-attention after a norm, on [batch, length, width]."""
    qkv = within(w, "layernorm_qkv.")
    q, k, v = (
        linear(norm(x, qkv), qkv, part).unflatten(-1, (-1, size))
        for part in ("query_", "key_", "value_")
    )
    return linear(attend(turn(q), turn(k), v), w, "proj.")


def block(x: Tensor, w: Weights, size: int, activation: Any = gelu, **options: Any) -> Tensor:
    x = x + attention(x, within(w, "self_attention."), size, **options)
    return x + mlp(x, within(w, "layernorm_mlp."), activation)


def randomized(module: Any) -> Any:
    """With every parameter large enough to matter."""
    with torch.no_grad():
        for parameter in module.parameters():
            spread = parameter.shape[-1] ** -0.5 if parameter.dim() == 2 else 0.3
            parameter.add_(torch.randn_like(parameter) * spread)
    return module


def random(*shape: int, dtype: Any = torch.float32) -> Tensor:
    return torch.randn(shape, dtype=dtype, device=DEVICE)


def error_of(actual: Tensor, expected: Tensor) -> float:
    actual, expected = (x.detach().cpu().double() for x in (actual, expected))
    return float((actual - expected).norm() / expected.norm().clamp(min=1e-30))


def gradients_of(module: Any) -> list[Tensor]:
    """Takes them away from it."""
    gradients = [parameter.grad for parameter in module.parameters()]
    module.zero_grad()
    return gradients


class TwinTest(unittest.TestCase):
    def setUp(self) -> None:
        torch.manual_seed(0)

    @contextlib.contextmanager
    def assert_warns(self, pattern: str) -> Iterator[None]:
        """unittest's own probes every module, which makes transformers import all its models."""
        with warnings.catch_warnings(record=True) as seen:
            warnings.simplefilter("always")
            yield
        self.assertRegex("\n".join(str(warning.message) for warning in seen), pattern)

    def assert_matches(
        self,
        module: Any,
        twin: Callable[..., Tensor],
        shapes: list[tuple[int, ...]],
        precision: str = "fp32",
        call: Callable[..., Tensor] | None = None,
    ) -> None:
        """Outputs and all gradients. `twin` takes the inputs and then the weights by name."""
        dtype, fp8, least, most = PRECISIONS[precision]
        module = randomized(module.to(DEVICE, dtype))
        inputs = [random(*shape, dtype=dtype).requires_grad_() for shape in shapes]
        ours = {f"input {i}": x for i, x in enumerate(inputs)} | dict(module.named_parameters())
        theirs = {name: x.detach().cpu().double().requires_grad_() for name, x in ours.items()}
        expected = twin(*list(theirs.values())[: len(inputs)], theirs)
        d_y = torch.randn_like(expected).to(dtype)
        expected.backward(d_y.double())

        # The second step of delayed scaling casts inside the kernels that produce each tensor.
        for _ in range(2 if fp8 is DELAYED else 1):
            with te.autocast(recipe=fp8) if fp8 else contextlib.nullcontext():
                y = (call or module)(*inputs)
            self.assertEqual((y.shape, y.dtype), (expected.shape, dtype))
            self.assertTrue(least <= error_of(y, expected) < most, error_of(y, expected))
            gradients = torch.autograd.grad(y, list(ours.values()), d_y.to(DEVICE))
            for name, gradient in zip(ours, gradients, strict=True):
                if not name.endswith("key_bias"):  # which softmax cancels
                    self.assertLess(error_of(gradient, theirs[name].grad), most, name)

    def assert_close(self, actual: Any, expected: Any, most: float = 0) -> None:
        """Tensors or lists of them. A GPU adds in no fixed order, so there they are never equal."""
        pairs = (
            [(actual, expected)] if torch.is_tensor(actual) else zip(actual, expected, strict=True)
        )
        ours, theirs = (
            torch.cat([x.flatten().float().to(DEVICE) for x in side])
            for side in zip(*pairs, strict=True)
        )
        self.assertLessEqual(error_of(ours, theirs), max(most, 0.02 if ours.is_cuda else 0))
