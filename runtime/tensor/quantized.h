#pragma once

#include "octile/runtime/tensor/tensor.h"

namespace octile {

// Which elements share a scale: all, 1 by 128 along each row, or 128 by 128.
enum class Granularity : std::uint8_t { tensor, strips, squares };

// A matrix as a GEMM takes it. FP8 tensor cores only sum along rows, so an FP8 matrix may be held
// in either orientation or both. Wider types need `data` alone.
struct QuantizedTensor {
  Tensor data;           // [rows, columns]
  Tensor transposed;     // [columns, rows]
  Tensor inverse_scale;  // f32 [1]: what the elements must be multiplied by
  // With blocks, each orientation has its own inverse scales, which for `data` are
  // [columns / 128, rows] with strips, and [groups, rows / 128, columns / 128] with squares.
  Granularity granularity = Granularity::tensor;
  Tensor transposed_inverse_scale;

  [[nodiscard]] DType element() const { return data ? data.element() : transposed.element(); }
  [[nodiscard]] std::int64_t rows() const { return data ? data.extent(0) : transposed.extent(1); }
  [[nodiscard]] std::int64_t columns() const {
    return data ? data.extent(1) : transposed.extent(0);
  }
};

// What a cast to FP8 reads and records, one element each: see ops::ScalingSlot.
struct CastState {
  Tensor scale, amax, non_finite;
};

// Where a function writes a matrix: each part of `tensor` that is defined.
struct Destination {
  QuantizedTensor tensor;
  CastState cast;  // for FP8
};

inline Destination into(const Tensor& plain) { return {.tensor = {.data = plain}}; }

}  // namespace octile
