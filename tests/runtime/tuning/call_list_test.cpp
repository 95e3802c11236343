#include "octile/runtime/tuning/call_list.h"

#include <algorithm>

#include "octile/autotune/example_call.h"
#include "octile/autotune/registry.h"
#include "tests/support/rejects.h"
#include "tests/support/scratch_folder.h"

namespace octile::autotune {
namespace {

using ::testing::ElementsAre;

TEST(CallList, RecordsEachProblemOnceAndReadsItBack) {
  const ScratchFolder folder;
  const std::string file = folder.path("shapes.json");
  const Call norm = example_call(
      make_problem("layer_norm_forward", {{"rows", "100"}, {"width", "12"}, {"output", "e4m3"}}));
  for (const Call& call : {norm, Call(make_problem("adamw")), norm}) record_call(file, call);

  const std::vector<Call> calls = read_calls(file);
  ASSERT_EQ(calls.size(), 2);
  EXPECT_EQ(calls[0].problem.name(), "layer_norm_forward rows=128 width=12 output=e4m3");
  const auto argument = [&](std::string_view name) {
    return std::ranges::find(calls[0].arguments, name, &Call::Argument::name)->value;
  };
  EXPECT_THAT(std::get<ir::TensorView>(argument("x")).extents, ElementsAre(100, 12, 0, 0));
  EXPECT_THAT(std::get<ir::TensorView>(argument("x")).strides, ElementsAre(16, 1, 0, 0));
  EXPECT_EQ(std::get<float>(argument("epsilon")), 1e-5F);
}

TEST(CallList, RecordingLeavesAnotherFileAsItIs) {
  const ScratchFolder folder;
  for (const std::string contents : {"my notes", "[1, 2]", "{}"}) {
    record_call(folder.write("file", contents), Call(make_problem("adamw")));
    EXPECT_EQ(folder.read("file"), contents);
  }
}

TEST(CallList, NamesWhatIsWrongWithAnEntry) {
  const ScratchFolder folder;
  const auto read = [&](const std::string& text) { read_calls(folder.write("list.json", text)); };
  EXPECT_REJECTS(read("[{"), "is not valid JSON: parse error at line 1, column 3");
  EXPECT_REJECTS(read("[3]"), "entry 1: it must be an object");
  EXPECT_REJECTS(read(R"([{"op": "adamw"}, {"op": "gem"}])"), "entry 2: unknown op 'gem'");
  EXPECT_REJECTS(read(R"([{"op": "gemm", "biass": true}])"), "biass");
  EXPECT_REJECTS(read(R"([{"op": "gemm", "m": -1}])"), "-1");
  EXPECT_REJECTS(read(R"([{"op": "gemm", "m": 5}])"), "needs m, n and k");
  EXPECT_REJECTS(read(R"([{"op": "cast", "arguments": {"x": "big"}}])"), "each argument");
  EXPECT_REJECTS(read_calls(folder.path("absent.json")), "cannot read");
}

}  // namespace
}  // namespace octile::autotune
