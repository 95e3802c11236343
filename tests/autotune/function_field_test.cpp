#include <gmock/gmock.h>

#include <filesystem>

#include "octile/compiler/ir/functions.h"
#include "octile/runtime/tuning/call_list.h"
#include "tests/support/rejects.h"
#include "tests/support/scratch_folder.h"

namespace octile::autotune {
namespace {

using ops::FunctionId;

struct Function {
  FunctionId identity;
  [[nodiscard]] FunctionId id() const { return identity; }
};

// It borrows a registered op's name, so that only its function keeps it out of a list of calls.
struct Mapping {
  static constexpr std::string_view kName = "cast";
  Function function;
  void fields(auto&& f) { f("function", function); }
};

[[maybe_unused]] std::vector<ops::Candidate> candidates(const Mapping&, const Target&) {
  return {};
}

Mapping times(float factor, std::string_view name = "times") {
  ir::Builder k("trace");
  const ir::Global x = k.inout("x", f32, {1});
  x.store({0}, x.load({0}) * factor);
  return {{FunctionId::traced(name, k.finish())}};
}

TEST(FunctionField, FunctionsOfOneNameShareKeysOnlyIfTheyEmitTheSameIr) {
  EXPECT_EQ(lookup_key(times(2)), lookup_key(times(2)));
  EXPECT_EQ(AnyProblem(times(2)).name(), AnyProblem(times(2)).name());
  EXPECT_NE(lookup_key(times(2)), lookup_key(times(2.0000002F)));
  EXPECT_NE(AnyProblem(times(2)).name(), AnyProblem(times(2.0000002F)).name());
  EXPECT_THAT(AnyProblem(times(2)).name(), ::testing::StartsWith("cast function=times#"));
  EXPECT_EQ(AnyProblem(times(2)).as<Mapping>()->function.id(), times(2).function.id());
  EXPECT_REJECTS(times(2, "a b"), "letters, digits and underscores");
}

TEST(FunctionField, ChainsAreNamedByTheirParts) {
  const FunctionId a = FunctionId::built_in("a"), b = FunctionId::built_in("b");
  EXPECT_EQ(FunctionId().then(a).then(b), FunctionId::built_in("a+b"));
  EXPECT_NE(a.then(b), b.then(a));
  EXPECT_FALSE(a.then(times(2).function.id()).is_built_in());
  EXPECT_EQ(AnyProblem(Mapping{}).name(), "cast");
}

TEST(FunctionField, OnlyBuiltInFunctionsAreRecorded) {
  const ScratchFolder folder;
  record_call(folder.path("calls.json"), Call(times(2)));
  EXPECT_FALSE(std::filesystem::exists(folder.path("calls.json")));
  record_call(folder.path("calls.json"), Call(Mapping{{FunctionId::built_in("relu")}}));
  EXPECT_THAT(folder.read("calls.json"), ::testing::HasSubstr(R"("function":"relu")"));
}

}  // namespace
}  // namespace octile::autotune
