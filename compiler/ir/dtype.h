#pragma once

#include <cstdint>
#include <string_view>

namespace octile {

// Arithmetic is on i32, u32, i64 and f32. The narrow types, of 8 and 16 bits, are for storage, and
// the floats among them for matrix products.
enum class DType : std::uint8_t {
  boolean,
  i32,
  u32,
  i64,
  f32,
  f16,
  bf16,
  e4m3,
  e5m2,
  i8,
  u8,
  i16,
  u16,
};
using enum DType;

// What an element takes in memory.
constexpr int bits_of(DType type) {
  switch (type) {
    case boolean:
    case i8:
    case u8:
    case e4m3:
    case e5m2: return 8;
    case i16:
    case u16:
    case f16:
    case bf16: return 16;
    case i64: return 64;
    default: return 32;
  }
}
// In bytes.
constexpr int size_of(DType type) { return bits_of(type) / 8; }

constexpr bool is_unsigned(DType type) { return type == u8 || type == u16 || type == u32; }
constexpr bool is_signed(DType type) {
  return type == i8 || type == i16 || type == i32 || type == i64;
}
constexpr bool is_integer(DType type) { return is_signed(type) || is_unsigned(type); }
constexpr bool is_narrow(DType type) { return type != boolean && bits_of(type) < 32; }
constexpr bool is_narrow_integer(DType type) { return is_narrow(type) && is_integer(type); }
constexpr bool is_fp8(DType type) { return type == e4m3 || type == e5m2; }
constexpr bool is_narrow_float(DType type) { return type == f16 || type == bf16 || is_fp8(type); }
constexpr bool is_float(DType type) { return type == f32 || is_narrow_float(type); }
// The one type to and from which a narrow type is cast. Any other type is its own.
constexpr DType widened(DType type) {
  return is_narrow(type) ? (is_float(type) ? f32 : i32) : type;
}

// Where a cast to an FP8 type saturates.
constexpr float fp8_max(DType type) { return type == e4m3 ? 448.0F : 57344.0F; }

std::string_view name_of(DType type);
DType parse_dtype(std::string_view name);

}  // namespace octile
