#include <gmock/gmock.h>

#include <cmath>

#include "octile/runtime/memory/dry_run.h"
#include "octile/runtime/memory/pool.h"
#include "octile/runtime/nn/grouped_linear.h"
#include "tests/support/op_fixture.h"
#include "tests/support/rejects.h"

namespace octile {
namespace {

using ::testing::Each;
using Scaling = Recipe::Scaling;

constexpr int kInputs = 136, kOutputs = 144;
constexpr Scaling kRecipes[] = {Scaling::delayed, Scaling::current, Scaling::block};

// The output, and the gradients of the input, the weight and the bias.
template <class T>
using Pass = std::array<std::vector<T>, 4>;

// A Linear if there is one group, and otherwise a GroupedLinear.
class Subject {
 public:
  Subject(const Context& context, Precision precision, Scaling scaling, int groups,
          const LinearOptions& options = {})
      : context_(context), activation_(activation_type(precision)), scaling_({.scaling = scaling}) {
    const Scope scope(parameters_, scaling_, precision);
    if (groups == 1) {
      dense_.emplace(scope, kInputs, kOutputs, options);
    } else {
      grouped_.emplace(scope, groups, kInputs, kOutputs, options);
    }
    parameters_.allocate(context);
    scaling_.allocate(context);
    context.write(parameters_.at("weight").value,
                  weight = random_floats(groups * kOutputs * kInputs, 1));
    context.write(parameters_.at("bias").value, bias = random_floats(groups * kOutputs, 2));
  }

  // The scales move between the two passes, as they do under a framework.
  Pass<float> run(const std::vector<std::int32_t>& sizes, const std::vector<float>& x,
                  const std::vector<float>& d_y) {
    const std::int64_t tokens = std::ssize(x) / kInputs;
    const Tensor in = make_tensor(context_, activation_, {tokens, kInputs}, x);
    const Tensor gradient = make_tensor(context_, activation_, {tokens, kOutputs}, d_y);
    parameters_.clear_gradients(context_);
    const auto finish = [&](const auto& layer, const auto& forward) -> Pass<float> {
      scaling_.update(context_);
      const Tensor d_x = layer.backward(context_, forward.saved, gradient);
      scaling_.update(context_);
      return {context_.read_floats(forward.output), context_.read_floats(d_x),
              context_.read_floats(parameters_.at("weight").gradient),
              context_.read_floats(parameters_.at("bias").gradient)};
    };
    if (dense_) return finish(*dense_, dense_->forward(context_, Mode::training, in));
    const Tensor splits = make_integers(context_, {std::ssize(sizes)}, sizes);
    return finish(*grouped_, grouped_->forward(context_, Mode::training, in, splits));
  }

  std::vector<float> weight, bias;

 private:
  const Context& context_;
  DType activation_;
  Parameters parameters_;
  ScalingState scaling_;
  std::optional<Linear> dense_;
  std::optional<GroupedLinear> grouped_;
};

Pass<double> reference(const Subject& layer, const std::vector<std::int32_t>& sizes,
                       const std::vector<float>& x, const std::vector<float>& d_y) {
  Pass<double> pass = {std::vector<double>(d_y.size()), std::vector<double>(x.size()),
                       std::vector<double>(layer.weight.size()),
                       std::vector<double>(layer.bias.size())};
  auto& [y, d_x, d_weight, d_bias] = pass;
  int token = 0;
  for (int group = 0; group < sizes.size(); ++group) {
    for (const int end = token + sizes[group]; token < end; ++token) {
      const float* in = &x[token * kInputs];
      double* d_in = &d_x[token * kInputs];
      for (int output = 0; output < kOutputs; ++output) {
        const int row = group * kOutputs + output;
        const float* w = &layer.weight[row * kInputs];
        double* d_w = &d_weight[row * kInputs];
        const double gradient = d_y[token * kOutputs + output];
        double total = layer.bias[row];
        for (int i = 0; i < kInputs; ++i) {
          total += 1.0 * in[i] * w[i];
          d_in[i] += gradient * w[i];
          d_w[i] += gradient * in[i];
        }
        y[token * kOutputs + output] = total;
        d_bias[row] += gradient;
      }
    }
  }
  return pass;
}

class LinearTest : public DeviceTest {
 protected:
  void SetUp() override {
    DeviceTest::SetUp();
    if (!IsSkipped() && !target().has_fp8()) GTEST_SKIP() << "this path has no FP8";
  }

  // Each step reuses the last one's memory and scales. Tokens beyond the sizes belong to no group.
  static void expect_steps(Subject& layer, double tolerance, int spare_tokens,
                           const std::vector<std::vector<std::int32_t>>& steps) {
    for (const std::vector<std::int32_t>& sizes : steps) {
      SCOPED_TRACE(::testing::PrintToString(sizes));
      int tokens = spare_tokens;
      for (const int size : sizes) tokens += size;
      const std::vector<float> x = representable_floats(bf16, tokens * kInputs, 3, 100);
      const std::vector<float> d_y = representable_floats(bf16, tokens * kOutputs, 4, 1e-7F);
      const Pass<float> actual = layer.run(sizes, x, d_y);
      const Pass<double> expected = reference(layer, sizes, x, d_y);
      for (int i = 0; i < 4; ++i) EXPECT_LE(relative_error(actual[i], expected[i]), tolerance) << i;
      for (int group = 0; group < sizes.size(); ++group) {
        if (sizes[group] != 0) continue;
        const auto first = actual[2].begin() + group * kOutputs * kInputs;
        EXPECT_EQ(std::count(first, first + kOutputs * kInputs, 0), kOutputs * kInputs);
      }
    }
  }
};

TEST_F(LinearTest, FollowsTheReferenceUnderEachRecipe) {
  for (const Scaling recipe : kRecipes) {
    Subject layer(context(), Precision::fp8, recipe, 1);
    expect_steps(layer, 0.08, 0, {{150}, {9}, {0}, {1}});
  }
}

TEST_F(LinearTest, GroupsMayBeEmptyOrStartLate) {
  const std::vector<std::vector<std::int32_t>> steps = {
      {0, 140, 0}, {5, 1, 129}, {0, 0, 0}, {0, 0, 9}, {128, 0, 0}};
  for (const Scaling recipe : kRecipes) {
    Subject layer(context(), Precision::fp8, recipe, 3);
    expect_steps(layer, 0.08, 0, steps);
  }
  Subject half(context(), Precision::bf16, {}, 3);
  expect_steps(half, 5e-3, 7, steps);
  Subject exact(context(), Precision::fp32, {}, 3);
  expect_steps(exact, 1e-5, 0, steps);
}

TEST_F(LinearTest, RejectsGroupsThatDoNotFit) {
  Subject layer(context(), Precision::bf16, {}, 2);
  const std::vector<float> x(4 * kInputs), d_y(4 * kOutputs);
  EXPECT_THROW(layer.run({3, 2}, x, d_y), InputError);
  EXPECT_REJECTS(layer.run({1, 1, 2}, x, d_y), "has 2 groups, not 3");
  Parameters parameters;
  ScalingState scaling;
  EXPECT_REJECTS(GroupedLinear(Scope(parameters, scaling, Precision::fp8), 2, 8, 24),
                 "multiple of 16 outputs");
}

TEST_F(LinearTest, ZerosStayZerosUnderEachRecipe) {
  for (const Scaling recipe : kRecipes) {
    Subject layer(context(), Precision::fp8, recipe, 1);
    for (int step = 0; step < 2; ++step) {
      const Pass<float> pass =
          layer.run({}, std::vector<float>(kInputs), std::vector<float>(kOutputs));
      EXPECT_LE(relative_error(pass[0], layer.bias), rounding_error(bf16));
      for (int i = 1; i < 4; ++i) EXPECT_THAT(pass[i], Each(0));
    }
  }
}

TEST_F(LinearTest, SavingTheOriginalInputChangesNoBit) {
  for (const Scaling recipe : kRecipes) {
    for (const int groups : {1, 2}) {
      Subject plain(context(), Precision::fp8, recipe, groups);
      Subject saving(context(), Precision::fp8, recipe, groups, {.save_original_input = true});
      for (int step = 1; step <= 3; ++step) {
        // Growing, so that every update moves the scale.
        const std::vector<float> x = random_floats(40 * kInputs, step, 1.3F * step);
        const std::vector<float> d_y = random_floats(40 * kOutputs, 9);
        const Pass<float> expected = plain.run({9, 31}, x, d_y),
                          actual = saving.run({9, 31}, x, d_y);
        for (int i = 0; i < 3; ++i)
          EXPECT_TRUE(actual[i] == expected[i]) << i << " at step " << step;
      }
    }
  }
}

TEST_F(LinearTest, SavingTheOriginalInputSparesAForwardPassAByteAnElement) {
  constexpr int kLayers = 6, kTokens = 4096, kWidth = 256;
  const auto peak_bytes = [&](bool save_original_input) {
    DryRun dry(context().device());
    Parameters parameters;
    ScalingState scaling;
    const Linear layer(Scope(parameters, scaling, Precision::fp8), kWidth, kWidth,
                       {.save_original_input = save_original_input});
    parameters.allocate(dry.context());
    scaling.allocate(dry.context());
    std::vector<Forward<Linear::Saved>> chain = {{dry.context().empty(bf16, {kTokens, kWidth})}};
    for (int i = 0; i < kLayers; ++i)
      chain.push_back(layer.forward(dry.context(), Mode::training, chain.back().output));
    return static_cast<double>(dry.peak_bytes());
  };
  // A byte for each element of each input.
  EXPECT_NEAR((peak_bytes(false) - peak_bytes(true)) / (kLayers * kTokens * kWidth), 1, 0.01);
}

// What a device gives to both passes through a chain of layers, whose inputs the caller keeps.
struct Chain {
  static constexpr int kLayers = 12, kTokens = 1024, kWidth = 128;

  [[nodiscard]] double peak_bytes(bool save_original_input) const {
    Device& device = shared.device();
    Pool pool(device);
    const Context context(device, shared.stream(), pool);
    device.reset_peak();
    const std::size_t before = device.peak_bytes();

    Parameters parameters;
    ScalingState state({.scaling = recipe});
    const Scope scope(parameters, state, Precision::fp8);
    const LinearOptions options = {.save_original_input = save_original_input};
    const auto run = [&](const auto& layer, const auto&... sizes) {
      parameters.allocate(context);
      state.allocate(context);
      context.write(parameters.at("weight").value,
                    random_floats(parameters.at("weight").value.size(), 1, 0.1F));
      context.write(parameters.at("bias").value,
                    random_floats(parameters.at("bias").value.size(), 2));
      const Tensor x = random_tensor(context, bf16, {kTokens, kWidth}, 3);
      std::vector passes = {layer.forward(context, Mode::training, x, sizes...)};
      while (passes.size() < kLayers) {
        passes.push_back(layer.forward(context, Mode::training, passes.back().output, sizes...));
      }
      for (Tensor gradient = x; !passes.empty(); passes.pop_back()) {
        gradient = layer.backward(context, passes.back().saved, gradient);
      }
      context.stream().synchronize();
    };
    if (is_grouped) {
      run(GroupedLinear(scope, 2, kWidth, kWidth, options),
          make_integers(context, {2}, {300, kTokens - 300}));
    } else {
      run(Linear(scope, kWidth, kWidth, options));
    }
    return static_cast<double>(device.peak_bytes() - before);
  }

  const Context& shared;
  Scaling recipe;
  bool is_grouped;
};

TEST_F(LinearTest, SavingTheOriginalInputLowersThePeakWhereItIsKeptAnyway) {
  for (const Scaling recipe : kRecipes) {
    for (const bool is_grouped : {false, true}) {
      SCOPED_TRACE(::testing::PrintToString(std::pair(static_cast<int>(recipe), is_grouped)));
      const Chain chain{context(), recipe, is_grouped};
      const double fp8_copies =
          (chain.peak_bytes(false) - chain.peak_bytes(true)) / (Chain::kTokens * Chain::kWidth);
      // One layer at a time makes its copy again, a grouped one from a padded BF16 copy.
      EXPECT_GE(std::round(fp8_copies), Chain::kLayers - (is_grouped ? 3 : 1));
      // Padding and block scales make a copy larger.
      EXPECT_LE(fp8_copies, Chain::kLayers * (is_grouped ? 1.3 : 1.04));
    }
  }
}

}  // namespace
}  // namespace octile
