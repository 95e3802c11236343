#include "octile/runtime/functional/attention.h"

#include <bit>

#include "octile/compiler/support/arithmetic.h"
#include "octile/compiler/support/error.h"
#include "octile/ops/attention/attention.h"
#include "octile/ops/rotary.h"
#include "octile/runtime/functional/elementwise.h"
#include "octile/runtime/functional/operands.h"
#include "octile/runtime/functional/reductions.h"

namespace octile {
namespace {

class Heads {
 public:
  Heads(const Tensor& qkv, Sequences sequences, AttentionHeads heads)
      : sequences_(sequences), heads_(heads), element_(qkv.element()) {
    require(qkv.extent(0) == sequences.tokens(), "{} rows are not {} sequences of {} tokens",
            qkv.extent(0), sequences.batch, sequences.length);
    require(heads.queries > 0 && heads.keys > 0 && heads.queries % heads.keys == 0,
            "{} heads cannot share {} heads of keys equally", heads.queries, heads.keys);
    if (heads.size == 0)
      heads_.size = static_cast<int>(qkv.extent(1) / (heads.queries + 2 * heads.keys));
    require(qkv.extent(1) == heads_.qkv_columns(),
            "{} columns are not the queries, keys and values of {} heads", qkv.extent(1),
            heads.queries);
  }

  [[nodiscard]] int width() const { return heads_.query_columns(); }

  // `count` heads from the `first` on, as [batch, count, length, head size].
  [[nodiscard]] Tensor span(const Tensor& rows, std::int64_t first, int count) const {
    const std::int64_t pitch = rows.stride(0);
    const std::int64_t to_next_sequence = sequences_.sequence_first ? 1 : sequences_.length;
    const std::int64_t to_next_token = sequences_.sequence_first ? sequences_.batch : 1;
    return rows.strided({sequences_.batch, count, sequences_.length, heads_.size},
                        {to_next_sequence * pitch, heads_.size, to_next_token * pitch, 1},
                        first * heads_.size);
  }

  // Part 0 is the queries, 1 the keys and 2 the values.
  [[nodiscard]] Tensor of(const Tensor& rows, int part = 0) const {
    if (part == 0) return span(rows, 0, heads_.queries);
    return span(rows, heads_.queries + (part - 1) * heads_.keys, heads_.keys);
  }

  // The columns of that part of `qkv`.
  [[nodiscard]] Tensor columns(const Tensor& qkv, int part) const {
    const int keys = heads_.keys * heads_.size;
    return part == 0 ? qkv.slice(1, 0, width()) : qkv.slice(1, width() + (part - 1) * keys, keys);
  }

  // [some heads' columns, tokens] as [batch, heads, head size, length]. Unless the batch is 1,
  // 16 must divide the length.
  [[nodiscard]] Tensor of_transposed(const Tensor& columns) const {
    const std::int64_t size = heads_.size;
    const std::int64_t pitch = columns.stride(0);
    return columns.strided({sequences_.batch, columns.extent(0) / size, size, sequences_.length},
                           {round_up(sequences_.length, 16), size * pitch, pitch, 1});
  }

  [[nodiscard]] ops::AttentionShape shape() const {
    return {.batch = static_cast<int>(std::bit_ceil<std::uint64_t>(sequences_.batch)),
            .heads = heads_.queries,
            .length = ops::token_bucket(sequences_.length),
            .head_size = heads_.size,
            .group = heads_.queries / heads_.keys,
            .element = element_};
  }

 private:
  Sequences sequences_;
  AttentionHeads heads_;
  DType element_;
};

QuantizedTensor cast_by_amax(const Context& context, const Tensor& x, bool transposed) {
  const auto [amax, scale] = current_scale(context, x, e4m3);
  Destination to{{.inverse_scale = context.empty(f32, {1})},
                 {scale, amax, context.empty(i32, {1})}};
  if (transposed) {
    to.tensor.transposed = context.empty(e4m3, {x.extent(1), x.extent(0)});
  } else {
    to.tensor.data = context.empty(e4m3, {x.extent(0), x.extent(1)});
  }
  cast(context, x, to);
  return to.tensor;
}

void attend_in_fp8(const Context& context, const Tensor& qkv, Sequences sequences,
                   AttentionHeads heads, const Tensor& output) {
  const Heads view(qkv, sequences, heads);
  const QuantizedTensor q = cast_by_amax(context, view.columns(qkv, 0), false);
  const QuantizedTensor k = cast_by_amax(context, view.columns(qkv, 1), false);
  const QuantizedTensor v = cast_by_amax(context, view.columns(qkv, 2), true);
  ops::AttentionForward problem{view.shape()};
  problem.fp8_operands = true;
  context.run(problem, {{"q", view.of(q.data)},
                        {"q_inverse_scale", q.inverse_scale},
                        {"k", view.span(k.data, 0, heads.keys)},
                        {"k_inverse_scale", k.inverse_scale},
                        {"v_transposed", view.of_transposed(v.transposed)},
                        {"v_inverse_scale", v.inverse_scale},
                        {"o", view.of(output)},
                        {"log_sum",
                         context.empty(f32, {sequences.batch, heads.queries, sequences.length})}});
}

}  // namespace

Tensor last_rows(const Tensor& x, Sequences sequences) {
  const std::int64_t length = sequences.length, pitch = x.stride(0);
  return x.strided({sequences.batch, x.extent(1)}, {length * pitch, 1}, (length - 1) * pitch);
}

AttentionResult causal_attention(const Context& context, const Tensor& qkv, Sequences sequences,
                                 AttentionHeads heads, const Destination& quantized) {
  const Heads view(qkv, sequences, heads);
  AttentionResult result{context.empty(qkv.element(), {qkv.extent(0), view.width()}),
                         context.empty(f32, {sequences.batch, heads.queries, sequences.length})};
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

Tensor fp8_causal_attention(const Context& context, const Tensor& qkv, Sequences sequences,
                            AttentionHeads heads) {
  const Heads view(qkv, sequences, heads);
  require(!sequences.sequence_first, "FP8 attention needs each sequence's rows together");
  Tensor output = context.empty(qkv.element(), {qkv.extent(0), view.width()});
  // Sequences go one at a time unless each one's transposed values would start on a 16-byte
  // boundary.
  const Sequences part{
      attention_can_quantize(sequences, view.shape().head_size) ? sequences.batch : 1,
      sequences.length};
  for (std::int64_t first = 0; first < sequences.tokens(); first += part.tokens()) {
    attend_in_fp8(context, qkv.slice(0, first, part.tokens()), part, heads,
                  output.slice(0, first, part.tokens()));
  }
  return output;
}

Tensor causal_attention_backward(const Context& context, const Tensor& d_output, const Tensor& qkv,
                                 const AttentionResult& forward, Sequences sequences,
                                 AttentionHeads heads) {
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

void rotate(const Context& context, const Tensor& qkv, Sequences sequences, AttentionHeads heads,
            const Tensor& frequencies, bool inverse) {
  const Heads view(qkv, sequences, heads);
  if (sequences.tokens() == 0) return;
  context.run(ops::Rotate{view.shape().head_size, qkv.element(), inverse},
              {{"x", view.span(qkv, 0, heads.queries + heads.keys)}, {"frequencies", frequencies}});
}

}  // namespace octile
