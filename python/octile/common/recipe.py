"""How FP8 tensors get their formats and scales. docs/fp8.md has the arithmetic."""

from dataclasses import KW_ONLY, dataclass, field
from enum import Enum
from typing import Any, NamedTuple

from octile.common._options import require_defaults

__all__ = [
    "DelayedScaling",
    "Float8BlockScaling",
    "Float8CurrentScaling",
    "Format",
    "MMParams",
    "MXFP8BlockScaling",
    "NVFP4BlockScaling",
    "Recipe",
]


class _Limits(NamedTuple):
    max_fwd: float
    max_bwd: float


class Format(Enum):
    """The largest magnitudes of the forward and the backward tensors' formats."""

    E2M1 = _Limits(6, 6)
    E4M3 = _Limits(448, 448)
    E5M2 = _Limits(57344, 57344)
    HYBRID = _Limits(448, 57344)


@dataclass(frozen=True)
class MMParams:
    """How one of a Linear's products sums: in FP32 registers, or in the tensor cores alone."""

    use_split_accumulator: bool = True


@dataclass(unsafe_hash=True)
class Recipe:
    """What the recipes share. A change to one takes effect in the next `autocast`."""

    _: KW_ONLY
    fp8_format: Format = Format.HYBRID
    fp8_dpa: bool = False
    fp8_mha: bool = False
    backward_override: str | None = None
    # None leaves the choice to each module.
    fp8_gemm_fprop: MMParams | None = None
    fp8_gemm_dgrad: MMParams | None = None
    fp8_gemm_wgrad: MMParams | None = None

    def __post_init__(self) -> None:
        if self.fp8_format not in (Format.E4M3, Format.HYBRID):
            raise ValueError(f"fp8_format must be E4M3 or HYBRID, not {self.fp8_format}")
        self._require_defaults("fp8_dpa", "fp8_mha", "backward_override")
        for params in self.fp8_gemm_fprop, self.fp8_gemm_dgrad, self.fp8_gemm_wgrad:
            if not (params is None or isinstance(params, MMParams)):
                raise TypeError(f"expected MMParams for each fp8_gemm_*, not {params!r}")
        if self.fp8_gemm_fprop == MMParams(True) and self.float8_per_tensor_scaling():
            raise NotImplementedError("Octile lacks a split accumulator in fp8_gemm_fprop")

    @classmethod
    def delayed(cls) -> bool:
        return issubclass(cls, DelayedScaling)

    @classmethod
    def float8_current_scaling(cls) -> bool:
        return issubclass(cls, Float8CurrentScaling)

    @classmethod
    def float8_per_tensor_scaling(cls) -> bool:
        return cls.delayed() or cls.float8_current_scaling()

    @classmethod
    def float8_block_scaling(cls) -> bool:
        return issubclass(cls, Float8BlockScaling)

    @classmethod
    def mxfp8(cls) -> bool:
        return issubclass(cls, MXFP8BlockScaling)

    @classmethod
    def nvfp4(cls) -> bool:
        return issubclass(cls, NVFP4BlockScaling)

    @classmethod
    def custom(cls) -> bool:
        return False

    def _has_fast_accumulation(self, by_default: bool) -> bool:
        """The two backward products are promoted together, if either is."""
        both = self.fp8_gemm_dgrad, self.fp8_gemm_wgrad
        return all([by_default if p is None else not p.use_split_accumulator for p in both])

    def _require_defaults(self, *names: str) -> None:
        require_defaults(type(self).__name__, {name: getattr(self, name) for name in names})


@dataclass(unsafe_hash=True, kw_only=True)
class DelayedScaling(Recipe):
    """Scales each tensor by the largest magnitudes that it had in earlier steps."""

    margin: int = 0
    amax_history_len: int = 1024
    amax_compute_algo: str = "max"
    scaling_factor_compute_algo: Any = None
    reduce_amax: bool = True
    # Transformer Engine no longer reads these, but accelerate and Megatron-Core still pass them.
    interval: int = field(default=1, repr=False, compare=False)
    override_linear_precision: Any = field(default=(False,) * 3, repr=False, compare=False)
    params_dtype: Any = field(default=None, repr=False, compare=False)
    device: Any = field(default=None, repr=False, compare=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        self.override_linear_precision = tuple(self.override_linear_precision)
        self._require_defaults(
            "scaling_factor_compute_algo", "interval", "override_linear_precision"
        )
        if callable(self.amax_compute_algo):
            raise NotImplementedError("Octile lacks a callable amax_compute_algo")
        if self.amax_compute_algo not in ("max", "most_recent"):
            raise ValueError(
                f"amax_compute_algo must be 'max' or 'most_recent', not {self.amax_compute_algo!r}"
            )
        if self.amax_history_len < 1:
            raise ValueError(f"amax_history_len must be at least 1, not {self.amax_history_len}")
        if not 0 <= self.margin <= 64:
            raise ValueError(f"margin must be from 0 to 64, not {self.margin}")


@dataclass(unsafe_hash=True, kw_only=True)
class Float8CurrentScaling(Recipe):
    """Scales each tensor by its own largest magnitude."""

    use_power_2_scales: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require_defaults("use_power_2_scales")


@dataclass(unsafe_hash=True, kw_only=True)
class Float8BlockScaling(Recipe):
    """A scale for each 1 by 128 block of activations and gradients, and 128 by 128 of weights."""

    fp8_format: Format = Format.E4M3
    use_f32_scales: bool = False  # rather than powers of two

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.fp8_format is not Format.E4M3:
            raise NotImplementedError("Octile lacks Float8BlockScaling with a HYBRID fp8_format")


@dataclass(unsafe_hash=True, kw_only=True)
class MXFP8BlockScaling(Recipe):
    """A power of two for each 32 values. The products run in BF16, on the rounded operands."""

    fp8_format: Format = Format.E4M3
    margin: int = field(default=0, repr=False, compare=False)  # Transformer Engine ignores it too
    enable_2d_quantization: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require_defaults("enable_2d_quantization")


@dataclass(unsafe_hash=True, kw_only=True)
class NVFP4BlockScaling(Recipe):
    """E2M1, with an E4M3 scale for each 16 values. The products run in BF16, as for MXFP8."""

    fp8_format: Format = Format.E4M3
    fp4_format: Format = field(default=Format.E2M1, compare=False)
    disable_rht: bool = False
    disable_stochastic_rounding: bool = False
    disable_2d_quantization: bool = False
    row_scaled_activation: bool = False
    nvfp4_4over6: str = "none"

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require_defaults("row_scaled_activation", "nvfp4_4over6")
        if (self.fp4_format, self.fp8_format) != (Format.E2M1, Format.E4M3):
            raise ValueError("NVFP4 needs an fp4_format of E2M1, and an fp8_format of E4M3")
