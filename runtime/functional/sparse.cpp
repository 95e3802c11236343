#include "octile/runtime/functional/sparse.h"

#include "octile/compiler/support/error.h"
#include "octile/ops/sparse.h"

namespace octile {

SparseMatrix empty_sparse(const Context& context, DType element, std::int64_t rows,
                          std::int64_t columns) {
  return {.values = context.empty(element, {rows, ops::kept_columns(columns)}),
          .positions = context.empty(i32, {ops::position_words(columns), rows}),
          .columns = columns};
}

SparseMatrix compress_sparse(const Context& context, const QuantizedTensor& matrix) {
  require(matrix.data && matrix.granularity.is_per_tensor(),
          "only a matrix that is stored by rows, with at most one scale, can be made sparse");
  SparseMatrix sparse = empty_sparse(context, matrix.element(), matrix.rows(), matrix.columns());
  sparse.inverse_scale = matrix.inverse_scale;
  compress_sparse(context, matrix.data, sparse);
  return sparse;
}

void compress_sparse(const Context& context, const Tensor& matrix, const SparseMatrix& to) {
  require(matrix.extent(0) == to.values.extent(0) && matrix.extent(1) == to.columns,
          "cannot compress {} by {} into {} by {}", matrix.extent(0), matrix.extent(1),
          to.values.extent(0), to.columns);
  context.run(ops::CompressSparse{matrix.element()},
              {{"x", matrix}, {"values", to.values}, {"positions", to.positions}});
}

}  // namespace octile
