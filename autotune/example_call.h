#pragma once

#include "octile/autotune/problem.h"

namespace octile::autotune {

// A call whose tensors have just the sizes that `problem` states, and whose own problem has its
// token count in a bucket, as a layer's would. It has no arguments unless the op is GEMM,
// attention, LayerNorm or a cast.
Call example_call(const AnyProblem& problem);

// A call with the extents that `sizes` gives each tensor, but for those that its kernel fixes.
using TensorSizes = std::function<std::vector<std::int64_t>(const ir::Parameter&)>;
Call call_with(const AnyProblem& problem, const TensorSizes& sizes);

// Dense contents for the i32 tensor `name` under which the call does its usual amount of work.
// Empty where zeros will do.
std::vector<std::int32_t> typical_integers(const Call& call, std::string_view name);

// Whether stand-in data for the float tensor `name` should be positive, as scales must be.
bool is_typically_positive(const Call& call, std::string_view name);

// The ends of groups that divide `total` in proportion to `shares`, as a grouped GEMM takes them.
std::vector<std::int32_t> group_ends(const std::vector<double>& shares, std::int64_t total);

// Throws InputError if the call has no such tensor.
const ir::TensorView& tensor_of(const Call& call, std::string_view name);

// What a GEMM's tensors say of its sizes.
struct GemmSizes {
  explicit GemmSizes(const Call& call);
  std::int64_t m, n, k;
};

}  // namespace octile::autotune
