#include "octile/runtime/tensor/context.h"

#include <gmock/gmock.h>

#include <numeric>

#include "octile/compiler/support/error.h"
#include "tests/support/device_fixture.h"
#include "tests/support/increment_kernel.h"

namespace octile {
namespace {

using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

using ContextTest = DeviceTest;

std::vector<float> counting(int count) {
  std::vector<float> values(count);
  std::iota(values.begin(), values.end(), 0.0F);
  return values;
}

TEST_F(ContextTest, PadsRowsToSixteenBytes) {
  const Tensor tensor = context().zeros(bf16, {2, 3, 5});
  EXPECT_EQ(tensor.stride(1), 8);
  EXPECT_EQ(tensor.stride(0), 24);
  EXPECT_THAT(context().read_floats(tensor), Each(0));
}

TEST_F(ContextTest, PadsLongRowsToACacheLine) {
  EXPECT_EQ(context().empty(e4m3, {2, 1001}).stride(0), 1024);
  EXPECT_EQ(context().empty(bf16, {2, 50257}).stride(0), 50304);
}

TEST_F(ContextTest, WritingAViewLeavesItsNeighboursAlone) {
  const Tensor tensor = make_tensor(context(), bf16, {2, 5}, counting(10));
  context().write(tensor.slice(1, 1, 2), std::vector<float>{-1, -2, -3, -4});
  EXPECT_THAT(context().read_floats(tensor), ElementsAre(0, -1, -2, 3, 4, 5, -3, -4, 8, 9));
  EXPECT_THAT(context().read_floats(tensor[1].slice(0, 3, 2)), ElementsAre(8, 9));
}

TEST_F(ContextTest, TransfersANarrowViewOfAWideTensor) {
  const Tensor tensor = make_tensor(context(), f32, {3, 50000}, counting(150000));
  context().write(tensor.slice(1, 7, 1), std::vector<float>{-1, -2, -3});
  EXPECT_THAT(context().read_floats(tensor.slice(1, 6, 2)),
              ElementsAre(6, -1, 50006, -2, 100006, -3));
}

TEST_F(ContextTest, StridedViewsStayInsideTheirTensor) {
  const Tensor tensor = make_tensor(context(), f32, {12}, counting(12));
  EXPECT_THAT(context().read_floats(tensor.strided({2, 2, 1}, {1, 4, 1}, 2)),
              ElementsAre(2, 6, 3, 7));
  EXPECT_THROW((void)tensor.strided({3, 4}, {4, 1}, 1), InputError);
  EXPECT_THROW((void)tensor.slice(0, 10, 3), InputError);
}

TEST_F(ContextTest, EmptyTensorsLaunchNothing) {
  const Tensor empty = context().zeros(f32, {0});
  context().run(increment_kernel(), {{"x", empty}, {"step", 1.0}});
  EXPECT_TRUE(context().read_floats(empty).empty());
}

TEST_F(ContextTest, RefusesMoreMemoryThanThereIs) {
  EXPECT_THAT([] { (void)context().empty(f32, {1 << 22, 1 << 22}); },
              ThrowsMessage<InputError>(HasSubstr("out of memory")));
  EXPECT_THROW((void)context().empty(f32, {1 << 30, 1 << 30, 1 << 30}), InputError);
}

TEST_F(ContextTest, AGraphRunsOnlyWhenReplayed) {
  const Tensor x = context().zeros(f32, {300}), copy = context().zeros(f32, {300});
  Stream& stream = context().stream();
  const auto graph = stream.capture([&] {
    context().run(increment_kernel(), {{"x", x}, {"step", 1.0}});
    context().run(increment_kernel(), {{"x", x}, {"step", 0.5}});
    stream.copy(copy.data(), x.data(), x.span_bytes());
  });
  EXPECT_THAT(context().read_floats(x), Each(0));
  graph->replay();
  graph->replay();
  EXPECT_THAT(context().read_floats(copy), Each(3));
}

TEST_F(ContextTest, AFailedCaptureLeavesTheStreamUsable) {
  const Tensor x = context().zeros(f32, {4});
  EXPECT_THAT([&] { context().stream().capture([&] { (void)context().read_floats(x); }); },
              ThrowsMessage<InputError>(HasSubstr("cannot download")));
  context().run(increment_kernel(), {{"x", x}, {"step", 2.0}});
  EXPECT_THAT(context().read_floats(x), Each(2));
}

}  // namespace
}  // namespace octile
