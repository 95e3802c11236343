#pragma once

#include <optional>

#include "octile/runtime/nn/block_spec.h"
#include "octile/runtime/nn/layer_norm_linear.h"
#include "octile/runtime/nn/query_key_norm.h"

namespace octile {

// Throws InputError unless attention can split `width` into `heads`.
void require_valid_heads(int width, AttentionHeads heads);
// The same, and returns them with their size.
AttentionHeads with_head_size(int width, AttentionHeads heads);

struct PagedStep;

// One sequence's keys and values: see ops::AttentionDecode.
struct KvCache {
  Tensor entries;
  Tensor position;  // if given, the one row follows that many entries; else rows start at 0
  const PagedStep* paged = nullptr;  // internal: in place of those two, many sequences' pages
};

// projection(causal attention(qkv(norm(x)))). Attention itself runs in the activation type. With
// `residual`, the input is added to the output.
class SelfAttention {
 public:
  struct Saved {
    Sequences sequences;
    InputNorm::Saved input;
    Tensor qkv;
    AttentionResult attention;
    Linear::Saved projection;
    Tensor qk_norm;
    Rope rope;
    Tensor positions;  // with RoPE
  };

  // `frequencies`, from a Rotary, are those of RoPE where forward() is given none.
  SelfAttention(const Scope& scope, int width, AttentionHeads heads, bool residual = false,
                Tensor frequencies = {})
      : SelfAttention(scope, width, AttentionSpec{heads}, residual, true, std::move(frequencies)) {}
  SelfAttention(const Scope& scope, int width, const AttentionSpec& spec, bool residual,
                bool has_norm, Tensor frequencies = {});

  // With a cache, the keys and values also go there.
  [[nodiscard]] Forward<Saved> forward(const Context& context, Mode mode, const Tensor& x,
                                       Sequences sequences, const Rope& rope = {},
                                       const KvCache& cache = {}) const;
  // Without `residual`, adds `d_residual` to the input's gradient if it is given.
  [[nodiscard]] Tensor backward(const Context& context, Saved saved, const Tensor& d_y,
                                const Tensor& d_residual = {}) const;

 private:
  [[nodiscard]] Tensor decode(const Context& context, const Saved& saved, const KvCache& cache,
                              const Tensor& residual) const;
  [[nodiscard]] Tensor attend_to_pages(const Context& context, const Saved& saved,
                                       const PagedStep& step, const Tensor& residual) const;
  [[nodiscard]] Tensor attend(const Context& context, Mode mode, Saved& saved,
                              const Tensor& residual) const;
  [[nodiscard]] bool casts_in_attention(const Sequences& sequences) const;
  [[nodiscard]] QuantizedTensor finish_gradient(const Context& context, AttentionGradient gradient,
                                                Saved& saved) const;
  [[nodiscard]] bool casts_gradient_at_once() const;

  AttentionHeads heads_;
  AttentionOptions options_;
  InputNorm norm_;
  Linear qkv_;
  std::optional<QueryKeyNorm> qk_norm_;
  Linear projection_;
  Rope rope_;
  bool needs_rope_, norm_precedes_rope_, fp8_, residual_, lean_;
};

}  // namespace octile
