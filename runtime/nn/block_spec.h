#pragma once

#include <cstdint>
#include <optional>

#include "octile/ops/activation.h"
#include "octile/runtime/functional/attention.h"
#include "octile/runtime/nn/rope_spec.h"

// What one block of a model computes. The defaults are GPT-2's.
namespace octile {

// An RMSNorm of the queries and another of the keys.
enum class QkNorm : std::uint8_t { none, per_head, across_heads };

struct AttentionSpec {
  AttentionHeads heads{1};
  bool qkv_bias = true, projection_bias = true;
  QkNorm qk_norm = QkNorm::none;
  std::optional<RopeSpec> rope;
  AttentionOptions options;              // the window, the scale and the soft cap
  bool fp8 = false;                      // for inference: whole sequences attend in E4M3
  bool qk_norm_follows_rope = false;     // not in decoding
  std::optional<float> qk_norm_epsilon;  // if it is not that of the other norms

  // Of one token's keys and values.
  [[nodiscard]] int cache_columns() const { return 2 * heads.keys * heads.size; }
};

struct Experts {
  int count = 0;
  int top_k = 2;           // how many of them each token goes to
  bool normalize = false;  // a token's weights are scaled to add up to 1
};

struct MlpSpec {
  int hidden = 0;  // with a gated activation, fc1 has as many gates and then as many values
  ops::Activation activation = ops::Activation::gelu_tanh();
  bool bias = true;
  Experts experts;  // with any, the MLP is a mixture of them
};

// A sublayer f turns x into x + scale * dropout(post_norm(f(pre_norm(x)))).
struct ResidualSpec {
  bool pre_norm = true, post_norm = false;
  float scale = 1;
};

struct BlockSpec {
  AttentionSpec attention;
  MlpSpec mlp;
  ResidualSpec residual;
  // Internal: only the PyTorch package sets these, and they may move.
  DropoutOptions attention_output_dropout, mlp_output_dropout;
};

}  // namespace octile
