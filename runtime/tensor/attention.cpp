#include "octile/runtime/tensor/attention.h"

#include <bit>

#include "octile/compiler/support/error.h"
#include "octile/ops/attention/attention.h"
#include "octile/runtime/tensor/functions.h"

namespace octile {
namespace {

class Heads {
 public:
  Heads(const Tensor& qkv, Sequences sequences, int heads)
      : sequences_(sequences), heads_(heads), width_(qkv.extent(1) / 3), element_(qkv.element()) {
    require(qkv.extent(0) == sequences.tokens(), "{} rows are not {} sequences of {} tokens",
            qkv.extent(0), sequences.batch, sequences.length);
    require(heads > 0 && qkv.extent(1) % (3 * heads) == 0,
            "{} columns are not the queries, keys and values of {} heads", qkv.extent(1), heads);
  }

  // The `part`th group of `width` columns, as [batch, heads, length, head size].
  [[nodiscard]] Tensor of(const Tensor& rows, int part = 0) const {
    const std::int64_t size = width_ / heads_;
    const std::int64_t pitch = rows.stride(0);
    return rows.strided({sequences_.batch, heads_, sequences_.length, size},
                        {sequences_.length * pitch, size, pitch, 1}, part * width_);
  }

  // [width, tokens] as [batch, heads, head size, length].
  [[nodiscard]] Tensor of_transposed(const Tensor& columns) const {
    const std::int64_t size = width_ / heads_;
    const std::int64_t pitch = columns.stride(0);
    return columns.strided({sequences_.batch, heads_, size, sequences_.length},
                           {sequences_.length, size * pitch, pitch, 1});
  }

  [[nodiscard]] ops::AttentionShape shape() const {
    return {.batch = static_cast<int>(std::bit_ceil<std::uint64_t>(sequences_.batch)),
            .heads = heads_,
            .length = ops::token_bucket(sequences_.length),
            .head_size = static_cast<int>(width_ / heads_),
            .element = element_};
  }

 private:
  Sequences sequences_;
  int heads_;
  std::int64_t width_;
  DType element_;
};

}  // namespace

AttentionResult causal_attention(const Context& context, const Tensor& qkv, Sequences sequences,
                                 int heads, const Destination& quantized) {
  const Heads view(qkv, sequences, heads);
  AttentionResult result{context.empty(qkv.element(), {qkv.extent(0), qkv.extent(1) / 3}),
                         context.empty(f32, {sequences.batch, heads, sequences.length})};
  if (sequences.tokens() == 0) return result;
  const QuantizedTensor& y = quantized.tensor;
  ops::AttentionForward problem{view.shape()};
  if (y.data) problem = {view.shape(), true, y.element(), static_cast<bool>(y.transposed)};
  context.run(problem,
              {{"q", view.of(qkv, 0)},
               {"k", view.of(qkv, 1)},
               {"v", view.of(qkv, 2)},
               {"o", view.of(result.output)},
               {"log_sum", result.log_sum},
               {"y", y.data ? view.of(y.data) : Tensor()},
               {"y_transposed", y.transposed ? view.of_transposed(y.transposed) : Tensor()},
               {"y_inverse_scale", y.inverse_scale},
               {"y_scale", quantized.cast.scale},
               {"y_amax", quantized.cast.amax},
               {"y_non_finite", quantized.cast.non_finite}});
  return result;
}

Tensor causal_attention_backward(const Context& context, const Tensor& d_output, const Tensor& qkv,
                                 const AttentionResult& forward, Sequences sequences, int heads) {
  const Heads view(qkv, sequences, heads);
  Tensor d_qkv = context.empty(qkv.element(), {qkv.extent(0), qkv.extent(1)});
  if (sequences.tokens() == 0) return d_qkv;
  context.run(ops::AttentionBackward{view.shape(), needs_fixed_order(context)},
              {{"q", view.of(qkv, 0)},
               {"k", view.of(qkv, 1)},
               {"v", view.of(qkv, 2)},
               {"o", view.of(forward.output)},
               {"log_sum", forward.log_sum},
               {"d_o", view.of(d_output)},
               {"d_q", view.of(d_qkv, 0)},
               {"d_k", view.of(d_qkv, 1)},
               {"d_v", view.of(d_qkv, 2)}});
  return d_qkv;
}

}  // namespace octile
