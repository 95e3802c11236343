// What the PTX of a kernel must keep.
#include <gmock/gmock.h>

#include <sstream>

#include "octile/compiler/ir/functions.h"
#include "octile/compiler/nvptx/compile.h"

namespace octile::nvptx {
namespace {

using namespace ir;

// A letter for each global load and store, branch, and wait for earlier kernels, in the PTX.
std::string accesses_and_waits(const Kernel& kernel) {
  std::istringstream ptx(compile(kernel, Target::gpu(90)).ptx);
  std::string letters;
  for (std::string word; ptx >> word;) {
    if (word.starts_with("ld.global")) letters += 'L';
    if (word.starts_with("st.global")) letters += 'S';
    if (word.starts_with("bra")) letters += 'B';
    if (word.starts_with("griddepcontrol.wait")) letters += 'W';
  }
  return letters;
}

TEST(Lowering, ADivisionLeavesALaterTestOfItsDivisorInPlace) {
  Builder k("guarded");
  const Global y = k.output("y", i32, {2});
  const Value count = k.scalar("count", i32);
  k.grid(4);
  y.store({0}, k.program_id(0) % count);
  k.when(count == 0, [&] { y.store({1}, k.constant(987654)); });
  EXPECT_THAT(compile(k.finish(), Target::gpu(90)).ptx, testing::HasSubstr("987654"));
}

TEST(Lowering, OnlyHintsAndInvariantLoadsOvertakeTheKernelBefore) {
  Builder k("early");
  const Global row = k.input("row", i32, {1}), x = k.input("x", f32, {dynamic, 128});
  const Index at = {row.invariant().load({0}), 0};
  x.prefetch(at, {1, 128});
  k.output("y", f32, {128}).store({0}, x.load(at, {1, 128}));
  EXPECT_THAT(compile(k.finish(), Target::gpu(90)).ptx,
              testing::ContainsRegex(
                  R"(ld\.global.*prefetch\.global\.L2.*griddepcontrol\.wait.*ld\.global)"));
}

TEST(Lowering, OnlyAReciprocalOfWhatMayBeSubnormalIsScaled) {
  const auto ptx_of = [](float addend) {
    Builder k("invert");
    const Value x = k.input("x", f32, {128}).load({0}, {1, 128});
    k.output("y", f32, {128}).store({0}, reciprocal(x + addend));
    return compile(k.finish(), Target::gpu(90)).ptx;
  };
  EXPECT_THAT(ptx_of(1), testing::HasSubstr("rcp.approx.ftz.f32"));
  EXPECT_THAT(ptx_of(0x1p-126F), testing::HasSubstr("rcp.approx.f32"));
}

TEST(Lowering, ALoopThatMayNeverRunDoesNotWaitForWhatFollows) {
  Builder k("early");
  const Global x = k.input("x", f32, {dynamic}), y = k.output("y", f32, {dynamic});
  const Value count = k.input("count", i32, {1}).invariant().load({0});
  k.loop(0, count, 1, [&](Value i) { y.store({i + 1}, x.load({i})); });
  y.store({0}, x.load({0}));
  EXPECT_THAT(accesses_and_waits(k.finish()), testing::MatchesRegex("LB+(WLSB*)+WLSW?"));
}

TEST(Lowering, ALoopWaitsBeforeABranchThatAccessesMemory) {
  Builder k("early");
  const Global x = k.input("x", f32, {dynamic}), y = k.output("y", f32, {dynamic});
  const Value count = k.input("count", i32, {1}).invariant().load({0});
  k.loop(0, count, 1, [&](Value i) {
    k.when(i % 3 == 1, [&] { y.store({2 * i}, x.load({2 * i})); });
    y.store({2 * i + 1}, x.load({2 * i + 1}));
  });
  // The blocks may come in any order, but no wait is in a block that accesses memory.
  EXPECT_THAT(accesses_and_waits(k.finish()), testing::MatchesRegex("LB(B|LS)*WB(B|LS)*W"));
}

}  // namespace
}  // namespace octile::nvptx
