#pragma once

#include <string>
#include <vector>

#include "bench/row.h"
#include "octile/runtime/tuning/scratch.h"

namespace octile::bench {

// Something to measure.
struct Case {
  Row row;  // with its labels and FLOPs; its bytes are its tensors' unless it gives them
  autotune::Call call;
  Scratch::Integers integers;
};

// `form` is "MxNxK" or the like.
std::vector<int> parse_shape(std::string_view text, std::string_view form);

Case make_case(autotune::Call call, std::string shape, std::string variant, std::string group);

// The cases of "gemm", "attention", "norm", "cast", "epilogue", "moe" or "sparse" at the given
// shapes, or with none the suite. `small` picks a suite that a CPU can get through. Throws
// InputError for a malformed shape.
std::vector<Case> make_cases(std::string_view kind, const std::vector<std::string>& shapes,
                             const Target& target, bool small);

// An unmeasured row for any call, with its problem's fields as the variant.
Row describe_call(const autotune::Call& call);

// A case for each call in a list of shapes that has arguments.
std::vector<Case> listed_cases(const std::string& file);

// Of a GEMM or of attention, where a causal mask halves them. Otherwise 0.
double flops_of(const autotune::Call& call);

}  // namespace octile::bench
