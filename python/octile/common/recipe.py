"""How FP8 tensors get their formats and scales. docs/fp8.md has the arithmetic."""

from dataclasses import KW_ONLY, dataclass
from enum import Enum
from typing import Any, NamedTuple

from octile.common._options import require_defaults

__all__ = ["DelayedScaling", "Float8BlockScaling", "Float8CurrentScaling", "Format", "Recipe"]


class _Limits(NamedTuple):
    max_fwd: float
    max_bwd: float


class Format(Enum):
    """The largest magnitudes of the forward and the backward tensors' formats."""

    E4M3 = _Limits(448, 448)
    E5M2 = _Limits(57344, 57344)
    HYBRID = _Limits(448, 57344)


@dataclass(frozen=True)
class Recipe:
    """What the three recipes share."""

    _: KW_ONLY
    fp8_format: Format = Format.HYBRID
    fp8_dpa: bool = False
    fp8_mha: bool = False
    backward_override: str | None = None

    def __post_init__(self) -> None:
        if self.fp8_format not in (Format.E4M3, Format.HYBRID):
            raise ValueError(f"fp8_format must be E4M3 or HYBRID, not {self.fp8_format}")
        self._require_defaults("fp8_dpa", "fp8_mha", "backward_override")

    def _require_defaults(self, *names: str) -> None:
        require_defaults(type(self).__name__, {name: getattr(self, name) for name in names})


@dataclass(frozen=True, kw_only=True)
class DelayedScaling(Recipe):
    """Scales each tensor by the largest magnitudes that it had in earlier steps."""

    margin: int = 0
    amax_history_len: int = 1024
    amax_compute_algo: str = "max"
    scaling_factor_compute_algo: Any = None
    reduce_amax: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require_defaults("scaling_factor_compute_algo")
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


@dataclass(frozen=True, kw_only=True)
class Float8CurrentScaling(Recipe):
    """Scales each tensor by its own largest magnitude."""

    use_power_2_scales: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require_defaults("use_power_2_scales")


@dataclass(frozen=True, kw_only=True)
class Float8BlockScaling(Recipe):
    """A scale for each 1 by 128 block of activations and gradients, and 128 by 128 of weights."""

    fp8_format: Format = Format.E4M3
    use_f32_scales: bool = False  # rather than powers of two

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.fp8_format is not Format.E4M3:
            raise NotImplementedError("Octile lacks Float8BlockScaling with a HYBRID fp8_format")
