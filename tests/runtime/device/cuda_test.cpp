// The CUDA device, against a fake driver.
#include <bit>
#include <deque>
#include <map>

#include "octile/ops/gemm/gemm.h"
#include "octile/runtime/device/cuda/driver.h"
#include "octile/runtime/device/cuda/tensor_map.h"
#include "octile/runtime/device/footprint.h"
#include "octile/runtime/device/foreign_stream.h"
#include "octile/runtime/device/open.h"
#include "octile/runtime/memory/runtime.h"
#include "octile/runtime/models/inference_gpt.h"
#include "tests/fake_driver/fake_driver.h"
#include "tests/support/increment_kernel.h"
#include "tests/support/rejects.h"
#include "tests/support/threads.h"

namespace octile {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

class CudaTest : public ::testing::Test {
 protected:
  CudaTest() { driver = {}; }
  ~CudaTest() override { EXPECT_EQ(driver.live_objects, 0); }

  static std::unique_ptr<Device> open(std::string device, std::string arch = {},
                                      std::string library = OCTILE_FAKE_DRIVER) {
    return open_device({.device = std::move(device),
                        .arch = std::move(arch),
                        .quiet = true,
                        .settings = {},
                        .driver_library = std::move(library)});
  }

  FakeDriver& driver = fake_driver();
};

TEST_F(CudaTest, EachGenerationGetsItsPath) {
  const std::vector<std::tuple<int, std::string, std::string>> paths = {
      {90, "sm_90a", "FP8 on wgmma"},      {89, "sm_89", "FP8 on mma.sync"},
      {120, "sm_120a", "FP8 on mma.sync"}, {100, "sm_100a", "FP8 is emulated"},
      {107, "sm_89", "FP8 is emulated"},   {130, "sm_89", "FP8 on mma.sync"},
      {86, "sm_86", "FP8 is off"},         {80, "sm_80", "BF16 on mma.sync"},
      {75, "sm_75", "FP8 is off"},         {70, "cpu", "7.0 is too old"}};
  for (const auto& [capability, target, words] : paths) {
    driver.capability = capability;
    const auto device = open("auto");
    EXPECT_EQ(device->target().name(), target);
    EXPECT_THAT(device->info().path, HasSubstr(words));
  }
}

TEST_F(CudaTest, AForcedPathKeepsTheCardsMultiprocessorsAndTheSmallerSharedMemory) {
  EXPECT_EQ(open("cuda", "sm_89")->target(), (Target{89, 114, 99 << 10}));
  driver.capability = 86, driver.shared_bytes = 99 << 10;
  EXPECT_EQ(open("cuda", "sm_80")->target(), (Target{80, 114, 99 << 10}));
  EXPECT_REJECTS(open("auto", "sm_90a"), "8.6 and cannot run sm_90a");
  driver.capability = 100;
  EXPECT_REJECTS(open("auto", "sm_90a"), "10.0 and cannot run sm_90a");
  EXPECT_EQ(open("cuda", "sm_89")->target().name(), "sm_89");
  EXPECT_TRUE(open("cuda", "sm_89")->info().emulates_fp8());
}

TEST_F(CudaTest, AutoFallsBackWhereCudaRefusesAndBothNameTheCause) {
  const auto expect_cause = [](const std::string& cause, const std::string& library) {
    EXPECT_REJECTS(open("cuda", "", library), cause);
    const auto device = open("auto", "", library);
    EXPECT_TRUE(device->target().is_cpu());
    EXPECT_THAT(device->info().path, HasSubstr(cause));
  };
  expect_cause("no NVIDIA driver", "libabsent.so");
  driver.cards = 0;
  expect_cause("no CUDA-capable device", OCTILE_FAKE_DRIVER);
  driver.version = 12020;
  expect_cause("CUDA 12.2, is too old", OCTILE_FAKE_DRIVER);
}

TEST_F(CudaTest, RejectsDevicesThatDoNotExist) {
  EXPECT_REJECTS(open("cuda:1"), "no GPU cuda:1");
  EXPECT_REJECTS(open("cuda:x"), "cuda:N");
  EXPECT_REJECTS(open("gpu"), "unknown device 'gpu'");
}

TEST_F(CudaTest, OnlyAKernelOnAGpuHasAFootprint) {
  EXPECT_EQ(footprint_of(*open("cuda")->load(increment_kernel())).value().registers, 40);
  EXPECT_FALSE(footprint_of(*open("cpu")->load(increment_kernel())));
}

TEST_F(CudaTest, PassesParametersAsThePtxDeclaresThem) {
  ir::Builder k("parameters");
  const ir::Global x = k.output("x", f32, {ir::dynamic, 3, ir::dynamic});
  const ir::Value small = k.scalar("small", i32), large = k.scalar("large", i64);
  x.store({0, 0, 0}, cast(f32, small) + cast(f32, large) + k.scalar("real", f32));
  k.grid(x.extent(0), 7);

  const Runtime runtime(open("cuda"));
  const Tensor tensor = runtime.context().empty(f32, {2, 3, 5});
  runtime.context().run(k.finish(),
                        {{"real", 1.5}, {"large", 1LL << 40}, {"small", -2}, {"x", tensor}});
  const FakeLaunch& launch = driver.launches.at(0);
  EXPECT_THAT(launch.words, ElementsAre(reinterpret_cast<std::uint64_t>(tensor.data()), 2, 5, 24, 8,
                                        0xFFFFFFFE, 1LL << 40, std::bit_cast<std::uint32_t>(1.5F)));
  EXPECT_THAT(launch.config.grid, ElementsAre(2, 7, 1));
  EXPECT_THAT(launch.config.block, ElementsAre(128, 1, 1));
}

TEST_F(CudaTest, OnlyAHopperKernelThatFollowsAKernelOverlapsIt) {
  for (const std::string arch : {"sm_90a", "sm_80"}) {
    const Runtime runtime(open("cuda", arch));
    const Tensor x = runtime.context().zeros(f32, {8});
    const auto overlaps = [&] {
      runtime.context().run(increment_kernel(), {{"x", x}, {"step", 1.0}});
      return driver.launches.back().overlaps;
    };
    EXPECT_FALSE(overlaps());
    EXPECT_EQ(overlaps(), arch == "sm_90a");
    runtime.stream().capture([&] { EXPECT_FALSE(overlaps()); })->replay();
    EXPECT_FALSE(overlaps());
  }
}

// Its GEMMs read their weights without waiting.
TEST_F(CudaTest, AModelsPassOverlapsNoKernelThatMayHaveWrittenAWeight) {
  const Runtime runtime(open("cuda"));
  const Context& context = runtime.context();
  const InferenceGpt model(
      context,
      {.vocabulary = 64, .positions = 16, .width = 64, .heads = 1, .layers = 1, .hidden = 64},
      {Precision::bf16});
  const Tensor x = context.zeros(f32, {8}), tokens = context.zeros(i32, {1, 4});
  context.run(increment_kernel(), {{"x", x}, {"step", 1.0}});
  const std::size_t first = driver.launches.size();
  std::ignore = model.next_logits(context, tokens);
  EXPECT_FALSE(driver.launches.at(first).overlaps);
  EXPECT_TRUE(driver.launches.at(first + 1).overlaps);
}

TEST_F(CudaTest, ABorrowedStreamIsItsOwnersAndNeverOverlapsTheOwnersWork) {
  Runtime runtime(open("cuda"));
  const Tensor x = runtime.context().zeros(f32, {8});
  for (void* handle : {runtime.stream().native_handle(), static_cast<void*>(nullptr)}) {
    const auto stream = borrow_stream(runtime.device(), {handle, /*is_capturing=*/true});
    const Context context(runtime.device(), *stream, runtime.pool());
    for (const bool follows_our_own : {false, true}) {
      context.run(increment_kernel(), {{"x", x}, {"step", 1.0}});
      EXPECT_EQ(driver.launches.back().config.stream, handle);
      EXPECT_EQ(driver.launches.back().overlaps, follows_our_own);
    }
    EXPECT_REJECTS(stream->synchronize(), "being captured");
  }
}

TEST_F(CudaTest, AnUploadsSourceMayBeReusedAtOnce) {
  const Runtime runtime(open("cuda"));
  driver.uploads_late = true;
  for (const std::size_t bytes : {4, 1 << 16, 9 << 20}) {
    const Tensor x = runtime.context().empty(i32, {static_cast<std::int64_t>(bytes / 4)});
    std::string source(bytes, 'a');
    const int waits = driver.waits;
    runtime.stream().upload(x.data(), source.data(), bytes);
    if (bytes <= 1 << 16) EXPECT_EQ(driver.waits, waits);
    source.assign(bytes, 'b');
    runtime.stream().synchronize();
    EXPECT_TRUE(std::string_view(static_cast<const char*>(x.data()), bytes) ==
                std::string(bytes, 'a'))
        << bytes;
  }
}

TEST_F(CudaTest, ThePageCacheOfUnifiedMemoryCountsAsFree) {
  constexpr std::size_t kFree = 1 << 20;
  const auto device = open("cuda");
  driver.taken_bytes = device->info().memory_bytes - kFree;
  EXPECT_EQ(device->available_bytes(), kFree);
  for (const int attribute : {cuda::kIntegrated, cuda::kUsesHostPageTables}) {
    driver.unified_attribute = attribute;
    EXPECT_GT(device->available_bytes(), 16 * kFree);
    EXPECT_LE(device->available_bytes(), device->info().memory_bytes);
  }
}

TEST_F(CudaTest, AGemmGetsValidTensorMapsEvenOfEmptyTensors) {
  const Runtime runtime(open("cuda"));
  const Context& context = runtime.context();
  for (const int k : {1001, 0}) {
    context.run(ops::GemmProblem{.m = 4096, .n = 4096, .k = 4096},
                {{"a", context.empty(bf16, {1, k})},
                 {"b", context.empty(bf16, {300, k})},
                 {"c", context.empty(bf16, {1, 300})}});
    EXPECT_GE(driver.launches.back().tensor_maps, 2);
  }
}

TEST_F(CudaTest, ThreadsCompileEachKernelOnceAndLaunchWithTheirOwnArguments) {
  constexpr int kThreads = 4, kLaunches = 50;
  const auto device = open("cuda");
  std::map<void*, std::uint64_t> x_of_stream;
  std::deque<Runtime> runtimes;
  std::vector<Tensor> xs;
  for (int thread = 0; thread < kThreads; ++thread) {
    const Context& context = runtimes.emplace_back(*device).context();
    xs.push_back(context.empty(f32, {8}));
    x_of_stream[context.stream().native_handle()] = cuda::address_of(xs.back().data());
  }
  // None of these threads has made the card's context current yet.
  on_threads(kThreads, [&](int thread) {
    for (int launch = 0; launch < kLaunches; ++launch) {
      const int tile = launch % 2 == 0 ? 128 : 256 << thread;
      runtimes[thread].context().run(increment_kernel(tile), {{"x", xs[thread]}, {"step", 1.0}});
    }
  });
  EXPECT_EQ(device->counters().compiled, 1 + kThreads);
  EXPECT_EQ(driver.launches.size(), kThreads * kLaunches);
  for (const FakeLaunch& launch : driver.launches) {
    EXPECT_EQ(launch.words.at(0), x_of_stream.at(launch.config.stream));
  }
}

TEST(TensorMapLayout, RunsInnermostFirstAndMendsTheStrideOfALoneIndex) {
  const ir::TensorView view{
      .element = bf16, .rank = 4, .extents = {2, 1, 9, 64}, .strides = {5000, 3, 192, 1}};
  const cuda::TensorMapLayout layout({.box = {128, 64}, .swizzle_bytes = 128}, view);
  EXPECT_THAT(layout.extents, ElementsAre(64, 9, 1, 2));
  EXPECT_THAT(layout.stride_bytes, ElementsAre(384, 9 * 384, 10000));
  EXPECT_THAT(layout.box, ElementsAre(64, 128, 1, 1));
}

}  // namespace
}  // namespace octile
