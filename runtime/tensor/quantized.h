#pragma once

#include "octile/ops/quant_format.h"
#include "octile/runtime/tensor/tensor.h"

namespace octile {

// A BlockShape that can stand wherever the enumeration of release 0.1 did, even in a switch.
struct Granularity : BlockShape {
  static const Granularity tensor, strips, squares;

  constexpr Granularity(BlockShape block = kPerTensor) : BlockShape(block) {}
  constexpr operator int() const { return is_per_tensor() ? 0 : (is_2d() ? 2 : 1); }
};
inline constexpr Granularity Granularity::tensor = kPerTensor, Granularity::strips = k1x128,
                             Granularity::squares = k128x128;

// A matrix as a GEMM takes it. FP8 tensor cores only sum along rows, so an FP8 matrix may be held
// in either orientation or both. Wider types need `data` alone.
struct QuantizedTensor {
  Tensor data;           // [rows, columns]
  Tensor transposed;     // [columns, rows]
  Tensor inverse_scale;  // f32 [1]: what the elements must be multiplied by
  // With blocks, each orientation has its own inverse scales, of QuantFormat::scale_extents. Those
  // of 2-D blocks have a leading axis, for the matrices that the tensor is a stack of.
  Granularity granularity;
  Tensor transposed_inverse_scale;
  ScaleType scale_type = ScaleType::f32;
  // i32 [1], a multiple of 128 that only the device reads. If it is given, later rows are padding
  // that may hold anything. Products leave them out, and those rows of a result are padding too.
  Tensor real_rows;
  bool is_scaled = false;  // `inverse_scale` counts even though the type is wider than FP8
  // Internal, of a weight: no kernel has written it since the last Stream::end_overlap().
  bool is_invariant = false;

  [[nodiscard]] QuantFormat format() const { return {element(), granularity, scale_type}; }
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
  CastState cast;  // for FP8; blocks use only `non_finite`
  // Blocks are cast from the matrix as this type holds it, whether or not it is ever stored so.
  DType block_source = bf16;

  [[nodiscard]] bool has_blocks() const { return !tensor.granularity.is_per_tensor(); }
};

inline Destination into(const Tensor& plain) { return {.tensor = {.data = plain}}; }

}  // namespace octile
