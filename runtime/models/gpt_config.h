#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "octile/runtime/functional/attention.h"
#include "octile/runtime/models/model_spec.h"
#include "octile/runtime/nn/layer.h"
#include "octile/runtime/nn/rotary.h"

namespace octile {

enum class Family : std::uint8_t {
  gpt2,   // LayerNorm, learned positions, tanh GELU and biases
  llama,  // RMSNorm, rotary positions, SwiGLU and no biases
};

std::string_view name_of(Family family);
Family parse_family(std::string_view name);

// A GPT-2 or a Llama, in short.
struct GptConfig {
  int vocabulary = 0;
  int positions = 0;  // the longest sequence
  int width = 0;
  int heads = 0;
  int layers = 0;
  bool tied_head = false;  // the head's weight is the token embedding
  int experts = 0;         // unless this is 0, each block's MLP is a mixture of this many
  int top_k = 2;           // how many of them each token goes to
  Family family = Family::gpt2;
  int hidden = 0;     // of the MLP; 0 for four times the width
  int kv_heads = 0;   // of keys and values; 0 for `heads`
  int head_size = 0;  // 0 for the width over `heads`
  float norm_epsilon = 1e-5F;
  Rotary rotary;  // Llama's alone

  // Both throw InputError, naming the rule that is broken.
  [[nodiscard]] ModelSpec spec() const;
  void validate() const;
  // The same, unless the shell pattern covers one of the model's Linears.
  void require_match(const std::string& pattern) const;

  [[nodiscard]] bool is_llama() const { return family == Family::llama; }
  [[nodiscard]] int hidden_size() const;
  [[nodiscard]] AttentionHeads attention_heads() const;
  [[nodiscard]] Style style() const { return {is_llama(), norm_epsilon, !is_llama()}; }
  [[nodiscard]] std::int64_t parameter_count() const;
  // Undefined unless positions are rotary.
  [[nodiscard]] Tensor frequencies(const Context& context) const;
  bool operator==(const GptConfig&) const = default;
};

// How `tokens`, i32 [batch, length], form sequences. Throws InputError if they are too long for the
// model, or if `targets` is given and has another shape.
Sequences sequences_of(const GptConfig& config, const Tensor& tokens, const Tensor& targets = {});

}  // namespace octile
