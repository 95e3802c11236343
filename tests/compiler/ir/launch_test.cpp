#include "octile/compiler/ir/launch.h"

#include <set>

#include "octile/compiler/ir/printer.h"
#include "tests/compiler/broken_kernels.h"
#include "tests/support/rejects.h"

namespace octile::ir {
namespace {

using testing::ElementsAre;

// Binds a kernel whose grid is rows / divisor by height.
class Binding : public testing::Test {
 protected:
  Launch bind(int cluster = 1) const {
    Builder k("bound", {.cluster = cluster});
    const Global x = k.input("x", f32, {dynamic, 8});
    k.grid(ceil_div(x.extent(0), k.scalar("divisor", i32)), k.scalar("height", i32));
    k.scalar("rate", f32);
    const std::vector<Argument> arguments = {{"rate", std::int64_t{2}},
                                             {"height", height_},
                                             {"spare", 1.0F},
                                             {"x", x_},
                                             {"divisor", divisor_}};
    return Signature(k.finish()).bind(arguments);
  }

  TensorView& view() { return std::get<TensorView>(x_); }

  alignas(16) std::array<float, 8> memory_{};
  ArgumentValue x_ = TensorView{memory_.data(), f32, 2, {9, 8}, {8, 1}};
  ArgumentValue divisor_ = std::int64_t{4};
  ArgumentValue height_ = std::int64_t{5};
};

TEST_F(Binding, OrdersTheArgumentsAndComputesTheGrid) {
  const Launch launch = bind();
  EXPECT_THAT(launch.grid, ElementsAre(3, 5, 1));
  ASSERT_EQ(launch.arguments.size(), 4);
  EXPECT_EQ(std::get<TensorView>(launch.arguments.front()).data, memory_.data());
  EXPECT_EQ(std::get<float>(launch.arguments.back()), 2);

  view().extents[0] = 0;
  EXPECT_TRUE(bind().is_empty());
}

TEST_F(Binding, RejectsAWrongTensor) {
  const TensorView sound = view();
  const auto expect = [&](const std::function<void(TensorView&)>& spoil, const char* message) {
    spoil(view() = sound);
    EXPECT_REJECTS(bind(), message);
  };
  expect([](auto& x) { x = {}; }, "bound: the argument 'x' is missing");
  expect([](auto& x) { x.element = bf16; }, "'x' must hold f32, but holds bf16");
  expect([](auto& x) { x.rank = 1; }, "'x' must have 2 axes, but has 1");
  expect([](auto& x) { x.extents[1] = 7; }, "axis 1 of 'x' must have 8 elements, but has 7");
  expect([](auto& x) { x.extents[0] = 1LL << 31; }, "an axis holds fewer than 2^31");
  expect([](auto& x) { x.strides[1] = 2; }, "the last axis of 'x' must be contiguous");
  expect([](auto& x) { x.strides[0] = 9; }, "strides of 'x' must be multiples of 16 bytes");
  expect([&](auto& x) { x.data = &memory_[1]; }, "strides of 'x' must be multiples of 16 bytes");
  x_ = 1.0F;
  EXPECT_REJECTS(bind(), "'x' must be a tensor");
}

TEST_F(Binding, RejectsAWrongNumberOrGrid) {
  EXPECT_REJECTS(bind(2), "3 programs make no whole clusters of 2");
  const auto expect = [&](ArgumentValue& argument, const ArgumentValue& value,
                          const char* message) {
    argument = value;
    EXPECT_REJECTS(bind(), message);
  };
  expect(height_, x_, "'height' must be a number");
  expect(height_, 1.5F, "'height' must be an integer");
  expect(height_, std::int64_t{1} << 31, "'height' is 2147483648, which is no i32");
  expect(height_, std::int64_t{65536}, "grid axis 1 has 65536 programs; the limit is 65535");
  expect(height_, std::int64_t{-1}, "grid axis 1 has -1 programs");
  expect(divisor_, std::int64_t{0}, "the grid divides by 0");
}

TEST(Printer, ShowsEachOperationWithItsLine) {
  Draft d;
  d.k.loop(0, d.x.extent(0), 4,
           [&](Value row) { d.y.store({row, 0}, exp2(d.x.load({row, 0}, {4, 8}))); });
  const std::string text = print(d.k.finish());
  for (const char* line :
       {R"(kernel draft warps=4)", R"(input x: f32\[\?, \?\] align=16)",
        R"(for %[0-9]+ from %[0-9]+ below %[0-9]+ by %[0-9]+ \{)",
        R"(    %[0-9]+: f32.4x8.? = load x\[%[0-9]+, %[0-9]+\] +// launch_test.cpp:[0-9]+)",
        R"(= exp2 %[0-9]+)", R"(store %[0-9]+ to y\[)"}) {
    EXPECT_THAT(text, testing::ContainsRegex(line));
  }
}

// The text keys the cache, so every attribute must show in it.
TEST(Printer, TellsApartKernelsThatDifferInOneAttribute) {
  const auto text = [](int changed) {
    int attribute = 0;
    const auto pick = [&](auto usual, auto other) {
      return ++attribute == changed ? other : usual;
    };
    Builder k("k", {pick(4, 8), pick(2, 4), pick(0, 1)});
    const Global x = k.inout("x", f32, {pick(dynamic, std::int64_t{64}), 64}, pick(16, 32));
    const Global source = pick(x, x.in_bounds());
    const SharedTile stage = k.shared("s", {f32, {8, 8}}, pick(1, 2))[0];
    const Barriers barriers = k.barriers("b", pick(1, 2), pick(1, 2));
    k.role("r", {pick(4, 2), pick(1, 2), pick(0, 24)}, [&](Value) {
      const Value tile = source.load({k.program_id(pick(0, 1)), x.extent(pick(0, 1))}, {8, 8});
      x.atomic(pick(Combiner::add, Combiner::max), {0, 0}, tile * pick(1.0, 1.0000001));
      slice(cumulative_sum(tile, pick(0, 1)), pick(0, 1), pick(0, 1), {2, 2});
      pick(min, max)(tile, pick(0, 1));
      k.check(true, pick("a", "b"));
      k.bulk_load(x, {0, 0}, stage, barriers[0], pick(false, true));
      k.arrive(barriers[0], pick(0, 256));
      k.mma(k.variable(tile), pick(stage, stage.transposed()), stage, pick(false, true));
      k.bulk_store(stage, x, {0, 0}, pick(false, true));
      k.mma_wait(pick(0, 1)), k.async_wait(pick(0, 1)), k.bulk_store_wait(pick(0, 1));
    });
    return std::pair(print(k.finish()), attribute);
  };
  const int attributes = text(0).second;
  EXPECT_EQ(text(0), text(0));
  std::set<std::string> texts;
  for (int changed = 0; changed <= attributes; ++changed) {
    EXPECT_TRUE(texts.insert(text(changed).first).second) << "attribute " << changed;
  }
}

}  // namespace
}  // namespace octile::ir
