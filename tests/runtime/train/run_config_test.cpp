#include "octile/runtime/train/run_config.h"

#include <nlohmann/json.hpp>

#include "octile/runtime/train/job.h"
#include "tests/support/rejects.h"
#include "tests/support/scratch_folder.h"

namespace octile::train {
namespace {

using ::testing::ElementsAre;

RunConfig from_file(std::string_view contents, Assignments flags = {}) {
  const ScratchFolder folder;
  return prepare({std::move(flags), folder.write("c.json", contents)}, {.target = Target::cpu()})
      .config;
}

std::string utf16(std::string_view ascii, bool little_endian) {
  std::string wide;
  for (const char letter : ascii) {
    wide += little_endian ? std::string{letter, 0} : std::string{0, letter};
  }
  return wide;
}

TEST(RunConfig, FlagsOverrideTheFileWhichOverridesThePreset) {
  const RunConfig config =
      from_file(R"({"layers": 3, "batch": 5, "preset": "gpt2"})", {{"batch", "--batch", {"7"}}});
  EXPECT_EQ(config.model.layers, 3);
  EXPECT_EQ(config.model.spec().parameter_count(),
            (GptConfig{50257, 1024, 768, 12, 3, true}).parameter_count());
  EXPECT_EQ(config.batch, 7);
}

TEST(RunConfig, ReadsFilesAsEditorsAndPeopleWriteThem) {
  const std::string plain = R"({"steps": 1000, "min_lr": 0.0001, "precision": "bf16"})";
  const io::Json expected = to_json(from_file(plain));
  EXPECT_EQ(expected["steps"], 1000);
  EXPECT_EQ(expected["min_lr"], 0.0001);
  for (const std::string& variant : std::vector<std::string>{
           "\xEF\xBB\xBF" + plain + "\r\n", "\xFF\xFE" + utf16(plain, true),
           "\xFE\xFF" + utf16(plain, false), utf16(plain, true), "// mine\n" + plain,
           R"({"Steps": 1e3, "min-lr": "1e-4", "precision": " BF16", "seed": null})"}) {
    EXPECT_EQ(to_json(from_file(variant)), expected) << variant;
  }
}

TEST(RunConfig, NamesWhatIsWrongAndTheNearestFix) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {R"({"widht": 8})", "'widht'; did you mean 'width'?"},
      {R"({"precision": "bf61"})", "'bf61'; did you mean 'bf16'?"},
      {R"({"preset": "gpt-2"})", "did you mean 'gpt2'?"},
      {R"({"steps": 1.5})", "must be a whole number from 1 to"},
      {R"({"lr": "0,1"})", "must be a number from 0 to 10, not '0,1'"},
      {R"({"lr": "nan"})", "must be a number"},
      {R"({"lr": [1, 2]})", "takes one value, not 2"},
      {R"({"lr": {}})", "cannot hold an object"},
      {R"({"min_lr": 0, "min-lr": 0})", "the key 'min_lr' twice"},
      {R"({"lr": 0.1, "min_lr": 0.2})", "--min-lr 0.2 is above --lr 0.1"},
      {R"({"batch": 65535, "seq": 65536})", "is too large"},
      {R"({"vocabulary": 50})", "the stride task needs a vocabulary of at least 96"},
      {R"({"eval_every": 5})", "--eval-every needs --data"},
      {"{\n\"lr\": 1,\n}", "line 3"},
      {"[]", "must hold an object"},
      {"", "is empty"},
  };
  for (const auto& [contents, message] : cases) EXPECT_REJECTS(from_file(contents), message);
}

TEST(RunConfig, ItsJsonResolvesToItself) {
  const io::Json saved = to_json(from_file(
      R"({"lr": 0.00123, "min_lr": 1e-7, "seed": 9007199254740993, "tied_head": true,
          "keep_bf16": "*.fc2", "fp8_amax": "most_recent", "recompute": true})"));
  EXPECT_EQ(saved["seed"], 9007199254740993);
  EXPECT_EQ(saved["keep_bf16"], io::Json::array({"*.fc2"}));
  EXPECT_EQ(to_json(resolve(parse_assignments(saved, "saved.json"), "wide")), saved);
}

TEST(Job, TextIsBytesAndItsLastTenthIsHeldOut) {
  const ScratchFolder folder;
  folder.write("a.txt", std::string(45, 'x') + "abcde");
  const Job job = prepare({.config_file = folder.write("c.json", R"({"data": "a.txt", "seq": 2})")},
                          {.target = Target::cpu()});
  EXPECT_EQ(job.config.model.vocabulary, 256);
  EXPECT_EQ(job.data.tokens, 45);
  EXPECT_THAT(io::read_batch(*job.held_out, 0, job.held_out->size()),
              ElementsAre('a', 'b', 'c', 'c', 'd', 'e'));
}

TEST(Job, TheDeviceChoosesThePresetAndLimitsThePrecision) {
  const auto config_for = [](const Target& target) {
    return prepare({}, {.target = target, .capability = target.capability}).config;
  };
  EXPECT_EQ(prepare({}, {.target = Target::gpu(90)}).config.preset, "tiny") << "on the checker";
  EXPECT_EQ(prepare({}, {.target = Target::gpu(90), .can_launch = false}).config.preset,
            "tutorial");
  EXPECT_EQ(config_for(Target::cpu()).preset, "tiny");
  EXPECT_EQ(config_for(Target::gpu(90)).preset, "tutorial");
  EXPECT_EQ(config_for(Target::gpu(89)).options.precision, Precision::fp8);
  EXPECT_EQ(config_for(Target::gpu(86)).options.precision, Precision::bf16);
  EXPECT_EQ(config_for(Target::gpu(75)).options.precision, Precision::fp32);
}

TEST(Schedule, WarmsUpLinearlyThenFollowsACosine) {
  const Schedule schedule{.rate = 1, .final_rate = 0.2F, .warmup = 4};
  EXPECT_FLOAT_EQ(schedule.rate_at(1, 10), 0.25);
  EXPECT_FLOAT_EQ(schedule.rate_at(4, 10), 1);
  EXPECT_FLOAT_EQ(schedule.rate_at(6, 10), 0.8);
  EXPECT_FLOAT_EQ(schedule.rate_at(10, 10), 0.2);
  EXPECT_EQ(Schedule{.rate = 0.3F}.rate_at(7, 10), 0.3F);
}

}  // namespace
}  // namespace octile::train
