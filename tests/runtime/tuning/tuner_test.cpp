#include "octile/runtime/tuning/tuner.h"

#include <gmock/gmock.h>

#include "octile/autotune/winners.h"
#include "octile/compiler/ir/functions.h"
#include "octile/ops/gemm/gemm.h"
#include "octile/runtime/device/open.h"
#include "octile/runtime/memory/dry_run.h"
#include "octile/runtime/memory/runtime.h"
#include "tests/support/scratch_folder.h"
#include "tests/support/threads.h"

namespace octile {
namespace {

using ::testing::HasSubstr;

// x *= 2, which the first candidate does to only half of each tile.
struct Doubling {
  static constexpr std::string_view kName = "doubling";
  int variant = 0;
  void fields(auto&& f) { f("variant", variant); }
};

std::vector<ops::Candidate> candidates(const Doubling&, const Target&) {
  const auto candidate = [](std::string name, int tile, int covered) {
    return ops::Candidate{std::move(name), [=] {
                            ir::Builder k("doubling");
                            const ir::Global x = k.inout("x", f32, {ir::dynamic});
                            k.grid(ceil_div(x.extent(0), tile));
                            const ir::Value first = k.program_id(0) * tile;
                            x.store({first}, x.load({first}, {1, covered}) * 2.0F);
                            return ops::Plan{{k.finish()}};
                          }};
  };
  return {candidate("half", 256, 128), candidate("small", 128, 128), candidate("large", 256, 256)};
}

class TunerTest : public ::testing::Test {
 protected:
  // Each stands for a new process on the same cache.
  [[nodiscard]] std::unique_ptr<Device> open(autotune::Settings settings = {}) const {
    settings.cache.directory = folder.path();
    return open_device(
        {.device = "cpu", .arch = "sm_80", .quiet = true, .settings = std::move(settings)});
  }

  // What the last element of a tile of ones becomes.
  static float doubled(const Context& context, Doubling problem = {}) {
    const Tensor x = context.empty(f32, {512});
    context.write(x, std::vector<float>(512, 1));
    context.run(problem, {{"x", x}});
    return context.read_floats(x).back();
  }

  ScratchFolder folder;
};

TEST_F(TunerTest, NothingIsTimedUnlessAskedFor) {
  const Runtime runtime(open());
  EXPECT_EQ(doubled(runtime.context()), 1);
  EXPECT_EQ(runtime.device().counters().timed, 0);
}

TEST_F(TunerTest, TuningOnFirstUseSparesTheUsersDataAndServesTheNextProcess) {
  const Runtime first(open({.tune_on_first_use = true}));
  EXPECT_EQ(doubled(first.context()), 2);
  EXPECT_EQ(first.device().counters().timed, 2);

  const Runtime second(open({.tune_on_first_use = true}));
  EXPECT_EQ(doubled(second.context()), 2);
  EXPECT_EQ(second.device().counters().timed, 0);
  EXPECT_THAT(autotune::winners_table(second.device().cache()), HasSubstr("sm_80\t4\tdoubling\t"));

  EXPECT_EQ(doubled(Runtime(open()).context(), {.variant = 1}), 1);
  EXPECT_EQ(doubled(Runtime(open({.winners = autotune::Winners::none})).context()), 1);
}

TEST_F(TunerTest, ThreadsThatMeetOneProblemTuneItOnce) {
  const auto device = open({.tune_on_first_use = true});
  on_threads(4, [&](int) { EXPECT_EQ(doubled(Runtime(*device).context()), 2); });
  EXPECT_EQ(device->counters().timed, 2);
}

TEST_F(TunerTest, NothingIsTimedDuringCapture) {
  const Runtime runtime(open({.tune_on_first_use = true}));
  const Tensor x = runtime.context().zeros(f32, {512});
  runtime.stream().capture([&] { runtime.context().run(Doubling{}, {{"x", x}}); });
  EXPECT_EQ(runtime.device().counters().timed, 0);
}

TEST_F(TunerTest, WarmingUpADryRunsCallsReplacesAnEarlierChoice) {
  const Runtime runtime(open());
  DryRun dry(runtime.device());
  doubled(dry.context());
  warm_up(runtime.device(), dry.calls());
  EXPECT_EQ(doubled(runtime.context()), 2);
}

TEST_F(TunerTest, SweepingTheTokenCountCompilesFewKernels) {
  const auto device = open_device({.device = "cpu",
                                   .arch = "sm_90a",
                                   .may_compile_ahead = true,
                                   .quiet = true,
                                   .settings = {}});
  DryRun dry(*device);
  const Context& context = dry.context();
  const Tensor b = context.empty(bf16, {2048, 2048});
  for (int m = 1; m <= 4096; ++m) {
    context.run(
        ops::GemmProblem{.m = ops::token_bucket(m), .n = 2048, .k = 2048},
        {{"a", context.empty(bf16, {m, 2048})}, {"b", b}, {"c", context.empty(bf16, {m, 2048})}});
  }
  dry.compile();
  EXPECT_THAT(device->counters().compiled.load(),
              ::testing::AllOf(::testing::Ge(1), ::testing::Le(12)));
}

}  // namespace
}  // namespace octile
