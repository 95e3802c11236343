#include <gmock/gmock.h>

#include <cmath>
#include <limits>

#include "octile/compiler/support/error.h"
#include "octile/runtime/fp8/quantizer.h"
#include "tests/support/op_fixture.h"

namespace octile {
namespace {

using ::testing::ElementsAre;
using ::testing::FloatNear;
using ::testing::IsNan;

constexpr float kInfinity = std::numeric_limits<float>::infinity();

// One slot, and the tensor that it scales.
class ScalingTest : public DeviceTest {
 protected:
  void start(const Recipe& recipe, DType format = e4m3) {
    state_.emplace(recipe);
    quantizer_.emplace(f32, format, *state_, "x");
    state_->allocate(context());
  }

  // Returns the next step's scale.
  float update_with(float amax, int skip = 0) {
    context().write(state_->cast_state(0, true).amax, std::vector{amax});
    state_->update(context(), make_integers(context(), {1}, {skip}));
    return context().read_floats(state_->scales())[0];
  }

  std::vector<float> history() { return context().read_floats(state_->histories()); }

  // What a GEMM would take the values for.
  std::vector<float> round_trip(Mode mode, const std::vector<float>& values) {
    const Tensor x = make_tensor(context(), f32, {1, std::ssize(values)}, values);
    const QuantizedTensor quantized = quantizer_->quantize(context(), mode, x);
    std::vector<float> result = context().read_floats(quantized.data);
    for (float& value : result) value *= context().read_floats(quantized.inverse_scale)[0];
    return result;
  }

  std::optional<ScalingState> state_;
  std::optional<Quantizer> quantizer_;
};

TEST_F(ScalingTest, FollowsTheWorkedVector) {
  start({.history = 3});
  EXPECT_EQ(update_with(2), 224);
  EXPECT_THAT(history(), ElementsAre(0, 0, 2));
  EXPECT_EQ(update_with(8), 56);
  EXPECT_THAT(history(), ElementsAre(0, 2, 8));
  EXPECT_EQ(update_with(1), 56);
  EXPECT_THAT(history(), ElementsAre(0, 8, 1));
  EXPECT_EQ(update_with(0.5), 56);
  EXPECT_THAT(history(), ElementsAre(0, 1, 0.5));
  EXPECT_EQ(update_with(0.25), 448);
  EXPECT_THAT(history(), ElementsAre(0, 0.5, 0.25));
}

TEST_F(ScalingTest, MostRecentWithAMarginInE5m2) {
  start({.margin = 2, .history = 3, .amax = Recipe::Amax::most_recent}, e5m2);
  EXPECT_EQ(update_with(8), 1792);
  EXPECT_EQ(update_with(3), 14336.0F / 3);
  EXPECT_THAT(history(), ElementsAre(0, 8, 3));
}

TEST_F(ScalingTest, AHistoryOfOneIsJustCleared) {
  start({.history = 1});
  EXPECT_EQ(update_with(8), 56);
  EXPECT_EQ(update_with(2), 224);
  EXPECT_THAT(history(), ElementsAre(0));
}

TEST_F(ScalingTest, IdleAndSkippedStepsChangeNothing) {
  start({.history = 3});
  EXPECT_EQ(update_with(0), 1);
  EXPECT_EQ(update_with(4, 1), 1);
  EXPECT_FALSE(state_->is_steady());
  EXPECT_EQ(update_with(2), 224);
  EXPECT_TRUE(state_->is_steady());
  EXPECT_EQ(update_with(0), 224);
  EXPECT_EQ(update_with(64, 1), 224);
  EXPECT_THAT(history(), ElementsAre(0, 0, 2));
}

TEST_F(ScalingTest, ExtremeAmaxes) {
  start({.history = 2});
  EXPECT_EQ(update_with(1e-37F), std::numeric_limits<float>::max());
  EXPECT_EQ(update_with(2), 224);
  EXPECT_EQ(update_with(kInfinity), 224);
  EXPECT_EQ(update_with(4), 224);  // the infinity is still in the window
  EXPECT_EQ(update_with(std::nanf("")), 112);
  EXPECT_THAT(history(), ElementsAre(0, IsNan()));
  EXPECT_EQ(update_with(7), 64);
}

TEST_F(ScalingTest, ManySlotsWithLongHistories) {
  constexpr int kSlots = 70, kLength = 37, kSteps = 45;
  ScalingState state({.history = kLength});
  for (int slot = 0; slot < kSlots; ++slot) state.add_slot("x", e4m3);
  state.allocate(context());

  std::vector<std::vector<float>> amaxes;
  for (int step = 0; step < kSteps; ++step) {
    amaxes.push_back(random_floats(kSlots, step));
    for (float& amax : amaxes.back()) amax = std::abs(amax);
    context().write(state.histories()[0], amaxes.back());
    state.update(context());
  }

  std::vector<float> histories(kSlots), scales(kSlots, kInfinity);
  for (int step = kSteps - kLength; step < kSteps; ++step) {
    for (int i = 0; i < kSlots; ++i) scales[i] = std::min(scales[i], 448 / amaxes[step][i]);
    if (step == kSteps - kLength) continue;
    histories.insert(histories.end(), amaxes[step].begin(), amaxes[step].end());
  }
  EXPECT_EQ(context().read_floats(state.scales()), scales);
  EXPECT_EQ(context().read_floats(state.histories()), histories);
}

TEST_F(ScalingTest, ASlotWithNoHistoryIsScaledFromItsTensor) {
  if (!target().has_fp8()) GTEST_SKIP() << "this path has no FP8";
  start({.history = 2});
  // At a scale of 1, the first would vanish and the second would saturate.
  EXPECT_THAT(round_trip(Mode::training, {1e-9F}), ElementsAre(FloatNear(1e-9F, 1e-15F)));
  EXPECT_THAT(round_trip(Mode::training, {-896}), ElementsAre(-896));
  state_->update(context());
  // From now on the scale lags behind.
  EXPECT_THAT(round_trip(Mode::training, {1e-9F, 5000}), ElementsAre(0, 896));
  EXPECT_THAT(history(), ElementsAre(5000, 896));
}

TEST_F(ScalingTest, CurrentScalingHasNoState) {
  if (!target().has_fp8()) GTEST_SKIP() << "this path has no FP8";
  start({.scaling = Recipe::Scaling::current});
  EXPECT_THAT(round_trip(Mode::training, {7}), ElementsAre(7));
  state_->update(context());
  EXPECT_THAT(round_trip(Mode::training, {7168}), ElementsAre(7168));
  EXPECT_TRUE(state_->is_steady());
  EXPECT_TRUE(state_->state().empty());
}

TEST_F(ScalingTest, OnlyTrainingRecordsAnything) {
  if (!target().has_fp8()) GTEST_SKIP() << "this path has no FP8";
  start({.history = 2});
  round_trip(Mode::evaluation, {3});
  round_trip(Mode::evaluation, {kInfinity});
  EXPECT_THAT(history(), ElementsAre(0, 0));
  EXPECT_THAT(context().read_integers(state_->non_finite()), ElementsAre(0));
  round_trip(Mode::training, {kInfinity});
  EXPECT_THAT(context().read_integers(state_->non_finite()), ElementsAre(1));
}

TEST_F(ScalingTest, MonitoringCountsSaturationAndUnderflow) {
  if (!target().has_fp8()) GTEST_SKIP() << "this path has no FP8";
  start({});
  update_with(1);
  round_trip(Mode::training, {9});
  state_->set_monitoring(true);
  round_trip(Mode::evaluation, {9});
  round_trip(Mode::training, {-7, 0.5, 1e-9F, 0.25, 0.01F});
  round_trip(Mode::training, {2, -0.5, 3});
  const RangeUse use = state_->take_range_use(context()).at(0);
  EXPECT_EQ(use.saturated, 3.0F / 8);
  EXPECT_EQ(use.underflowed, 1.0F / 8);
  EXPECT_EQ(state_->take_range_use(context()).at(0).saturated, 0);
}

TEST_F(ScalingTest, RejectsARecipeThatMakesNoSense) {
  EXPECT_THROW(ScalingState({.history = 0}), InputError);
  EXPECT_THROW(ScalingState({.margin = -1}), InputError);
}

}  // namespace
}  // namespace octile
