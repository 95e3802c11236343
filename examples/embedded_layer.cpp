// One of Octile's layers inside another program, which has its own data, loss and training loop.
// An MLP in FP8 learns to multiply each feature by its neighbour.
#include <fmt/core.h>

#include <algorithm>
#include <random>

#include "octile/runtime/device/open.h"
#include "octile/runtime/memory/runtime.h"
#include "octile/runtime/nn/layer_norm_mlp.h"
#include "octile/runtime/train/optimizer.h"

namespace {

using namespace octile;

constexpr int kTokens = 256, kWidth = 16, kHidden = 128, kSteps = 200;

struct Loss {
  double value = 0;
  std::vector<float> gradient;
};

Loss mean_squared_error(const std::vector<float>& x, const std::vector<float>& y) {
  Loss loss;
  for (std::size_t i = 0; i < y.size(); ++i) {
    const float error = y[i] - x[i] * x[i ^ 1];
    loss.value += double{error} * error / y.size();
    loss.gradient.push_back(2 * error / y.size());
  }
  return loss;
}

bool train() {
  const Runtime runtime(open_device());
  const Context& context = runtime.context();
  const Precision precision = context.target().has_fp8() ? Precision::fp8 : Precision::fp32;

  Parameters parameters;
  ScalingState scaling;
  const Scope scope(parameters, scaling, precision);
  const LayerNormMlp mlp(scope, kWidth, kHidden);
  parameters.allocate(context);
  scaling.allocate(context);
  parameters.initialize(context, /*seed=*/1);
  AdamW optimizer(context, parameters, scaling);
  optimizer.set_learning_rate(context, 1e-2F);

  const Tensor x = context.empty(scope.activation(), {kTokens, kWidth});
  const Tensor d_y = context.empty(scope.activation(), {kTokens, kWidth});
  std::mt19937 random;
  std::vector<float> batch(x.size());
  std::vector<double> losses;
  for (int step = 0; step < kSteps; ++step) {
    std::ranges::generate(batch, [&] { return random() % 2 == 0 ? 1.0F : -1.0F; });
    context.write(x, batch);

    auto [y, saved] = mlp.forward(context, Mode::training, x);
    const Loss loss = mean_squared_error(batch, context.read_floats(y));
    context.write(d_y, loss.gradient);
    std::ignore = mlp.backward(context, std::move(saved), d_y);  // the gradient of x
    optimizer.step(context);
    losses.push_back(loss.value);
  }

  fmt::print("{} on {}: the loss fell from {:.3f} to {:.3f}\n", name_of(precision),
             runtime.device().name(), losses.front(), losses.back());
  return losses.back() < losses.front() / 10;
}

}  // namespace

int main() {
  try {
    return train() ? 0 : 1;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}
