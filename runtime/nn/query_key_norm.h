#pragma once

#include "octile/runtime/functional/norm.h"
#include "octile/runtime/nn/block_spec.h"
#include "octile/runtime/nn/layer.h"

namespace octile {

// The RMSNorms "q_norm" and "k_norm", in place on rows of queries, keys and values.
class QueryKeyNorm {
 public:
  QueryKeyNorm(const Scope& scope, AttentionHeads heads, QkNorm kind,
               std::optional<float> epsilon = {});

  // In training, returns the queries and keys as they were.
  [[nodiscard]] Tensor forward(const Context& context, Mode mode, const Tensor& qkv) const;
  void backward(const Context& context, const Tensor& saved, const Tensor& d_qkv) const;

 private:
  AttentionHeads heads_;
  Parameter *query_gain_, *key_gain_;
  float epsilon_;
};

}  // namespace octile
