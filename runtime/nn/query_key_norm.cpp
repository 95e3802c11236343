#include "octile/runtime/nn/query_key_norm.h"

namespace octile {

QueryKeyNorm::QueryKeyNorm(const Scope& scope, AttentionHeads heads, QkNorm kind,
                           std::optional<float> epsilon)
    : heads_(heads), epsilon_(epsilon.value_or(scope.style().norm_epsilon)) {
  const auto gain = [&](const char* name, int count) {
    return &scope.vector(name, heads.size * (kind == QkNorm::per_head ? 1 : count), 1);
  };
  query_gain_ = gain("q_norm.weight", heads.queries);
  key_gain_ = gain("k_norm.weight", heads.keys);
}

Tensor QueryKeyNorm::forward(const Context& context, Mode mode, const Tensor& qkv) const {
  const int columns = (heads_.queries + heads_.keys) * heads_.size;
  Tensor saved =
      mode == Mode::training ? context.empty(qkv.element(), {qkv.extent(0), columns}) : Tensor();
  qk_norm(context, qkv, heads_, {query_gain_->value, key_gain_->value}, epsilon_, saved);
  return saved;
}

void QueryKeyNorm::backward(const Context& context, const Tensor& saved,
                            const Tensor& d_qkv) const {
  qk_norm_backward(
      context, d_qkv, heads_, {query_gain_->value, key_gain_->value}, epsilon_, saved,
      {query_gain_->gradient_to_add_to(context), key_gain_->gradient_to_add_to(context)});
}

}  // namespace octile
