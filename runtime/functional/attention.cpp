#include "octile/runtime/functional/attention.h"

#include <algorithm>
#include <bit>

#include "octile/compiler/support/arithmetic.h"
#include "octile/compiler/support/error.h"
#include "octile/ops/attention/config.h"
#include "octile/ops/attention/decode.h"
#include "octile/ops/rotary.h"
#include "octile/runtime/functional/elementwise.h"
#include "octile/runtime/functional/operands.h"
#include "octile/runtime/functional/reductions.h"
#include "octile/runtime/functional/rope.h"

namespace octile {
namespace {

class Heads {
 public:
  Heads(const Tensor& qkv, Sequences sequences, AttentionHeads heads)
      : sequences_(sequences), heads_(heads), element_(qkv.element()) {
    require(qkv.extent(0) == sequences.tokens(), "{} rows are not {} sequences of {} tokens",
            qkv.extent(0), sequences.batch, sequences.length);
    require(!sequences.is_packed() || sequences.batch == 1,
            "packed sequences have a batch of 1, not {}", sequences.batch);
    require(heads.queries > 0 && heads.keys > 0 && heads.queries % heads.keys == 0,
            "{} heads cannot share {} heads of keys equally", heads.queries, heads.keys);
    if (heads.size == 0)
      heads_.size = static_cast<int>(qkv.extent(1) / (heads.queries + 2 * heads.keys));
    require(qkv.extent(1) == heads_.qkv_columns(),
            "{} columns are not the queries, keys and values of {} heads", qkv.extent(1),
            heads.queries);
  }

  [[nodiscard]] int size() const { return heads_.size; }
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

  [[nodiscard]] ops::AttentionShape shape(const AttentionOptions& options) const {
    const std::int64_t count = sequences_.is_packed()
                                   ? std::max<std::int64_t>(sequences_.cu_seqlens.extents[0] - 1, 1)
                                   : sequences_.batch;
    return {.batch = static_cast<int>(std::bit_ceil<std::uint64_t>(count)),
            .heads = heads_.queries,
            .length = ops::token_bucket(sequences_.length),
            .head_size = heads_.size,
            .group = heads_.queries / heads_.keys,
            .causal = options.causal,
            .element = element_,
            .scale = options.scale,
            .dropout = static_cast<bool>(options.dropout),
            .window = options.window,
            .soft_cap = options.soft_cap,
            .mask = options.mask,
            .score = options.score,
            .spans = sequences_.is_padded(),
            .packed = sequences_.is_packed()};
  }

  // Adds what the layout, dropout and the caller's functions read.
  [[nodiscard]] std::vector<Named> arguments(std::vector<Named> named,
                                             const AttentionOptions& options) const {
    if (sequences_.is_packed()) {
      for (const char* name : {"cu_seqlens_q", "cu_seqlens_k"})
        named.emplace_back(ir::Argument{name, sequences_.cu_seqlens});
    }
    if (sequences_.is_padded()) {
      named.emplace_back(ir::Argument{"spans_q", sequences_.query_spans});
      named.emplace_back(ir::Argument{"spans_k", sequences_.key_spans});
    }
    if (options.dropout) {
      named.emplace_back("dropout_rate", options.dropout.rate);
      named.emplace_back("dropout_seed", options.dropout.seed);
    }
    named.insert(named.end(), options.arguments.begin(), options.arguments.end());
    return named;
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
                   AttentionHeads heads, const AttentionOptions& options, const Tensor& output) {
  const Heads view(qkv, sequences, heads);
  const QuantizedTensor q = cast_by_amax(context, view.columns(qkv, 0), false);
  const QuantizedTensor k = cast_by_amax(context, view.columns(qkv, 1), false);
  const QuantizedTensor v = cast_by_amax(context, view.columns(qkv, 2), true);
  ops::AttentionForward problem{view.shape(options)};
  problem.fp8_operands = true;
  context.run(
      problem,
      view.arguments(
          {{"q", view.of(q.data)},
           {"q_inverse_scale", q.inverse_scale},
           {"k", view.span(k.data, 0, heads.keys)},
           {"k_inverse_scale", k.inverse_scale},
           {"v_transposed", view.of_transposed(v.transposed)},
           {"v_inverse_scale", v.inverse_scale},
           {"o", view.of(output)},
           {"log_sum", context.empty(f32, {sequences.batch, heads.queries, sequences.length})}},
          options));
}

AttentionGradient attend_backward(const Context& context, const Tensor& d_output, const Tensor& qkv,
                                  const AttentionResult& forward, Sequences sequences,
                                  AttentionHeads heads, const AttentionOptions& options,
                                  bool leaves_d_q_sum) {
  const Heads view(qkv, sequences, heads);
  const ops::AttentionBackward problem{view.shape(options), needs_fixed_order(context),
                                       leaves_d_q_sum};
  AttentionGradient result{
      empty_like(context, qkv),
      leaves_d_q_sum ? context.empty(f32, {qkv.extent(0), view.width()}) : Tensor(),
      ops::attention::softmax_scale(problem) * options.dropout.scale()};
  if (sequences.tokens() == 0) return result;
  context.run(problem, view.arguments({{"q", view.of(qkv, 0)},
                                       {"k", view.of(qkv, 1)},
                                       {"v", view.of(qkv, 2)},
                                       {"o", view.of(forward.output)},
                                       {"log_sum", forward.log_sum},
                                       {"d_o", view.of(d_output)},
                                       leaves_d_q_sum ? Named("d_q_sum", view.of(result.d_q_sum))
                                                      : Named("d_q", view.of(result.d_qkv, 0)),
                                       {"d_k", view.of(result.d_qkv, 1)},
                                       {"d_v", view.of(result.d_qkv, 2)}},
                                      options));
  return result;
}

// As a problem has them: 0 for a whole head's.
int pairs_of(const Rope& rope, int head_size) {
  require(rope.frequencies.view().rank == 1 && rope.frequencies.extent(0) > 0,
          "RoPE's frequencies must be a vector that is not empty");
  const auto pairs = static_cast<int>(rope.frequencies.extent(0));
  return 2 * pairs == head_size ? 0 : pairs;
}

}  // namespace

Sequences Sequences::packed(std::int64_t tokens, const Tensor& cu_seqlens) {
  require(cu_seqlens.view().rank == 1 && cu_seqlens.element() == i32 && cu_seqlens.extent(0) > 0,
          "cu_seqlens must be i32 [sequences + 1]");
  return {.length = tokens, .cu_seqlens = cu_seqlens.view()};
}

Tensor last_rows(const Tensor& x, Sequences sequences) {
  require(!sequences.is_packed(), "the last rows of packed sequences make no view");
  const std::int64_t length = sequences.length, pitch = x.stride(0);
  return x.strided({sequences.batch, x.extent(1)}, {length * pitch, 1}, (length - 1) * pitch);
}

AttentionResult causal_attention(const Context& context, const Tensor& qkv, Sequences sequences,
                                 AttentionHeads heads, const Destination& quantized,
                                 const AttentionOptions& options) {
  // A work tile is one head wide, and its rows start where its sequence does, so it holds no
  // blocks.
  if (quantized.has_blocks()) {
    AttentionResult wide = causal_attention(context, qkv, sequences, heads, {}, options);
    cast(context, wide.output, quantized);
    return wide;
  }
  const Heads view(qkv, sequences, heads);
  AttentionResult result{context.empty(qkv.element(), {qkv.extent(0), view.width()}),
                         context.empty(f32, {sequences.batch, heads.queries, sequences.length})};
  if (sequences.tokens() == 0) return result;
  const QuantizedTensor& y = quantized.tensor;
  ops::AttentionForward problem{view.shape(options)};
  if (y.data) problem = {view.shape(options), true, y.element(), static_cast<bool>(y.transposed)};
  context.run(
      problem,
      view.arguments({{"q", view.of(qkv, 0)},
                      {"k", view.of(qkv, 1)},
                      {"v", view.of(qkv, 2)},
                      {"o", view.of(result.output)},
                      {"log_sum", result.log_sum},
                      {"y", y.data ? view.of(y.data) : Tensor()},
                      {"y_transposed", y.transposed ? view.of_transposed(y.transposed) : Tensor()},
                      {"y_inverse_scale", y.inverse_scale},
                      {"y_scale", quantized.cast.scale},
                      {"y_amax", quantized.cast.amax},
                      {"y_non_finite", quantized.cast.non_finite}},
                     options));
  return result;
}

Tensor fp8_causal_attention(const Context& context, const Tensor& qkv, Sequences sequences,
                            AttentionHeads heads, const AttentionOptions& options) {
  const Heads view(qkv, sequences, heads);
  require(!sequences.sequence_first, "FP8 attention needs each sequence's rows together");
  require(!sequences.is_packed(), "FP8 attention takes no packed sequences");
  Tensor output = context.empty(qkv.element(), {qkv.extent(0), view.width()});
  // Sequences go one at a time unless each one's transposed values would start on a 16-byte
  // boundary.
  const Sequences part{attention_can_quantize(sequences, view.size()) ? sequences.batch : 1,
                       sequences.length};
  require(part.batch == sequences.batch || !(options.mask || options.score),
          "FP8 attention with a caller's function needs a batch of 1, or a length that 16 divides");
  for (std::int64_t first = 0; first < sequences.tokens(); first += part.tokens()) {
    attend_in_fp8(context, qkv.slice(0, first, part.tokens()), part, heads, options,
                  output.slice(0, first, part.tokens()));
  }
  return output;
}

Tensor causal_attention_backward(const Context& context, const Tensor& d_output, const Tensor& qkv,
                                 const AttentionResult& forward, Sequences sequences,
                                 AttentionHeads heads, const AttentionOptions& options) {
  return attend_backward(context, d_output, qkv, forward, sequences, heads, options, false).d_qkv;
}

AttentionGradient causal_attention_backward_unfinished(const Context& context,
                                                       const Tensor& d_output, const Tensor& qkv,
                                                       const AttentionResult& forward,
                                                       Sequences sequences, AttentionHeads heads,
                                                       const AttentionOptions& options) {
  return attend_backward(context, d_output, qkv, forward, sequences, heads, options, true);
}

void apply_rope(const Context& context, const Tensor& qkv, Sequences sequences,
                AttentionHeads heads, const Rope& rope, bool inverse) {
  const Heads view(qkv, sequences, heads);
  if (!rope.frequencies || sequences.tokens() == 0) return;
  if (sequences.positions.rank != 0) {
    const int count = heads.queries + heads.keys;
    const Tensor rotated = qkv.slice(1, 0, std::int64_t{count} * view.size());
    const auto step = inverse ? steps::inverse_rope : steps::rope;
    return cast(context, rotated,
                step(rope, token_positions(context, sequences), count, view.size()), into(rotated));
  }
  context.run(ops::Rotate{view.size(), qkv.element(), inverse, pairs_of(rope, view.size()),
                          rope.scale, sequences.is_packed()},
              {{"x", view.span(qkv, 0, heads.queries + heads.keys)},
               {"frequencies", rope.frequencies},
               Named(ir::Argument{"cu_seqlens", sequences.cu_seqlens})});
}

void decode_attention(const Context& context, const Tensor& qkv, AttentionHeads heads,
                      const Rope& rope, const Tensor& position, const Tensor& cache,
                      const Destination& y, const AttentionOptions& options) {
  require(options.causal, "decoding is causal, since later tokens do not exist yet");
  require(!options.dropout, "decoding has no dropout");
  const Heads view(qkv, {1, 1}, heads);
  const auto by_head = [size = view.size()](const Tensor& row) {
    return row.strided({row.extent(1) / size, size}, {size, 1});
  };
  Destination out = y;
  out.tensor.data = by_head(y.tensor.data);
  ops::AttentionDecode problem{{y.tensor.element(), is_fp8(y.tensor.element()) && !y.cast.scale},
                               heads.queries,
                               view.size(),
                               heads.queries / heads.keys,
                               qkv.element()};
  if (rope.frequencies) {
    problem.rotary = true;
    problem.rope_pairs = pairs_of(rope, view.size()), problem.rope_scale = rope.scale;
  }
  problem.window = options.window, problem.scale = options.scale;
  problem.soft_cap = options.soft_cap, problem.mask = options.mask, problem.score = options.score;
  context.run(problem, view.arguments(with_output({{"qkv", by_head(qkv)},
                                                   {"frequencies", rope.frequencies},
                                                   {"position", position},
                                                   {"cache", cache}},
                                                  out),
                                      options));
}

}  // namespace octile
