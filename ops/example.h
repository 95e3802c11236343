#pragma once

#include "octile/ops/plan.h"
#include "octile/ops/quant_format.h"

// How to run a problem that comes with no tensors, for tuning and benchmarks. Beside `candidates`,
// an op may define
//   Example<P> example(const P&);
//   ExampleData example_data(const P&, std::string_view name, const TensorLookup&);
namespace octile::ops {

using Extents = std::vector<std::int64_t>;
// A tensor's extents. Those that its kernel fixes are ignored, and missing ones are 1.
using TensorSizes = std::function<Extents(const ir::Parameter&)>;

template <class P>
struct Example {
  P problem;          // with its token count in a bucket, as a layer's would be
  TensorSizes sizes;  // just those that the original problem states
};

// What the tensor `name` must hold for a call to do its usual amount of work.
struct ExampleData {
  std::vector<std::int32_t> integers;  // dense, for an i32 tensor; empty where zeros will do
  bool is_positive = false;            // for a narrow float tensor; f32 ones always are
};

// For the tensor `real_rows`.
inline const ExampleData kNoPadding = {{1 << 30}};

// The call's tensors by name. Throws InputError for one that it lacks.
using TensorLookup = std::function<const ir::TensorView&(std::string_view)>;

// Of the tensor `name`, if it holds block scales of a result [rows, columns]; otherwise empty.
inline Extents block_scale_extents(std::string_view name, const BlockScaling& blocks,
                                   std::int64_t rows, std::int64_t columns) {
  if (!blocks || !name.ends_with("_inverse_scale")) return {};
  if (name.ends_with("_transposed_inverse_scale")) std::swap(rows, columns);
  Extents extents = QuantFormat{.block = blocks.block}.scale_extents(rows, columns);
  extents.insert(extents.begin(), 1);
  return extents;
}

// For an op whose kernels fix every extent but the number of rows, and those of any `blocks` that
// its result of `columns` columns has.
template <class P>
Example<P> row_example(P problem, const BlockScaling& blocks = {}, int columns = 0) {
  const int rows = problem.rows;
  problem.rows = token_bucket(rows);
  const auto sizes = [=](const ir::Parameter& tensor) {
    const Extents of_scales = block_scale_extents(tensor.name, blocks, rows, columns);
    return of_scales.empty() ? Extents{rows, rows} : of_scales;
  };
  return {problem, sizes};
}

}  // namespace octile::ops
