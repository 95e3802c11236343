#pragma once

#include <array>
#include <bit>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "octile/ops/function_id.h"

// The microscaling formats: those of the OCP's MX specification, and NVFP4.
namespace octile {

// A sign, an exponent with the usual bias, and a mantissa. Casts saturate, so none of the codes
// that some encodings keep for infinities and NaNs is ever written.
struct Minifloat {
  int exponent_bits = 0, mantissa_bits = 0;
  float largest = 0;

  [[nodiscard]] constexpr int bits() const { return 1 + exponent_bits + mantissa_bits; }
  // Of the smallest normal number, and of the largest.
  [[nodiscard]] constexpr int min_exponent() const { return 2 - (1 << (exponent_bits - 1)); }
  [[nodiscard]] constexpr int max_exponent() const {
    return std::bit_width(static_cast<unsigned>(largest)) - 1;
  }
  bool operator==(const Minifloat&) const = default;
};
inline constexpr Minifloat kE4m3{4, 3, 448}, kE5m2{5, 2, 57344}, kE2m3{2, 3, 7.5}, kE3m2{3, 2, 28},
    kE2m1{2, 1, 6};

// What a block's one byte of scale holds.
enum class MxScale : std::uint8_t {
  e8m0,  // 2^(byte - 127), or NaN if it is 255
  e4m3,  // which lacks range, so the whole tensor has an f32 scale too
};

// The default is no format at all.
struct MxFormat {
  std::string_view name;
  Minifloat element;
  int block = 0;  // neighbours along the K dimension that share a scale
  MxScale scale = MxScale::e8m0;

  explicit operator bool() const { return block != 0; }
  [[nodiscard]] bool has_tensor_scale() const { return scale == MxScale::e4m3; }
  // Whether the GEMM can read it as it is.
  [[nodiscard]] bool is_fp4() const { return element == kE2m1; }
  bool operator==(const MxFormat&) const = default;

  // As a problem's field.
  [[nodiscard]] ops::FunctionId id() const;
  // A name from the table, or "none". Throws InputError.
  static MxFormat parse(std::string_view name);
  static std::vector<std::string> names();
};

inline constexpr MxFormat kMxfp8{"mxfp8", kE4m3, 32}, kMxfp8E5m2{"mxfp8-e5m2", kE5m2, 32},
    kMxfp6{"mxfp6", kE2m3, 32}, kMxfp6E3m2{"mxfp6-e3m2", kE3m2, 32}, kMxfp4{"mxfp4", kE2m1, 32},
    kNvfp4{"nvfp4", kE2m1, 16, MxScale::e4m3};
inline constexpr std::array kMxFormats = {kMxfp8, kMxfp8E5m2, kMxfp6, kMxfp6E3m2, kMxfp4, kNvfp4};

}  // namespace octile
