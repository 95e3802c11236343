#include "octile/runtime/train/sharded_weights.h"

#include <algorithm>

#include "octile/compiler/support/arithmetic.h"
#include "octile/runtime/functional/elementwise.h"
#include "octile/runtime/functional/reductions.h"

namespace octile::train {

ShardedWeights::ShardedWeights(const Context& context, Model& model, ranks::Collective& collective,
                               DType reduce_type)
    : model_(model), collective_(collective), reduce_type_(reduce_type) {
  const DType master = model.options().memory == Memory::lean ? f16 : f32;
  for (Parameter& whole : model.parameters()) {
    if (!whole.is_matrix()) continue;
    const std::int64_t rows = whole.extents[0], share = ceil_div(rows, collective.size());
    Parameter& shard =
        shards_.add({.name = whole.name, .extents = {share, whole.extents[1]}, .element = master});
    shard.value = context.zeros(master, shard.extents);
    whole.first_master_row = std::min(share * collective.rank(), rows);
    whole.master_rows = shard.value.slice(0, 0, std::min(share, rows - whole.first_master_row));
    matrices_.push_back({&whole, &shard});
  }
  shards_.packed_vectors() = model.parameters().packed_vectors();
}

void ShardedWeights::scatter_gradients(const Context& context, std::string_view prefix) {
  receive_gradients(context);
  for (const Matrix& matrix : matrices_) {
    Parameter& whole = *matrix.whole;
    if (!whole.gradient || !whole.name.starts_with(prefix)) continue;
    if (is_fp8(whole.gradient.element())) whole.gradient_to_add_to(context);
    Tensor sent = whole.gradient;
    if (!divides(matrix) || sent.element() != reduce_type_) {
      sent = padded(context, matrix, reduce_type_);
      cast(context, whole.gradient, into(sent.slice(0, 0, whole.extents[0])));
    }
    whole.set_gradient({});
    in_flight_.push_back({sent, context.empty(reduce_type_, matrix.shard->extents)});
    receivers_.push_back(matrix.shard);
  }
  if (!in_flight_.empty()) collective_.start_reduce_scatter(context.stream(), in_flight_);
}

void ShardedWeights::receive_gradients(const Context& context) {
  if (in_flight_.empty()) return;
  collective_.finish(context.stream());
  for (std::size_t i = 0; i < in_flight_.size(); ++i) {
    Parameter& shard = *receivers_[i];
    if (!shard.gradient) {
      shard.set_gradient({in_flight_[i].own});
      continue;
    }
    const Tensor& sum = shard.gradient_to_add_to(context);
    cast(context, in_flight_[i].own, steps::residual(sum), into(sum));
  }
  in_flight_.clear();
  receivers_.clear();
}

void ShardedWeights::step(const Context& context, AdamW& optimizer) {
  optimizer.step(context, [this](const Context& on, const std::vector<QuantizedTensor>& gradients) {
    return sum_of_squares(on, gradients);
  });
  gather_weights(context);
  model_.parameters().changed();
  for (const Matrix& matrix : matrices_) {
    Parameter& whole = *matrix.whole;
    if (whole.working_copy) whole.working_copy->get(context, Mode::training, whole.value);
  }
}

Tensor ShardedWeights::padded(const Context& context, const Matrix& matrix, DType element) const {
  const std::vector<std::int64_t>& share = matrix.shard->extents;
  Tensor padded = context.empty(element, {share[0] * collective_.size(), share[1]});
  const std::int64_t rows = matrix.whole->extents[0];
  if (rows < padded.extent(0)) {
    const Tensor padding = padded.slice(0, rows, padded.extent(0) - rows);
    context.stream().zero(padding.data(), padding.span_bytes());
  }
  return padded;
}

bool ShardedWeights::divides(const Matrix& matrix) const {
  return matrix.whole->extents[0] % collective_.size() == 0;
}

Tensor ShardedWeights::sum_of_squares(const Context& context,
                                      std::vector<QuantizedTensor> gradients) const {
  // Every rank has the vectors' whole gradient, which must count once.
  Tensor& of_vectors = gradients.back().data;
  if (collective_.rank() != 0)
    of_vectors = context.zeros(f32, {of_vectors.extent(0), of_vectors.extent(1)});
  const ranks::Reduction partials{partial_sums_of_squares(context, gradients), ranks::Combine::sum};
  collective_.start(context.stream(), {&partials, 1});
  collective_.finish(context.stream());
  return partials.tensor;
}

void ShardedWeights::gather_weights(const Context& context) const {
  const auto gather = [&](const Matrix& matrix, const Tensor& whole) {
    const std::int64_t share = matrix.shard->extents[0];
    const ranks::Shard shard{whole, whole.slice(0, share * collective_.rank(), share)};
    cast(context, matrix.shard->value, into(shard.own));
    collective_.start_all_gather(context.stream(), {&shard, 1});
  };
  for (const Matrix& matrix : matrices_) {
    const Tensor& value = matrix.whole->value;
    if (divides(matrix)) {
      gather(matrix, value);
      continue;
    }
    // One at a time, since each takes a copy.
    const Tensor whole = padded(context, matrix, value.element());
    gather(matrix, whole);
    collective_.finish(context.stream());
    context.stream().copy(value.data(), whole.data(), value.span_bytes());
  }
  collective_.finish(context.stream());
}

}  // namespace octile::train
