// Several threads on one device, as runtime/memory/runtime.h allows them.
#include <gmock/gmock.h>

#include <array>

#include "octile/runtime/device/open.h"
#include "octile/runtime/functional/matmul.h"
#include "octile/runtime/infer/generate.h"
#include "octile/runtime/memory/runtime.h"
#include "tests/support/gpt_fixture.h"
#include "tests/support/increment_kernel.h"
#include "tests/support/threads.h"

namespace octile {
namespace {

using ::testing::Each;

constexpr int kThreads = 4;
constexpr GptConfig kModel{.vocabulary = 50, .positions = 32, .width = 32, .heads = 2, .layers = 1};

class ThreadsTest : public DeviceTest {
 protected:
  // A device of the test's own, on which nothing is compiled yet.
  void SetUp() override {
    DeviceTest::SetUp();
    if (IsSkipped()) return;
    device = open_device({.device = on_gpu() ? "cuda" : "cpu",
                          .arch = on_gpu() ? target().name() : "",
                          .quiet = true,
                          .settings = {.deterministic = true}});
  }

  static Precision precision() { return target().has_fp8() ? Precision::fp8 : Precision::fp32; }

  std::unique_ptr<Device> device;
};

// Rows of `value` times rows of their own number, which every type holds exactly.
void expect_product(const Context& context, DType element, int outputs, float value) {
  constexpr int kTokens = 70, kInputs = 48;
  std::vector<float> weight, expected(kTokens * outputs);
  for (int row = 0; row < outputs; ++row) weight.insert(weight.end(), kInputs, row);
  for (int i = 0; i < expected.size(); ++i) expected[i] = i % outputs * kInputs * value;
  const std::vector<float> x(kTokens * kInputs, value);
  const Tensor y = context.empty(f32, {kTokens, outputs});
  linear_forward(context, {.data = make_tensor(context, element, {kTokens, kInputs}, x)},
                 {.data = make_tensor(context, element, {outputs, kInputs}, weight)}, {}, into(y));
  EXPECT_EQ(context.read_floats(y), expected);
}

TEST_F(ThreadsTest, MeetTheSameNewProblemAndDifferentOnes) {
  on_threads(kThreads, [&](int thread) {
    const Runtime runtime(*device);
    for (const int outputs : {40, 56 + 16 * thread, 40}) {
      expect_product(runtime.context(), activation_type(precision()), outputs, thread + 1.0F);
    }
  });
}

TEST_F(ThreadsTest, TrainTheirOwnModelsAsTheyWouldAlone) {
  const auto train = [&](int seed) {
    const Runtime runtime(*device);
    GptHarness harness(runtime.context(), kModel, {.precision = precision()}, 3, 32);
    harness.draw_batch(seed);
    harness.step();
    harness.step();
    runtime.stream().capture([&] { harness.step(); })->replay();
    return harness.snapshot();
  };
  std::array<GptHarness::Values, kThreads> together;
  on_threads(kThreads, [&](int thread) { together[thread] = train(thread); });
  for (int thread = 0; thread < kThreads; ++thread) EXPECT_EQ(together[thread], train(thread));
  EXPECT_NE(together[0], together[1]);
}

TEST_F(ThreadsTest, GenerateFromOneModelAsTheyWouldAlone) {
  const Runtime owner(*device);
  const GptHarness trained(owner.context(), kModel, {.precision = precision()}, 1, 1);
  const InferenceGpt model(owner.context(), trained.model);
  owner.stream().synchronize();

  const auto generate = [&](int first) {
    return infer::generate(Runtime(*device).context(), model, {first, 7, first}, {.tokens = 12});
  };
  std::array<std::vector<std::int32_t>, kThreads> together;
  on_threads(kThreads, [&](int thread) { together[thread] = generate(thread); });
  for (int thread = 0; thread < kThreads; ++thread) EXPECT_EQ(together[thread], generate(thread));
  EXPECT_NE(together[0], together[1]);
}

TEST_F(ThreadsTest, OneCompilesAllocatesAndWaitsWhileAnotherCaptures) {
  const Runtime runtime(*device);
  const Tensor x = runtime.context().zeros(f32, {300});
  const auto graph = runtime.stream().capture([&] {
    runtime.context().run(increment_kernel(), {{"x", x}, {"step", 1.0}});
    on_threads(1, [&](int) {
      expect_product(Runtime(*device).context(), activation_type(precision()), 40, 1);
    });
    runtime.context().run(increment_kernel(), {{"x", x}, {"step", 2.0}});
  });
  graph->replay();
  EXPECT_THAT(runtime.context().read_floats(x), Each(3));
}

TEST_F(ThreadsTest, AnyOfThemMayDropATensor) {
  Runtime runtime(*device);
  std::array<Tensor, kThreads> tensors;
  for (Tensor& tensor : tensors) tensor = runtime.context().empty(f32, {1000});
  on_threads(kThreads, [&](int thread) { tensors[thread] = {}; });

  const std::size_t peak = device->peak_bytes();
  for (Tensor& tensor : tensors) tensor = runtime.context().empty(f32, {1000});
  EXPECT_EQ(device->peak_bytes(), peak);
}

}  // namespace
}  // namespace octile
