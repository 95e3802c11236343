#pragma once

#include "octile/runtime/tensor/context.h"
#include "octile/runtime/tensor/quantized.h"

namespace octile {

// A matrix that has two of each four elements along its rows: see ops::CompressSparse.
struct SparseMatrix {
  Tensor values, positions;
  Tensor inverse_scale;  // f32 [1], for FP8
  std::int64_t columns = 0;
  bool is_invariant = false;  // as in QuantizedTensor
};

// Memory for one, but for its scale.
SparseMatrix empty_sparse(const Context& context, DType element, std::int64_t rows,
                          std::int64_t columns);

// Keeps the two largest magnitudes of each four. FP8 must have one scale for the whole matrix.
SparseMatrix compress_sparse(const Context& context, const QuantizedTensor& matrix);
void compress_sparse(const Context& context, const Tensor& matrix, const SparseMatrix& to);

}  // namespace octile
