#pragma once

#include <cstdint>
#include <string_view>

namespace octile {

// Arithmetic is on i32, u32, i64 and f32. The narrow floats are for storage and matrix products.
enum class DType : std::uint8_t { boolean, i32, u32, i64, f32, f16, bf16, e4m3, e5m2 };
using enum DType;

// What an element takes in memory.
constexpr int bits_of(DType type) {
  switch (type) {
    case boolean:
    case e4m3:
    case e5m2: return 8;
    case f16:
    case bf16: return 16;
    case i64: return 64;
    default: return 32;
  }
}
// In bytes.
constexpr int size_of(DType type) { return bits_of(type) / 8; }

constexpr bool is_integer(DType type) { return type == i32 || type == u32 || type == i64; }
constexpr bool is_fp8(DType type) { return type == e4m3 || type == e5m2; }
constexpr bool is_narrow_float(DType type) { return type == f16 || type == bf16 || is_fp8(type); }
constexpr bool is_float(DType type) { return type == f32 || is_narrow_float(type); }

// Where a cast to an FP8 type saturates.
constexpr float fp8_max(DType type) { return type == e4m3 ? 448.0F : 57344.0F; }

std::string_view name_of(DType type);
DType parse_dtype(std::string_view name);

}  // namespace octile
