#include "octile/runtime/ranks/collective.h"

#include "octile/runtime/train/trainer.h"
#include "tests/support/device_fixture.h"

namespace octile::train {
namespace {

// Stands in for a second rank with the same data. A sum that starts before its gradient is
// complete, or that never starts, leaves too little.
class Twin final : public ranks::Collective {
 public:
  explicit Twin(const Context& context) : Collective(2), context_(context) {}

  void start(Stream& /*stream*/, std::span<const ranks::Reduction> reductions) override {
    ++starts;
    for (const auto& [tensor, how] : reductions) {
      if (how == ranks::Combine::sum) {
        std::vector<float> values = context_.read_floats(tensor);
        for (float& value : values) value *= 2;
        context_.write(tensor, values);
      } else if (meets_infinity && tensor.element() == i32) {
        context_.write(tensor, std::vector{1});
      }
    }
  }
  void start_reduce_scatter(Stream&, std::span<const ranks::Shard>) override { FAIL(); }
  void start_all_gather(Stream&, std::span<const ranks::Shard>) override { FAIL(); }
  void finish(Stream& /*stream*/) override {}

  int starts = 0;
  bool meets_infinity = false;

 private:
  const Context& context_;
};

class CollectiveTest : public DeviceTest {
 protected:
  using Settings = std::vector<std::pair<std::string, std::string>>;

  static Job job_with(const Settings& settings) {
    Request request{{{"preset", "", {"tiny"}}, {"batch", "", {"2"}}}};
    for (const auto& [key, value] : settings) request.flags.push_back({key, key, {value}});
    return prepare(request, context().device().info());
  }

  static void take_step(TrainState& state, const Job& job) {
    state.initialize(context(), 0);
    state.feed(context(), io::read_batch(*job.training, 0, job.config.windows_per_step()), 1e-3F);
    state.step(context());
  }
};

TEST_F(CollectiveTest, EachGradientIsSentOnceAsSoonAsItIsComplete) {
  for (const Settings& settings :
       std::vector<Settings>{{{"accumulate", "2"}},
                             {{"memory", "lean"}},
                             {{"experts", "4"}},
                             {{"tied_head", "true"}, {"recompute", "true"}},
                             {{"family", "llama"}}}) {
    if (settings.front().second == "lean" && !allows_lean()) continue;
    SCOPED_TRACE(settings.front().first);
    Job job = job_with(settings);
    job.config.options.single_pass = false;  // as for several ranks, whose gradients are f32
    Twin twin(context());
    TrainState alone(context(), job.config), paired(context(), job.config, &twin);
    take_step(alone, job);
    take_step(paired, job);

    const models::ModelSettings& model = job.config.model;
    EXPECT_EQ(twin.starts, (model.tied_head ? 0 : 1) + model.layers + 1);
    EXPECT_NEAR(context().read_floats(paired.loss())[0], context().read_floats(alone.loss())[0],
                1e-5);
    const std::vector<NamedTensor> expected = alone.optimizer().state();
    const std::vector<NamedTensor> actual = paired.optimizer().state();
    for (std::size_t i = 0; i < expected.size(); ++i) {
      if (expected[i].name.find("second_moment") == std::string::npos) continue;
      EXPECT_LE(relative_error(context().read_floats(actual[i].tensor),
                               context().read_floats(expected[i].tensor)),
                on_gpu() ? 0.1 : 1e-3)
          << expected[i].name;
    }
  }
}

TEST_F(CollectiveTest, AnotherRanksInfinitySkipsTheStep) {
  const Job job = job_with({});
  Twin twin(context());
  twin.meets_infinity = true;
  TrainState state(context(), job.config, &twin);
  take_step(state, job);
  EXPECT_EQ(state.optimizer().status(context()).skipped_steps, 1);
}

TEST_F(CollectiveTest, OneRankReplaysTheStepsOfOneProcessOnPlannedMemory) {
  const auto collective = ranks::open_collective(ranks::World::of_one(), context().device());
  if (!collective) GTEST_SKIP() << "NCCL is not installed";
  for (const Settings& settings :
       std::vector<Settings>{{{"memory", "default"}},
                             {{"memory", "lean"}},
                             {{"shard", "true"}, {"accumulate", "2"}},
                             {{"shard", "true"}, {"reduce_dtype", "bf16"}}}) {
    if (settings.front().second == "lean" && !allows_lean()) continue;
    const Job job = job_with(settings);
    Trainer alone(context(), job), rank(context(), job, collective.get());
    EXPECT_NEAR(rank.take_steps(6).back().loss, alone.take_steps(6).back().loss, 2e-2);
    EXPECT_TRUE(rank.is_warm());
    EXPECT_EQ(rank.unplanned_allocations(), 0);
  }
}

}  // namespace
}  // namespace octile::train
