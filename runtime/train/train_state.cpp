#include "octile/runtime/train/train_state.h"

#include <algorithm>
#include <numeric>

#include "octile/runtime/fp8/padding.h"
#include "octile/runtime/io/documents.h"
#include "octile/runtime/models/sparsity.h"
#include "octile/runtime/train/gradient_reducer.h"

namespace octile::train {
namespace {

bool is_sharded(const RunConfig& config, const ranks::Collective* collective) {
  return config.shard && collective != nullptr;
}

DType reduce_type(const RunConfig& config) {
  return config.reduce_dtype == ReduceType::bf16 ? bf16 : f32;
}

TrainingOptions options_of(const RunConfig& config, const ranks::Collective* collective) {
  TrainingOptions options = config.options;
  options.lora = config.lora.options(config.model);
  options.master_weights = !is_sharded(config, collective);
  // Gradients that micro-batches or ranks add to stay in f32. Shards take each batch's on its own.
  options.single_pass &= options.master_weights ? config.accumulate == 1 && collective == nullptr
                                                : reduce_type(config) == bf16;
  // Each chunk of the head reads and writes the weight's whole gradient. On an H100, FP8 products
  // of fewer tokens than this are too short to hide that.
  constexpr std::int64_t kFewestTokens = 4096;
  const bool has_room = options.memory != Memory::lean && !options.recompute;
  if (options.fp8_head && options.precision == Precision::fp8 && has_room &&
      options.logits_at_once < kFewestTokens * config.model.spec().vocabulary) {
    options.logits_at_once *= 2;
  }
  return options;
}

}  // namespace

TrainState::TrainState(const Context& context, const RunConfig& config,
                       ranks::Collective* collective)
    : batch_(config.batch),
      accumulate_(config.accumulate),
      length_(config.length),
      is_padded_(config.options.masked_targets && !config.documents),
      collective_(collective),
      model_(context, config.model.spec(), options_of(config, collective)),
      shards_(
          is_sharded(config, collective)
              ? std::make_unique<ShardedWeights>(context, model_, *collective, reduce_type(config))
              : nullptr),
      optimizer_(context, optimized_parameters(), model_.scaling(), config.optimizer),
      windows_(context.zeros(i32, {config.tokens_per_step() + config.windows_per_step()})),
      targets_(config.options.masked_targets ? context.zeros(i32, {windows_.size()}) : windows_),
      document_ends_(config.document_ends),
      loss_(context.zeros(f32, {1})) {
  if (config.options.masked_targets) normalization_.target_count = context.zeros(f32, {1});
  if (is_padded_ && model_.spec().has_experts()) {
    normalization_.token_weights = context.zeros(f32, {config.tokens_per_step()});
  }
  if (config.documents || config.is_packed) {
    cu_seqlens_ = context.zeros(
        i32, {accumulate_ * (std::int64_t{batch_} * io::most_documents(length_) + 1)});
    positions_ = context.zeros(i32, {config.tokens_per_step()});
  }
  for (const std::string& linear : models::sparse_linears(model_.spec(), config.sparse)) {
    const Parameter& weight = model_.parameters().at(linear + ".weight");
    masks_.push_back({weight.name, optimizer_.add_mask(context, weight)});
  }
}

void TrainState::initialize(const Context& context, std::uint64_t seed) {
  model_.parameters().initialize(context, seed);
}

void TrainState::prune(const Context& context) {
  for (const auto& [name, mask] : masks_) {
    const Tensor& weight = model_.parameters().at(name).value;
    const models::HostTensor dense = models::HostTensor::of(context, weight);
    context.upload(mask, models::sparse_mask(dense));
    models::pruned(dense).upload(context, weight);
  }
  model_.parameters().changed();
}

std::int64_t TrainState::feed(const Context& context, const std::vector<std::int32_t>& windows,
                              float rate, const ranks::World& world) {
  upload(context, windows);
  optimizer_.set_learning_rate(context, rate);
  if (normalization_.target_count) upload_target_count(context, windows, world);
  if (is_padded_) return upload_token_weights(context, windows, world);
  return std::int64_t{batch_} * accumulate_ * length_ * world.size();
}

void TrainState::step(const Context& context) {
  context.stream().zero(loss_.data(), loss_.span_bytes());
  const float weight = 1.0F / (accumulate_ * (collective_ != nullptr ? collective_->size() : 1));
  const auto add_batch = [&](int i, const Model::DoneWith& done_with) {
    const PaddingScope scope([&](const PaddingScope::Mask&) { return padding(i); });
    model_.forward_backward(context, rows(i * batch_, batch_, 0), rows(i * batch_, batch_, 1),
                            loss_, weight, done_with, documents(i, batch_), normalization(i));
  };
  if (shards_) {
    for (int i = 0; i < accumulate_; ++i) {
      add_batch(i, [&](std::string_view prefix) { shards_->scatter_gradients(context, prefix); });
      shards_->scatter_gradients(context, "");
    }
    shards_->receive_gradients(context);
    GradientReducer(context, model_, *collective_).finish(loss_);
    return shards_->step(context, optimizer_);
  }

  const int last = accumulate_ - 1;
  for (int i = 0; i < last; ++i) add_batch(i, {});
  if (collective_ == nullptr) {
    add_batch(last, {});
  } else {
    GradientReducer reducer(context, model_, *collective_);
    add_batch(last, [&](std::string_view prefix) { reducer.send_gradients(prefix); });
    reducer.finish(loss_);
  }
  optimizer_.step(context);
}

float TrainState::evaluate(const Context& context, const std::vector<std::int32_t>& windows) {
  const std::int64_t count = std::ssize(windows) / (length_ + 1);
  upload(context, windows);
  context.stream().zero(loss_.data(), loss_.span_bytes());
  model_.evaluate(context, rows(0, count, 0), rows(0, count, 1), loss_, 1, documents(0, count));
  return context.read_floats(loss_).front();
}

void TrainState::upload(const Context& context, const std::vector<std::int32_t>& windows) {
  const std::int64_t count = std::ssize(windows);
  if (cu_seqlens_) upload_documents(context, windows);
  if (!model_.options().masked_targets) return context.write(windows_.slice(0, 0, count), windows);
  std::vector<std::int32_t> ids(count);
  std::ranges::transform(windows, ids.begin(), io::id_of);
  context.write(windows_.slice(0, 0, count), ids);
  std::ranges::transform(windows, ids.begin(), [](int id) { return std::max(id, -1); });
  context.write(targets_.slice(0, 0, count), ids);
}

void TrainState::upload_documents(const Context& context, std::span<const std::int32_t> windows) {
  const std::size_t per_batch = static_cast<std::size_t>(batch_) * (length_ + 1);
  io::DocumentLayout all;
  for (std::size_t first = 0; first < windows.size(); first += per_batch) {
    const auto [starts, positions] =
        io::lay_out_documents(windows.subspan(first, std::min(per_batch, windows.size() - first)),
                              length_, document_ends_);
    all.cu_seqlens.insert(all.cu_seqlens.end(), starts.begin(), starts.end());
    all.positions.insert(all.positions.end(), positions.begin(), positions.end());
  }
  context.write(cu_seqlens_.slice(0, 0, std::ssize(all.cu_seqlens)), all.cu_seqlens);
  context.write(positions_.slice(0, 0, std::ssize(all.positions)), all.positions);
}

void TrainState::upload_target_count(const Context& context, std::span<const std::int32_t> windows,
                                     const ranks::World& world) {
  const double targets =
      world.reduced<double>(io::count_scored(windows, length_), ranks::Combine::sum);
  const double mean = std::max(targets, 1.0) / (accumulate_ * world.size());
  context.write(normalization_.target_count, std::vector{static_cast<float>(mean)});
}

std::int64_t TrainState::upload_token_weights(const Context& context,
                                              std::span<const std::int32_t> windows,
                                              const ranks::World& world) {
  lengths_.clear();
  for (; !windows.empty(); windows = windows.subspan(length_ + 1)) {
    lengths_.push_back(io::count_unpadded(windows.first(length_ + 1)));
  }
  const double tokens =
      world.reduced(std::accumulate(lengths_.begin(), lengths_.end(), 0.0), ranks::Combine::sum);
  if (normalization_.token_weights) {
    std::vector<float> weights(lengths_.size() * length_);
    for (std::size_t i = 0; i < lengths_.size(); ++i) {
      std::fill_n(&weights[i * length_], lengths_[i], accumulate_ * world.size() / tokens);
    }
    context.write(normalization_.token_weights, weights);
  }
  return static_cast<std::int64_t>(tokens);
}

LossNormalization TrainState::normalization(int batch) const {
  const auto& [count, weights] = normalization_;
  const std::int64_t tokens = std::int64_t{batch_} * length_;
  return {count, weights ? weights.slice(0, batch * tokens, tokens) : Tensor()};
}

std::vector<bool> TrainState::padding(int batch) const {
  std::vector<bool> mask;
  if (lengths_.empty()) return mask;
  for (const std::int64_t length : std::span(lengths_).subspan(batch * batch_, batch_)) {
    mask.insert(mask.end(), length, false);
    mask.insert(mask.end(), length_ - length, true);
  }
  return mask;
}

Documents TrainState::documents(int batch, std::int64_t count) const {
  if (!cu_seqlens_) return {};
  const std::int64_t starts = count * io::most_documents(length_) + 1;
  return {cu_seqlens_.slice(0, batch * starts, starts),
          positions_.strided({count, length_}, {length_, 1}, batch * count * length_)};
}

Tensor TrainState::rows(std::int64_t first, std::int64_t count, int shift) const {
  const Tensor& from = shift == 0 ? windows_ : targets_;
  return from.strided({count, length_}, {length_ + 1, 1}, first * (length_ + 1) + shift);
}

}  // namespace octile::train
