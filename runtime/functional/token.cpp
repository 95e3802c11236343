#include "octile/runtime/functional/token.h"

#include "octile/ops/attention/decode.h"
#include "octile/runtime/functional/operands.h"

namespace octile {
namespace {

ops::TokenFormat token_format(const Destination& y) {
  return {y.tensor.element(), is_fp8(y.tensor.element()) && !y.cast.scale};
}

}  // namespace

void token_operand(const Context& context, const Tensor& x, const Prologue& prologue,
                   const Destination& y) {
  context.run(ops::TokenOperand{token_format(y), static_cast<int>(y.tensor.columns()), x.element(),
                                static_cast<bool>(prologue.gain), prologue.gain && !prologue.bias,
                                prologue.swiglu},
              with_output({{"x", x},
                           {"gain", prologue.gain},
                           {"bias", prologue.bias},
                           {"epsilon", prologue.epsilon}},
                          y));
}

void decode_attention(const Context& context, const Tensor& qkv, AttentionHeads heads,
                      const Tensor& frequencies, const Tensor& position, const Tensor& cache,
                      const Destination& y) {
  const auto by_head = [&](const Tensor& row) {
    return row.strided({row.extent(1) / heads.size, heads.size}, {heads.size, 1});
  };
  Destination out = y;
  out.tensor.data = by_head(y.tensor.data);
  context.run(
      ops::AttentionDecode{token_format(y), heads.queries, heads.size, heads.queries / heads.keys,
                           qkv.element(), static_cast<bool>(frequencies)},
      with_output({{"qkv", by_head(qkv)},
                   {"frequencies", frequencies},
                   {"position", position},
                   {"cache", cache}},
                  out));
}

}  // namespace octile
