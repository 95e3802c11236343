#pragma once

#include "octile/ops/plan.h"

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

// The call's tensors by name. Throws InputError for one that it lacks.
using TensorLookup = std::function<const ir::TensorView&(std::string_view)>;

// For an op whose kernels fix every extent but the number of rows.
template <class P>
Example<P> row_example(P problem) {
  const int rows = problem.rows;
  problem.rows = token_bucket(rows);
  return {problem, [rows](const ir::Parameter&) { return Extents{rows, rows}; }};
}

}  // namespace octile::ops
