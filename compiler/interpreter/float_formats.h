#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <limits>

#include "octile/compiler/ir/dtype.h"
#include "octile/compiler/support/error.h"

// Each float type as `round`, `pack` and `decode` of one element, in a form that vectorises.
namespace octile::interpreter {

inline constexpr int kF32MantissaBits = 23;
inline constexpr int kF32Bias = 127;
inline constexpr std::uint32_t kF32Sign = 0x8000'0000;
inline constexpr std::uint32_t kF32Exponent = 0x7f80'0000;
inline constexpr float kInfinity = std::numeric_limits<float>::infinity();
// The NaN that a GPU's conversions give. It stays one however few mantissa bits are kept.
inline constexpr float kCanonicalNan = std::bit_cast<float>(0x7fff'ffffU);

constexpr std::uint32_t bits_of(float value) { return std::bit_cast<std::uint32_t>(value); }
constexpr float from_bits(std::uint32_t bits) { return std::bit_cast<float>(bits); }
constexpr float power_of_two(int exponent) {
  return from_bits(static_cast<std::uint32_t>(exponent + kF32Bias) << kF32MantissaBits);
}

struct Float32 {
  using Code = std::uint32_t;

  static float round(float value) { return value; }
  static Code pack(float value) { return bits_of(value); }
  static float decode(Code code) { return from_bits(code); }
};

// The upper half of an f32.
struct Bfloat16 {
  using Code = std::uint16_t;

  static float round(float value) {
    const std::uint32_t bits = bits_of(value);
    const std::uint32_t rounded = (bits + 0x7fff + ((bits >> 16) & 1)) & 0xffff'0000;
    return std::isnan(value) ? kCanonicalNan : from_bits(rounded);
  }
  static Code pack(float value) { return static_cast<Code>(bits_of(value) >> 16); }
  static float decode(Code code) { return from_bits(std::uint32_t{code} << 16); }
};

// A format with a narrower exponent than f32's. Codes above `kLargestCode` are not finite, and a
// cast of anything too large gives `kOverflowCode`.
template <class Bits, int kMantissaBits, int kBias, Bits kLargestCode, Bits kOverflowCode>
struct Minifloat {
  using Code = Bits;

  static float round(float value) {
    const float magnitude = std::min(std::fabs(value), 2 * decode(kLargestCode));
    // Adding a number whose last place is this format's makes the hardware do the rounding.
    const float binade = std::max(from_bits(bits_of(magnitude) & kF32Exponent), kSmallestNormal);
    const float shifter = binade * power_of_two(kDroppedBits);
    const float nearest = (magnitude + shifter) - shifter;
    const float limited = nearest > decode(kLargestCode) ? decode(kOverflowCode) : nearest;
    return std::isnan(value) ? kCanonicalNan : std::copysign(limited, value);
  }

  static Code pack(float value) {
    const float magnitude = std::fabs(value);
    const std::uint32_t kept = bits_of(magnitude) >> kDroppedBits;
    const std::uint32_t subnormal =
        (bits_of(magnitude + kSmallestNormal) - bits_of(kSmallestNormal)) >> kDroppedBits;
    const std::uint32_t finite = magnitude < kSmallestNormal ? subnormal : kept - kRebias;
    const std::uint32_t special = std::max(kept & kMagnitudeMask, kLargestCode + 1U);
    const std::uint32_t code = std::isfinite(value) ? finite : special;
    return static_cast<Code>(code | ((bits_of(value) & kF32Sign) >> kSignShift));
  }

  static constexpr float decode(Code code) {
    const std::uint32_t magnitude = code & kMagnitudeMask;
    const float normal = from_bits((magnitude + kRebias) << kDroppedBits);
    const float subnormal = 2 * normal - kSmallestNormal;
    const std::uint32_t finite = bits_of(normal < kSmallestNormal ? subnormal : normal);
    const std::uint32_t bits =
        magnitude > kLargestCode ? kF32Exponent | (magnitude << kDroppedBits) : finite;
    return from_bits(bits | ((std::uint32_t{code} << kSignShift) & kF32Sign));
  }

 private:
  static constexpr int kDroppedBits = kF32MantissaBits - kMantissaBits;
  static constexpr int kSignShift = 32 - std::numeric_limits<Code>::digits;
  static constexpr std::uint32_t kMagnitudeMask = std::numeric_limits<Code>::max() >> 1;
  static constexpr std::uint32_t kRebias = (kF32Bias - kBias) << kMantissaBits;
  static constexpr float kSmallestNormal = power_of_two(1 - kBias);
};

using Float16 = Minifloat<std::uint16_t, 10, 15, 0x7bff, 0x7c00>;
using FloatE4m3 = Minifloat<std::uint8_t, 3, 7, 0x7e, 0x7e>;
using FloatE5m2 = Minifloat<std::uint8_t, 2, 15, 0x7b, 0x7b>;

// Calls `use` with the format of `type`.
template <class Use>
auto with_format(DType type, Use use) {
  switch (type) {
    case f32: return use(Float32{});
    case f16: return use(Float16{});
    case bf16: return use(Bfloat16{});
    case e4m3: return use(FloatE4m3{});
    case e5m2: return use(FloatE5m2{});
    default: internal_error("a float conversion of a type that is no float");
  }
}

}  // namespace octile::interpreter
