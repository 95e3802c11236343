#include "octile/runtime/train/trainer.h"

#include "octile/runtime/train/run.h"
#include "tests/support/device_fixture.h"
#include "tests/support/rejects.h"
#include "tests/support/scratch_folder.h"

namespace octile::train {
namespace {

class TrainerTest : public DeviceTest {
 protected:
  using Settings = std::vector<std::pair<std::string, std::string>>;

  static Job job_with(const Settings& settings, const std::string& resume = "") {
    Request request{{{"preset", "", {"tiny"}}, {"batch", "", {"4"}}}, "", resume};
    for (const auto& [key, value] : settings) request.flags.push_back({key, key, {value}});
    return prepare(request, context().device().info());
  }

  static std::vector<float> losses(Trainer& trainer, int steps) {
    std::vector<float> all;
    for (const StepRecord& record : trainer.take_steps(steps)) all.push_back(record.loss);
    return all;
  }

  // The order of a GPU's atomic additions varies, and FP8 rounding magnifies that.
  static double tolerance() { return on_gpu() ? 1e-2 : 0; }

  static std::string text() {
    std::string text;
    for (int i = 0; i < 600; ++i) text += std::to_string(i * i % 97) + " ";
    return text;
  }

  ScratchFolder folder_;
};

TEST_F(TrainerTest, AdaptersLearnOnPlannedMemoryAsTheyDoInFp32) {
  const auto train = [&](const std::string& precision, const std::string& recompute) {
    Trainer trainer(context(), job_with({{"family", "llama"},
                                         {"lora", "4"},
                                         {"precision", precision},
                                         {"recompute", recompute}}));
    const std::vector<float> all = losses(trainer, 8);
    EXPECT_TRUE(trainer.is_warm());
    EXPECT_EQ(trainer.unplanned_allocations(), 0);
    return all;
  };
  const std::vector<float> expected = train("fp32", "false");
  for (const auto& [precision, recompute] : {std::pair("bf16", "false"), {"fp8", "true"}}) {
    EXPECT_THAT(train(precision, recompute),
                testing::Pointwise(testing::FloatNear(0.02), expected));
  }
}

TEST_F(TrainerTest, ReplayedStepsInTheArenaEqualPlainOnes) {
  const Job job = job_with({{"warmup", "6"}});
  TrainState plain(context(), job.config);
  plain.initialize(context(), job.config.seed);
  std::vector<float> expected;
  for (int i = 0; i < 6; ++i) {
    plain.feed(context(), io::read_batch(*job.training, 4 * i, 4),
               job.config.schedule.rate_at(i + 1, job.config.steps));
    plain.step(context());
    expected.push_back(context().read_floats(plain.loss()).front());
  }

  Trainer trainer(context(), job);
  EXPECT_LE(relative_error(losses(trainer, 6), expected), tolerance());
  EXPECT_TRUE(trainer.is_warm());
}

TEST_F(TrainerTest, ThePlansForeseeEveryTemporary) {
  const std::string data = folder_.write("a.txt", text());
  for (const Settings& settings : std::vector<Settings>{{},
                                                        {{"precision", "bf16"}},
                                                        {{"recipe", "current"}},
                                                        {{"recipe", "block"}},
                                                        {{"experts", "4"}},
                                                        {{"recompute", "true"}},
                                                        {{"memory", "lean"}},
                                                        {{"sparse", "blocks"}, {"family", "llama"}},
                                                        {{"accumulate", "2"}, {"data", data}}}) {
    if (settings == Settings{{"memory", "lean"}} && !allows_lean()) continue;
    Trainer trainer(context(), job_with(settings));
    for (int round = 0; round < 3; ++round) {
      trainer.take_steps(round + 1);
      if (trainer.job().held_out) {
        std::ignore = trainer.evaluate();
      } else if (round == 2) {
        std::ignore = trainer.check_stride();
      }
    }
    EXPECT_EQ(trainer.unplanned_allocations(), 0) << testing::PrintToString(settings);
  }
}

TEST_F(TrainerTest, PrunedWeightsStayZeroAndTheOthersLearn) {
  for (const std::string memory : {"default", "lean"}) {
    if (memory == "lean" && !allows_lean()) continue;
    Trainer trainer(context(), job_with({{"sparse", "*.fc1"}, {"memory", memory}}));
    const Tensor& weight = trainer.state().model().parameters().at("blocks.1.mlp.fc1.weight").value;
    const std::vector<float> before = context().read_floats(weight);
    trainer.take_steps(4);
    const std::vector<float> after = context().read_floats(weight);
    std::size_t zeros = 0, moved = 0;
    for (std::size_t i = 0; i < before.size(); ++i) {
      zeros += before[i] == 0 && after[i] == 0;
      moved += before[i] != after[i];
    }
    EXPECT_EQ(zeros, before.size() / 2) << memory;
    EXPECT_GT(moved, before.size() * 0.45) << memory;
  }
}

TEST_F(TrainerTest, TenStepsEqualFiveASaveAResumeAndFive) {
  Trainer straight(context(), job_with({}));
  straight.take_steps(5);
  straight.save(folder_.path());
  const std::vector<float> expected = losses(straight, 5);

  Trainer resumed(context(), job_with({}, folder_.path()));
  EXPECT_LE(relative_error(losses(resumed, 5), expected), tolerance());
  EXPECT_EQ(resumed.unplanned_allocations(), 0);
}

TEST_F(TrainerTest, EvaluationAndMonitoringChangeNothing) {
  const Job job = job_with({{"data", folder_.write("a.txt", text())}});
  Trainer quiet(context(), job);
  Trainer watched(context(), job);
  std::vector<float> watched_losses;
  for (int i = 0; i < 7; ++i) {
    watched_losses.push_back(i % 4 == 0 ? watched.take_monitored_step().first.loss
                                        : losses(watched, 1).front());
    std::ignore = watched.evaluate();
  }
  EXPECT_LE(relative_error(watched_losses, losses(quiet, 7)), tolerance());
}

TEST_F(TrainerTest, NeitherAccumulationNorAPartialBatchChangesTheMean) {
  const Settings common = {{"data", folder_.write("a.txt", text())}, {"precision", "fp32"}};
  Settings halves = common;
  halves.insert(halves.end(), {{"batch", "2"}, {"accumulate", "2"}});
  Trainer whole(context(), job_with(common));
  Trainer split(context(), job_with(halves));
  ASSERT_NE(whole.job().held_out->size() % 4, 0);
  const double bound = on_gpu() ? 1e-3 : 1e-5;
  EXPECT_LT(relative_error(losses(split, 4), losses(whole, 4)), bound);
  EXPECT_NEAR(split.evaluate().value(), whole.evaluate().value(), 10 * bound);
}

TEST_F(TrainerTest, DataThatTurnsBadCostsNoStepBeforeIt) {
  struct BadFromStepSeven final : io::Dataset {
    using Dataset::Dataset;
    void read(std::int64_t index, std::span<std::int32_t> window) const override {
      require(index < 6 * 4, "a bad id");
      std::ranges::fill(window, 1);
    }
  };
  const ScratchFolder folder;
  Job job = job_with({});
  job.training = std::make_shared<BadFromStepSeven>(job.config.model.positions);
  job.out = folder.path("run");
  Observer silent;
  EXPECT_REJECTS(run(context(), job, silent), "a bad id");
  EXPECT_EQ(Checkpoint(job.out).progress().step, 6);
}

}  // namespace
}  // namespace octile::train
