#include "octile/runtime/nn/frozen_block.h"

#include <algorithm>

#include "octile/ops/gemm/gemm.h"
#include "octile/runtime/functional/blocks.h"
#include "octile/runtime/functional/elementwise.h"
#include "octile/runtime/functional/permutation.h"
#include "octile/runtime/functional/routing.h"

namespace octile {
namespace {

std::optional<FrozenLinear> make_router(const FrozenScope& scope, const GptConfig& config) {
  if (config.experts == 0) return {};
  return FrozenLinear(scope, scope.plain().linear(config.experts, config.width));
}

}  // namespace

FrozenBlock::FrozenBlock(const FrozenScope& scope, const GptConfig& config, Tensor frequencies)
    : config_(config),
      frequencies_(std::move(frequencies)),
      fp8_attention_(scope.owner().options.fp8_attention),
      attention_norm_((scope / "attention.norm").norm(config.width)),
      qkv_(scope / "attention.qkv", config.width, config.attention_heads().qkv_columns()),
      projection_(scope / "attention.projection", config.attention_heads().query_columns(),
                  config.width),
      mlp_norm_((scope / "mlp.norm").norm(config.width)),
      router_(make_router(scope / "mlp.router", config)),
      fc1_(scope / "mlp.fc1", config.width, config.hidden_size() * (config.is_llama() ? 2 : 1),
           std::max(config.experts, 1)),
      fc2_(scope / "mlp.fc2", config.hidden_size(), config.width, std::max(config.experts, 1)) {}

Tensor FrozenBlock::forward(const Context& context, const Tensor& x, const Past& past) const {
  const Tensor qkv = qkv_.forward(context, qkv_.operand(context, x, attention_norm_));
  const Tensor h = projection_.forward(context, attend(context, qkv, past), x);
  return router_ ? mixture(context, h) : mlp(context, fc1_.operand(context, h, mlp_norm_), h);
}

QuantizedTensor FrozenBlock::attend(const Context& context, const Tensor& qkv,
                                    const Past& past) const {
  const AttentionHeads heads = config_.attention_heads();
  if (past.position) {
    return projection_.produce_token(context, [&](const Destination& to) {
      decode_attention(context, qkv, heads, frequencies_, past.position, past.cache, to);
    });
  }
  if (frequencies_) rotate(context, qkv, past.sequences, heads, frequencies_);
  if (past.cache) {
    cast(context, qkv.slice(1, heads.query_columns(), past.cache.extent(1)),
         into(past.cache.slice(0, 0, qkv.extent(0))));
  }
  return projection_.operand(
      context, fp8_attention_ ? fp8_causal_attention(context, qkv, past.sequences, heads)
                              : causal_attention(context, qkv, past.sequences, heads).output);
}

Tensor FrozenBlock::mlp(const Context& context, const QuantizedTensor& x, const Tensor& residual,
                        const Tensor& group_ends) const {
  const auto with_gelu = [&](const Destination& to) {
    fc1_.project(context, x, {.gelu = true}, to, group_ends);
  };
  const QuantizedTensor hidden = config_.is_llama()
                                     ? fc2_.operand(context, fc1_.forward(context, x),
                                                    {.activation = ops::Activation::silu().gated()})
                                     : fc2_.produce(context, x.rows(), with_gelu);
  return fc2_.forward(context, hidden, residual, group_ends);
}

Tensor FrozenBlock::mixture(const Context& context, const Tensor& x) const {
  const QuantizedTensor normed = router_->operand(context, x, mlp_norm_);
  const Routing routing = route(context, router_->scores(context, normed), config_.top_k);
  const Permutation permutation = route_by_index(
      context, routing.ids, config_.experts, {.alignment = ops::kGroupAlignment, .check = false});
  extend_last_group(context, permutation.group_ends, permutation.size());
  const QuantizedTensor inputs =
      fc1_.produce(context, permutation.size(),
                   [&](const Destination& to) { permute(context, permutation, normed.data, to); });
  return unpermute(context, permutation, mlp(context, inputs, {}, permutation.group_ends),
                   routing.probabilities, x);
}

}  // namespace octile
