#include "python/native/split_matrix.h"

#include <algorithm>

#include "octile/runtime/functional/elementwise.h"
#include "octile/runtime/functional/matmul.h"

namespace octile::python {
namespace {

std::int64_t rows_of(const SplitMatrix& matrix) {
  std::int64_t rows = 0;
  for (const Tensor& piece : matrix.pieces) rows += piece.extent(0);
  return rows;
}

// Some rows of a destination that has no blocks.
Destination slice_rows(Destination to, std::int64_t first, std::int64_t count) {
  QuantizedTensor& matrix = to.tensor;
  if (matrix.data) matrix.data = matrix.data.slice(0, first, count);
  if (matrix.transposed) matrix.transposed = matrix.transposed.slice(1, first, count);
  return to;
}

void write(const Context& context, const SplitMatrix& matrix, Destination to) {
  QuantizedTensor& result = to.tensor;
  if (matrix.update && !result.data)  // a product cannot write the transposed copy alone
    result.data = context.empty(result.element(), {result.rows(), result.columns()});
  std::int64_t first = 0;
  for (const Tensor& piece : matrix.pieces) {
    const std::int64_t count = piece.extent(0);
    const Destination rows = slice_rows(to, first, count);
    if (matrix.update) {
      // The sum is rounded once, from f32, so that a small update still moves the result.
      linear_input_gradient(context, {matrix.update->up.slice(0, first, count)},
                            {matrix.update->down}, steps::residual(piece), rows);
    } else {
      cast(context, piece, rows);
    }
    first += count;
  }
}

// The scale must be known beforehand, and each piece's part of a transposed copy must start on a
// 16-byte boundary.
bool casts_piecewise(const SplitMatrix& matrix, const Quantizer& quantizer) {
  const auto is_aligned = [](const Tensor& piece) { return piece.extent(0) % 16 == 0; };
  return !is_fp8(quantizer.format()) || (quantizer.can_fuse() && !quantizer.has_blocks() &&
                                         std::ranges::all_of(matrix.pieces, is_aligned));
}

}  // namespace

Tensor SplitMatrix::joined(const Context& context, DType element) const {
  if (is_whole() && pieces.front().element() == element) return pieces.front();
  Tensor whole = context.empty(element, {rows_of(*this), pieces.front().extent(1)});
  write(context, *this, into(whole));
  return whole;
}

QuantizedTensor SplitMatrix::quantize(const Context& context, const Quantizer& quantizer,
                                      Use use) const {
  const Tensor& first = pieces.front();
  if (is_whole()) return quantizer.quantize(context, use, first);
  if (casts_piecewise(*this, quantizer)) {
    return quantizer.produce(context, use, rows_of(*this), first.extent(1),
                             [&](const Destination& to) { write(context, *this, to); });
  }
  const auto is_alike = [&](const Tensor& piece) { return piece.element() == first.element(); };
  const bool keeps_type = !update && std::ranges::all_of(pieces, is_alike);
  return quantizer.quantize(context, use, joined(context, keeps_type ? first.element() : f32));
}

}  // namespace octile::python
