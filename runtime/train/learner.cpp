#include "octile/runtime/train/learner.h"

namespace octile::train {

Learner::Learner(const Context& context, const RunConfig& config)
    : batch_(config.batch),
      accumulate_(config.accumulate),
      length_(config.model.positions),
      model_(context, config.model, config.options),
      optimizer_(context, model_.parameters(), model_.scaling(), config.optimizer),
      windows_(context.zeros(i32, {config.tokens_per_step() + config.windows_per_step()})),
      loss_(context.zeros(f32, {1})) {}

void Learner::initialize(const Context& context, std::uint64_t seed) {
  model_.parameters().initialize(context, seed);
}

void Learner::feed(const Context& context, const std::vector<std::int32_t>& windows, float rate) {
  context.write(windows_, windows);
  optimizer_.set_learning_rate(context, rate);
}

void Learner::step(const Context& context) {
  context.stream().zero(loss_.data(), loss_.span_bytes());
  for (int i = 0; i < accumulate_; ++i) {
    model_.forward_backward(context, rows(i * batch_, batch_, 0), rows(i * batch_, batch_, 1),
                            loss_, 1.0F / accumulate_);
  }
  optimizer_.step(context);
}

float Learner::evaluate(const Context& context, const std::vector<std::int32_t>& windows) {
  const std::int64_t count = std::ssize(windows) / (length_ + 1);
  context.write(windows_.slice(0, 0, std::ssize(windows)), windows);
  context.stream().zero(loss_.data(), loss_.span_bytes());
  model_.evaluate(context, rows(0, count, 0), rows(0, count, 1), loss_);
  return context.read_floats(loss_).front();
}

Tensor Learner::rows(std::int64_t first, std::int64_t count, int shift) const {
  return windows_.strided({count, length_}, {length_ + 1, 1}, first * (length_ + 1) + shift);
}

}  // namespace octile::train
