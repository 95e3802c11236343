#pragma once

#include <optional>

#include "octile/compiler/ir/builder.h"
#include "octile/ops/epilogue/step_list.h"
#include "octile/ops/plan.h"
#include "octile/ops/quant_format.h"

namespace octile::ops {

// How a kernel writes `y`, one token's operand of a Linear. In FP8 it reads `y_scale` and writes
// `y_inverse_scale`, both f32 [1], and records nothing.
struct TokenFormat {
  DType output = bf16;
  // Scales from the token's own amax instead, or from a bound on it.
  bool own_scale = false;

  void fields(auto&& f) { f("output", output), f("own_scale", own_scale); }
};

// Make it before a kernel's other loads, so that the scale is in flight together with them.
class TokenOutput {
 public:
  TokenOutput(const ir::Global& y, bool own_scale);

  // `values` is f32, and zero outside `y`. For its own scale, it must be the whole token, unless
  // `bound` is at least the token's amax.
  void store(const ir::Index& at, ir::Value values,
             const std::optional<ir::Value>& bound = {}) const;

 private:
  ir::Global y_;
  std::optional<ir::Value> given_scale_;
};

// All that lies between two Linears, in one kernel: `y` is [1, width], as is each part of `x`.
// With `blocks`, of 1x128, there may be any number of tokens. `y` is then [tokens, width / 128,
// 128], and `y_inverse_scale` is f32 [width / 128, tokens].
// A norm's vectors must be invariant: no kernel that may still be running writes them.
struct TokenOperand : TokenFormat {
  static constexpr std::string_view kName = "token_operand";

  int width = 4096;
  DType element = bf16;
  bool norm = false, rms = false;  // with the arguments of LayerNormForward
  StepList activation;  // comes first: steps that have no side operands, and give one part
  BlockScaling blocks;

  void fields(auto&& f) {
    TokenFormat::fields(f);
    f("width", width), f("element", element), f("norm", norm), f("rms", rms);
    f("activation", activation), blocks.fields(f);
  }
};

std::vector<Candidate> candidates(const TokenOperand& problem, const Target& target);

// The warps for a program that works on so many of a token's elements.
int token_warps(int elements);

}  // namespace octile::ops
