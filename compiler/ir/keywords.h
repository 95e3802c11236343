#pragma once

#include <array>
#include <string_view>

#include "octile/compiler/ir/kernel.h"

// The words of the text form, each list in the order of its enumeration.
namespace octile::ir {

inline constexpr auto kFunctionNames = std::to_array<std::string_view>(
    {"neg",  "abs",        "exp2",        "log2",       "tanh",       "sin",  "cos",
     "sqrt", "rsqrt",      "reciprocal",  "sqrt_rn",    "floor",      "rint", "not",
     "cast", "bitcast",    "broadcast",   "add",        "sub",        "mul",  "div",
     "rem",  "min",        "max",         "min_number", "max_number", "and",  "or",
     "xor",  "shift_left", "shift_right", "equal",      "not_equal",  "less", "less_equal",
     "fma",  "select"});
static_assert(kFunctionNames.size() == static_cast<std::size_t>(Function::select) + 1);

inline constexpr auto kCombinerNames = std::to_array<std::string_view>(
    {"add", "min", "max", "min_number", "max_number", "and", "or", "xor", "exchange", "amax"});
static_assert(kCombinerNames.size() == static_cast<std::size_t>(Combiner::amax) + 1);

inline constexpr auto kKindNames =
    std::to_array<std::string_view>({"scalar", "input", "output", "inout"});
inline constexpr auto kQueryNames =
    std::to_array<std::string_view>({"program_id", "program_count", "role_copy", "cluster_rank"});

}  // namespace octile::ir
