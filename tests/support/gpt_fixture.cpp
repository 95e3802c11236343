#include "tests/support/gpt_fixture.h"

#include <cmath>
#include <random>

namespace octile {

GptHarness::GptHarness(const Context& context, const GptConfig& config, const GptOptions& options,
                       int batch, int length)
    : context(context),
      model(context, config, options),
      optimizer(context, model.parameters(), model.scaling()),
      batch(context.empty(i32, {batch, length + 1})),
      tokens(this->batch.slice(1, 0, length)),
      targets(this->batch.slice(1, 1, length)),
      loss_sum(context.zeros(f32, {1})) {
  model.parameters().initialize(context, 1);
  optimizer.set_learning_rate(context, 3e-4F);
  draw_batch(0);
}

void GptHarness::draw_batch(std::uint64_t seed) {
  std::mt19937_64 engine(seed);
  std::vector<std::int32_t> ids(batch.size());
  for (std::int32_t& id : ids) id = static_cast<std::int32_t>(engine() % model.config().vocabulary);
  context.write(batch, ids);
}

void GptHarness::forward_backward(float weight) {
  context.stream().zero(loss_sum.data(), loss_sum.span_bytes());
  model.forward_backward(context, tokens, targets, loss_sum, weight);
}

void GptHarness::step() {
  forward_backward();
  optimizer.step(context);
}

float GptHarness::evaluate() {
  const Tensor sum = context.zeros(f32, {1});
  model.evaluate(context, tokens, targets, sum);
  return context.read_floats(sum)[0];
}

void GptHarness::copy_weights_from(const GptHarness& other) {
  for (const auto& [name, from] : other.model.parameters().state()) {
    const Tensor& to = model.parameters().at(name).value;
    if (from.element() == to.element()) {
      context.stream().copy(to.data(), from.data(), from.span_bytes());
    } else {
      context.write(to, context.read_floats(from));
    }
  }
  model.parameters().changed();
}

GptHarness::Values GptHarness::gradients() const {
  Values values;
  for (const Parameter& parameter : model.parameters()) {
    std::vector<float>& gradient = values[parameter.name] = context.read_floats(parameter.gradient);
    if (!parameter.gradient_inverse_scale) continue;
    const float unit = context.read_floats(parameter.gradient_inverse_scale)[0];
    for (float& value : gradient) value *= unit;
  }
  return values;
}

std::vector<NamedTensor> GptHarness::state() const {
  std::vector<NamedTensor> all;
  for (const auto& part :
       {model.parameters().state(), model.scaling().state(), optimizer.state()}) {
    all.insert(all.end(), part.begin(), part.end());
  }
  return all;
}

GptHarness::Values GptHarness::snapshot() const {
  Values values;
  for (const auto& [name, tensor] : state()) {
    if (is_float(tensor.element())) values[name] = context.read_floats(tensor);
  }
  return values;
}

Likeness likeness(const std::vector<float>& actual, const std::vector<float>& expected) {
  double product = 0, actual_squares = 0, expected_squares = 0;
  for (std::size_t i = 0; i < expected.size(); ++i) {
    const double a = actual.at(i), e = expected[i];
    product += a * e;
    actual_squares += a * a;
    expected_squares += e * e;
  }
  return {product / std::sqrt(actual_squares * expected_squares),
          std::sqrt(actual_squares / expected_squares)};
}

}  // namespace octile
