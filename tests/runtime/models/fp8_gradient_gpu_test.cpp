#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "tests/support/gpt_fixture.h"

namespace octile {
namespace {

using Fp8GradientTest = DeviceTest;

// Adam hides a gradient's scale, so a falling loss does not show that the scaling is right.
TEST_F(Fp8GradientTest, FollowsBf16OnGpt2AtItsFullBatch) {
  constexpr GptConfig kGpt2{50257, 1024, 768, 12, 12, true};
  constexpr std::size_t kBytesNeeded = std::size_t{30} << 30;
  if (!target().has_fp8()) GTEST_SKIP() << "this path has no FP8";
  if (context().device().available_bytes() < kBytesNeeded) GTEST_SKIP() << "needs 30 GiB";

  GptHarness quarter(context(), kGpt2, {Precision::fp8}, 32, 1024);
  GptHarness half(context(), kGpt2, {Precision::bf16}, 32, 1024);
  for (int step = 1; step <= 20; ++step) {
    quarter.draw_batch(step);
    quarter.forward_backward();
    if (step == 1 || step == 20) {
      half.copy_weights_from(quarter);
      half.draw_batch(step);
      half.forward_backward();

      double worst_cosine = 1, worst_norm = 0;
      for (const Parameter& weight : quarter.model.parameters()) {
        if (!weight.is_matrix() || !weight.name.starts_with("blocks.")) continue;
        const Likeness found =
            likeness(context().read_floats(weight.gradient),
                     context().read_floats(half.model.parameters().at(weight.name).gradient));
        EXPECT_GE(found.cosine, 0.98) << weight.name << " at step " << step;
        EXPECT_NEAR(found.norm_ratio, 1, 0.05) << weight.name << " at step " << step;
        worst_cosine = std::min(worst_cosine, found.cosine);
        worst_norm = std::max(worst_norm, std::abs(found.norm_ratio - 1));
      }
      fmt::print("step {}: worst cosine {:.4f}, worst norm off by {:.2f}%, loss {:.4f} / {:.4f}\n",
                 step, worst_cosine, 100 * worst_norm, quarter.loss(), half.loss());
      half.model.parameters().clear_gradients(context());
    }
    quarter.optimizer.step(context());
  }
  EXPECT_EQ(quarter.optimizer.status(context()).skipped_steps, 0);
}

}  // namespace
}  // namespace octile
