// What the builder allows, but a kernel's author seldom means.
#include "tests/compiler/broken_kernels.h"
#include "tests/support/rejects.h"

namespace octile::ir {
namespace {

using testing::ContainsRegex;

std::string warnings_of(const std::function<void(Draft&)>& write) {
  testing::internal::CaptureStderr();
  Draft draft;
  write(draft);
  draft.k.finish();
  return testing::internal::GetCapturedStderr();
}

auto warns_here(const std::string& text) {
  return ContainsRegex("warnings_test.cpp:[0-9]+: in kernel draft: .*" + text);
}

TEST(Warnings, AnOriginBesideAGatherWalksADiagonal) {
  EXPECT_THAT(warnings_of([](Draft& d) { (void)d.x.load({0, d.k.row_indices(4)}, {4, 1}); }),
              warns_here("to stay in one row"));
  EXPECT_THAT(warnings_of([](Draft& d) { (void)d.x.load({d.k.column_indices(4), 0}, {1, 4}); }),
              warns_here("to stay in one column"));
  const auto meant = [](Draft& d) {
    d.k.grid(2);
    (void)d.x.load({d.k.row_indices(4), 0}, {4, 8});
    (void)d.x.load({d.k.program_id(0) * 4, d.k.row_indices(4)}, {4, 1});
    (void)d.x.load({d.tile(i32, 4, 1), d.k.row_indices(4)}, {4, 1});
  };
  EXPECT_EQ(warnings_of(meant), "");
}

TEST(Warnings, AxisMinusOneStillMeansBoth) {
  const auto write = [](Draft& d) { EXPECT_TRUE(sum(d.tile(f32, 4, 4), -1).shape().is_scalar()); };
  EXPECT_THAT(warnings_of(write), warns_here("axis -1 reduces both axes"));
  EXPECT_EQ(warnings_of(write), "") << "a line warns once";
  EXPECT_EQ(warnings_of([](Draft& d) { sum(d.tile(f32, 4, 4), kBothAxes); }), "");
}

TEST(Warnings, ALoopCannotCarryAValue) {
  const auto carried = [](Draft& d) {
    Value row = d.k.constant(0);
    d.k.loop(0, 4, 1, [&](Value i) { d.k.when(i > 0, [&] { row = row + 1; }); });
  };
  EXPECT_THAT(warnings_of(carried), warns_here("carry it in a Variable"));
  const auto meant = [](Draft& d) {
    Value row = d.k.constant(0), spare = row + 1;
    d.k.loop(0, 4, 1, [&](Value i) {
      Value own = row;
      own = own + i;
      spare = own;
      spare = spare + 1;
    });
    row = row + 1;
  };
  EXPECT_EQ(warnings_of(meant), "");
}

TEST(Warnings, AssigningAVariableCopiesNothing) {
  const auto assigned = [](Draft& d) {
    Variable a = d.k.variable(0);
    const Variable b = d.k.variable(0);
    d.k.loop(0, 4, 1, [&](Value) { b.set(b + 1), a = b; });
  };
  EXPECT_THAT(warnings_of(assigned), warns_here("use set"));
  const auto meant = [](Draft& d) {
    Variable a = d.k.variable(0), b = d.k.variable(1);
    std::swap(a, b);
    std::optional<Variable> own;
    for (const bool side : {true, false}) d.k.when(side, [&] { own = d.k.variable(0); });
  };
  EXPECT_EQ(warnings_of(meant), "");
}

TEST(Warnings, AProgramIdNeedsAGrid) {
  EXPECT_THAT(warnings_of([](Draft& d) { d.k.program_id(0); }), warns_here("no k.grid is set"));
}

TEST(Builder, CannotBeUsedOnceItHasFinished) {
  Draft d;
  const Value tile = d.tile(f32, 2, 2);
  d.k.finish();
  const std::string message = "in kernel draft: its Builder is used after finish()";
  EXPECT_REJECTS(d.y.store({0, 0}, 1), message);
  EXPECT_REJECTS(tile + 1, message);
  EXPECT_REJECTS(d.k.input("z", f32, {1}), message);
  EXPECT_REJECTS(d.k.finish(), message);
}

}  // namespace
}  // namespace octile::ir
