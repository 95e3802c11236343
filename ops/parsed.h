#pragma once

#include <memory>
#include <string_view>

#include "octile/ops/attention/mask.h"
#include "octile/ops/epilogue/step_list.h"
#include "octile/ops/plan.h"

// Internal: functions and kernels that come as the text of tile IR, which is how Python gives them.
// Unlike a function in C++, one of these can be made again by another process.
namespace octile::ops {

// Whether this is such text, and not the name of something built in.
bool is_ir(std::string_view text);
// The text from which this process made the function, and otherwise nothing.
std::string_view ir_of(FunctionId id);

// Each of these is an ir::ElementFunction.
// From (batch, head, query, key) to whether the query sees the key.
AttentionMask parse_mask(std::string_view text);
// From (score, batch, head, query, key) to the new score, and then its derivative unless that is 1.
ScoreFunction parse_score_function(std::string_view text);
// From an element, and those of the step's inputs, to the new element. An input's name starts with
// its kind, or for a matrix with its type: "per_column.bias", "bf16.residual".
Step parse_step(std::string_view text);

// A whole kernel as a problem, so that a list of problems can hold it.
struct ParsedKernel {
  static constexpr std::string_view kName = "kernel";

  struct Code {
    std::shared_ptr<const ir::Kernel> kernel;
    FunctionId traced;

    static Code parse(std::string_view text);
    [[nodiscard]] FunctionId id() const { return traced; }
  };

  Code code;

  void fields(auto&& f) { f("ir", code); }
};

std::vector<Candidate> candidates(const ParsedKernel& problem, const Target& target);

}  // namespace octile::ops
