#pragma once

#include "octile/autotune/problem.h"
#include "octile/ops/example.h"

namespace octile::autotune {

// A call whose tensors have just the sizes that `problem` states, and whose own problem has its
// token count in a bucket, as a layer's would. It has no arguments unless the op defines
// `example`.
Call example_call(const AnyProblem& problem);

// A call with the extents that `sizes` gives each tensor, but for those that its kernel fixes.
Call call_with(const AnyProblem& problem, const ops::TensorSizes& sizes);

// Dense contents for the i32 tensor `name` under which the call does its usual amount of work.
// Empty where zeros will do.
std::vector<std::int32_t> typical_integers(const Call& call, std::string_view name);

// Whether stand-in data for the float tensor `name` should be positive, as scales must be.
bool is_typically_positive(const Call& call, std::string_view name);

// Throws InputError if the call has no such tensor.
const ir::TensorView& tensor_of(const Call& call, std::string_view name);

// The hooks of ops/example.h, for a problem of any op. The defaults stand for an op without them.
struct ExampleHooks {
  Call (*call)(const AnyProblem&) = [](const AnyProblem& problem) { return Call(problem); };
  ops::ExampleData (*data)(const AnyProblem&, std::string_view, const ops::TensorLookup&) =
      [](const AnyProblem&, std::string_view, const ops::TensorLookup&) {
        return ops::ExampleData{};
      };

  template <ops::Problem P>
  static constexpr ExampleHooks of() {
    ExampleHooks hooks;
    if constexpr (requires(P p) { example(p); }) {
      hooks.call = [](const AnyProblem& problem) {
        const auto [bucketed, sizes] = example(problem.as<P>().value());
        return call_with(bucketed, sizes);
      };
    }
    if constexpr (requires(P p, ops::TensorLookup tensor) { example_data(p, "", tensor); }) {
      hooks.data = [](const AnyProblem& problem, std::string_view name,
                      const ops::TensorLookup& tensor) {
        return example_data(problem.as<P>().value(), name, tensor);
      };
    }
    return hooks;
  }
};

}  // namespace octile::autotune
