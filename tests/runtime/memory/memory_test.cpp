#include <algorithm>
#include <random>

#include "octile/runtime/memory/arena.h"
#include "octile/runtime/memory/dry_run.h"
#include "tests/support/device_fixture.h"
#include "tests/support/rejects.h"

namespace octile {
namespace {

constexpr std::size_t kBlock = 1024;

TEST(MemoryPlan, NeverOverlapsLiveBlocksAndStaysNearThePeak) {
  std::mt19937 random(1);
  std::vector<Lifetime> lifetimes(300);
  std::vector<std::size_t> live(1200);
  for (Lifetime& one : lifetimes) {
    one.bytes = kBlock * (1 + random() % 50), one.begin = random() % 1000;
    one.end = one.begin + 1 + random() % 199;
    for (std::size_t t = one.begin; t < one.end; ++t) live[t] += one.bytes;
  }
  const MemoryPlan plan = plan_memory(lifetimes);
  EXPECT_LT(plan.bytes, 1.2 * std::ranges::max(live));
  for (std::size_t i = 0; i < lifetimes.size(); ++i) {
    const MemoryPlan::Block& a = plan.blocks[i];
    ASSERT_LE(a.offset + a.bytes, plan.bytes);
    for (std::size_t j = 0; j < i; ++j) {
      if (lifetimes[i].end <= lifetimes[j].begin || lifetimes[j].end <= lifetimes[i].begin)
        continue;
      const MemoryPlan::Block& b = plan.blocks[j];
      ASSERT_TRUE(a.offset + a.bytes <= b.offset || b.offset + b.bytes <= a.offset);
    }
  }
}

class ArenaTest : public ::testing::Test {
 protected:
  // Two blocks at once, and then one that is as large as both.
  static void work(Allocator& allocator) {
    std::ignore = std::pair(allocator.allocate(kBlock), allocator.allocate(kBlock));
    allocator.allocate(2 * kBlock);
  }

  Device& device = cpu_context().device();
  DryRun dry{device};
  MemoryPlan plan = dry.plan([&] { work(dry.context().allocator()); });
  Arena arena{device, plan.bytes};
};

TEST_F(ArenaTest, PlannedWorkReusesMemoryAndAllocatesNothing) {
  EXPECT_EQ(plan.bytes, 2 * kBlock);
  EXPECT_EQ(dry.peak_bytes(), 2 * kBlock);
  const std::size_t available = device.available_bytes();
  for (int step = 0; step < 2; ++step) {
    arena.follow(plan);
    work(arena);
  }
  EXPECT_EQ(arena.strays(), 0);
  EXPECT_EQ(device.available_bytes(), available);
}

TEST_F(ArenaTest, ABlockHeldTooLongIsNotHandedOutAgain) {
  arena.follow(plan);
  const auto held = arena.allocate(kBlock);
  arena.allocate(kBlock);
  arena.allocate(2 * kBlock);
  EXPECT_EQ(arena.strays(), 1);
  EXPECT_REJECTS(arena.follow({.bytes = 3 * kBlock}), "does not fit");
}

TEST(DryRun, SizesWhatNoMemoryCouldHold) {
  const DryRun dry(cpu_context().device());
  std::ignore = dry.context().zeros(f32, {1 << 20, 1 << 20});
  EXPECT_EQ(dry.peak_bytes(), std::size_t{4} << 40);
  EXPECT_EQ(dry.live_bytes(), 0);
}

TEST(Pool, ReusesABlockOnlyOnceItIsFreeAndReturnsAllInTheEnd) {
  Device& device = cpu_context().device();
  const std::size_t available = device.available_bytes();
  std::shared_ptr<void> survivor;
  {
    Pool pool(device);
    const void* freed = pool.allocate(4 * kBlock).get();
    EXPECT_NE(pool.allocate(kBlock).get(), freed);
    survivor = pool.allocate(3 * kBlock);
    EXPECT_EQ(survivor.get(), freed);
    EXPECT_NE(pool.allocate(4 * kBlock).get(), freed);
  }
  survivor.reset();
  EXPECT_EQ(device.available_bytes(), available);
}

}  // namespace
}  // namespace octile
