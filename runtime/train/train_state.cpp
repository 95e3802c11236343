#include "octile/runtime/train/train_state.h"

#include <algorithm>

#include "octile/runtime/io/documents.h"
#include "octile/runtime/models/sparsity.h"
#include "octile/runtime/train/gradient_reducer.h"

namespace octile::train {

TrainState::TrainState(const Context& context, const RunConfig& config,
                       ranks::Collective* collective)
    : batch_(config.batch),
      accumulate_(config.accumulate),
      length_(config.length),
      collective_(collective),
      model_(context, config.model.spec(), config.options),
      optimizer_(context, model_.parameters(), model_.scaling(), config.optimizer),
      windows_(context.zeros(i32, {config.tokens_per_step() + config.windows_per_step()})),
      targets_(config.options.masked_targets ? context.zeros(i32, {windows_.size()}) : windows_),
      document_ends_(config.document_ends),
      loss_(context.zeros(f32, {1})) {
  if (config.documents) {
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

void TrainState::feed(const Context& context, const std::vector<std::int32_t>& windows,
                      float rate) {
  upload(context, windows);
  optimizer_.set_learning_rate(context, rate);
}

void TrainState::step(const Context& context) {
  context.stream().zero(loss_.data(), loss_.span_bytes());
  const float weight = 1.0F / (accumulate_ * (collective_ != nullptr ? collective_->size() : 1));
  const auto add_batch = [&](int i, const Model::DoneWith& done_with) {
    model_.forward_backward(context, rows(i * batch_, batch_, 0), rows(i * batch_, batch_, 1),
                            loss_, weight, done_with, documents(i, batch_));
  };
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
  std::ranges::transform(windows, ids.begin(), [](int id) { return id < 0 ? ~id : id; });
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
