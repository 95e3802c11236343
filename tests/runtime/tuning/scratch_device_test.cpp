#include "octile/runtime/tuning/scratch.h"

#include <gmock/gmock.h>

#include <cmath>
#include <numeric>

#include "octile/autotune/example_call.h"
#include "octile/ops/cast.h"
#include "octile/runtime/device/routine.h"
#include "octile/runtime/tuning/profile.h"
#include "tests/support/device_fixture.h"

namespace octile {
namespace {

class ScratchTest : public DeviceTest {
 protected:
  const ops::Cast problem{.rows = 300, .columns = 500, .output = f32};
  const autotune::Call call = autotune::example_call(problem);
};

TEST_F(ScratchTest, NoiseIsStandardNormalAndTheSameAsTheInterpreters) {
  const Scratch scratch(context(), call), on_cpu(cpu_context(), call);
  const std::vector<float> x = context().read_floats(scratch.tensor("x"));
  EXPECT_NEAR(std::accumulate(x.begin(), x.end(), 0.0) / x.size(), 0, 0.01);
  EXPECT_NEAR(std::inner_product(x.begin(), x.end(), x.begin(), 0.0) / x.size(), 1, 0.02);
  EXPECT_LT(relative_error(x, cpu_context().read_floats(on_cpu.tensor("x"))), 1e-3);
}

TEST_F(ScratchTest, FingerprintsKeepTheDistanceBetweenResults) {
  const Scratch scratch(context(), call);
  const auto routine = choose_routine(context().device(), problem);
  const auto run = [&] { context().run(*routine, scratch.arguments(0)); };
  const autotune::Fingerprint whole = scratch.result(routine->plan(), run);
  EXPECT_EQ(distance(scratch.result(routine->plan(), run), whole), 0);
  EXPECT_FALSE(agree(scratch.result(routine->plan(), [] {}), whole));

  // Losing 3 rows of 300 moves the result by a tenth of its norm.
  const autotune::Fingerprint holed = scratch.result(routine->plan(), [&] {
    run();
    context().write(scratch.tensor("y").slice(0, 100, 3), std::vector<float>(1500));
  });
  EXPECT_NEAR(distance(holed, whole), 0.1, 0.015);
}

TEST_F(ScratchTest, ResultsThatOverflowAlikeAgreeButNaNsDoNot) {
  const Scratch scratch(context(), call);
  const auto routine = choose_routine(context().device(), problem);
  const auto with = [&](float value) {
    return scratch.result(routine->plan(), [&] {
      context().write(scratch.tensor("y").slice(0, 0, 1), std::vector<float>(500, value));
    });
  };
  EXPECT_TRUE(agree(with(INFINITY), with(INFINITY)));
  EXPECT_FALSE(agree(with(INFINITY), with(-INFINITY)));
  EXPECT_FALSE(agree(with(NAN), with(NAN)));
}

TEST_F(ScratchTest, AProfileCountsEachProblemsUsesAndBytes) {
  const Scratch scratch(context(), call);
  const std::vector<ProfileRow> rows = profile(context(), [&](const Context& profiled) {
    for (int run = 0; run < 3; ++run) profiled.run(problem, scratch.arguments(run));
  });
  ASSERT_EQ(rows.size(), 1);
  EXPECT_EQ(rows[0].name, "cast rows=300 columns=500 output=f32");
  EXPECT_EQ(rows[0].count, 3);
  EXPECT_EQ(rows[0].bytes, 3 * 300 * 500 * (2 + 4));
}

}  // namespace
}  // namespace octile
