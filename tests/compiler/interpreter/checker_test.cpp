// Correct schedules pass the checker under every seed; each planted flaw fails it at the right
// line.
#include <fmt/core.h>
#include <gmock/gmock.h>

#include <map>
#include <string>
#include <vector>

#include "octile/compiler/interpreter/interpreter.h"
#include "octile/compiler/ir/functions.h"

namespace octile::interpreter {
namespace {

using namespace ir;
using testing::AllOf;
using testing::HasSubstr;
using testing::StartsWith;

constexpr int kSeeds = 12;
constexpr int kSide = 8;
constexpr int kSteps = 5;
constexpr int kTiles = 4;
constexpr int kStages = 2;
constexpr Type kTile{f32, {kSide, kSide}};
constexpr int kTileBytes = kSide * kSide * 4;

// Every kernel here computes c = a * b, a tile of rows at a time. A test names at most one flaw.
class Checker : public testing::Test {
 protected:
  using Schedule = Kernel (Checker::*)();

  void expect_correct(Schedule schedule) {
    const Kernel kernel = (this->*schedule)();
    std::vector<float> product(c_.size());
    for (int i = 0; i < product.size(); ++i) {
      for (int k = 0; k < kDepth; ++k)
        product[i] += a_[i / kSide * kDepth + k] * b_[k * kSide + i % kSide];
    }
    for (std::uint64_t seed = 0; seed < kSeeds; ++seed) {
      run_checked(kernel, bind(kernel), {seed});
      EXPECT_EQ(c_, product);
    }
    FastKernel(kernel).run(bind(kernel));
    EXPECT_EQ(c_, product);
  }

  // Expects a fault that says `problem` at the line marked `site`, or anywhere if there is none.
  void expect_fault(Schedule schedule, const std::string& flaw, const std::string& site,
                    const std::string& problem) {
    flaw_ = flaw;
    const Kernel kernel = (this->*schedule)();
    const std::string line = site.empty() ? "checker_test.cpp:" : sites_.at(site) + ": ";
    for (std::uint64_t seed = 0; seed < kSeeds; ++seed) {
      EXPECT_THAT([&] { run_checked(kernel, bind(kernel), {seed}); },
                  testing::ThrowsMessage<KernelFault>(AllOf(StartsWith(line), HasSubstr(problem))))
          << flaw << ", seed " << seed;
    }
  }

  [[nodiscard]] std::string line_of(const std::string& site) const { return sites_.at(site); }

 public:
  // cp.async stages, in one logical thread.
  Kernel staged() {
    Builder k("staged");
    const Parts p(k);
    k.grid(kTiles);
    const Value row = k.program_id(0) * kSide;
    const auto fetch = [&](Value step) {
      const Value stage = has("unwrapped stage") ? step : step % kStages;
      k.async_load(p.a, {row, step * kSide}, p.a_stages[stage], site("fetch"));
      k.async_load(p.b, {step * kSide, 0}, p.b_stages[stage]);
      k.async_commit();
    };
    fetch(k.constant(0));
    const Variable sum = k.undefined_variable(kTile);
    k.loop(0, kSteps, 1, [&](Value step) {
      fetch(step + 1);
      k.async_wait(has("lax async wait") ? 2 : 1);
      if (!has("no sync after async wait")) k.sync();
      k.mma(sum, p.a_stages[step % kStages], p.b_stages[step % kStages],
            {step >= (has("accumulating at once") ? 0 : 1), site("mma")});
      if (!has("no mma wait")) k.mma_wait(0);
      if (!has("no sync before refill")) k.sync();
    });
    const Global c = has("false promise") ? p.c.in_bounds() : p.c;
    const int shift = has("false promise") ? 1 : 0;
    c.store({has("overlapping tiles") ? row / 2 : row, shift}, {sum.get(), site("store")});
    return k.finish();
  }

  // A TMA producer and a consumer in each program of a cluster, sharing b by multicast.
  Kernel ring() {
    constexpr int kCluster = 2;
    constexpr int kShare = kSide / kCluster;
    Builder k("ring", {.cluster = kCluster});
    const Parts p(k);
    k.grid(kCluster);
    const Shared staging = k.shared("staging", kTile);
    const Barriers full = k.barriers("full", kStages, 1);
    const Barriers empty = k.barriers("empty", kStages, has("local release") ? 1 : kCluster);
    const auto for_each_tile = [&](const std::function<void(Value row, Value first)>& body) {
      k.loop(k.program_id(0), kTiles, kCluster,
             [&](Value tile) { body(tile * kSide, tile / kCluster * kSteps); });
    };

    k.role("producer", {.warps = 1}, [&](Value) {
      for_each_tile([&](Value row, Value first) {
        k.loop(0, kSteps, 1, [&](Value step) {
          const Slot slot(first + step);
          const Value share = k.cluster_rank() * kShare;
          if (!has("no empty wait")) k.wait(empty[slot.stage], slot.parity ^ 1);
          k.bulk_load(p.a, {row, step * kSide}, p.a_stages[slot.stage], full[slot.stage]);
          k.arrive(full[slot.stage], (has("too many bytes") ? 3 : 2) * kTileBytes);
          k.bulk_load(p.b, {step * kSide + share, 0}, p.b_stages[slot.stage].rows(share, kShare),
                      full[slot.stage], true);
        });
      });
    });

    k.role("consumer", {}, [&](Value) {
      for_each_tile([&](Value row, Value first) {
        const Variable sum = k.undefined_variable(kTile);
        k.loop(0, kSteps, 1, [&](Value step) {
          const Slot slot(first + step);
          if (!has("no full wait")) k.wait(full[slot.stage], {slot.parity, site("full wait")});
          k.mma(sum, p.a_stages[slot.stage], p.b_stages[slot.stage], {step > 0, site("mma")});
          if (!has("release before mma wait")) k.mma_wait(0);
          has("local release") ? k.arrive(empty[slot.stage])
                               : k.arrive_in_cluster(empty[slot.stage]);
          k.mma_wait(0);
        });
        if (!has("no bulk store wait")) k.bulk_store_wait(0);
        if (!has("no sync after bulk store wait")) k.sync();
        staging[0].store({sum.get(), site("stage")});
        if (!has("no fence") && !has("fence after sync")) k.fence_async();
        k.sync();
        if (has("fence after sync")) k.fence_async();
        k.bulk_store(staging[0], p.c, {row, 0}, false, site("bulk store"));
      });
      if (!has("exit while storing")) k.bulk_store_wait(0);
    });
    return k.finish();
  }

  // Two consumers that take alternate tiles from one ring, and so must take turns.
  Kernel ping_pong() {
    Builder k("ping_pong");
    const Parts p(k);
    const Barriers full = k.barriers("full", kStages, 1);
    const Barriers empty = k.barriers("empty", kStages, 1);
    const Barriers turn = k.barriers("turn", 2, 1);

    k.role("producer", {.warps = 1}, [&](Value) {
      k.loop(0, kTiles * kSteps, 1, [&](Value count) {
        const Slot slot(count);
        const Value depth = count % kSteps * kSide;
        if (!has("no empty wait")) k.wait(empty[slot.stage], slot.parity ^ 1);
        k.arrive(full[slot.stage], (has("too few bytes") ? 1 : 2) * kTileBytes);
        k.bulk_load(p.a, {count / kSteps * kSide, depth}, p.a_stages[slot.stage], full[slot.stage],
                    false, site("refill"));
        k.bulk_load(p.b, {depth, 0}, p.b_stages[slot.stage], full[slot.stage]);
      });
    });

    k.role("consumer", {.copies = 2}, [&](Value self) {
      k.loop(self, kTiles, 2, [&](Value tile) {
        const Variable sum = k.undefined_variable(kTile);
        const auto release = [&](Value count) { k.arrive(empty[count % kStages]); };
        k.wait(turn[self], (tile / 2 + 1 - self) % 2);
        k.loop(0, kSteps, 1, [&](Value step) {
          const Slot slot(tile * kSteps + step);
          k.wait(full[slot.stage], slot.parity);
          k.mma(sum, p.a_stages[slot.stage], p.b_stages[slot.stage], {step > 0, site("mma")});
          k.mma_wait(has("lax mma wait") ? 2 : 1);
          k.when(step > 0, [&] { release(tile * kSteps + step - 1); });
        });
        k.arrive(turn[has("no such barrier") ? self + 2 : 1 - self], 0, site("hand over"));
        k.mma_wait(0);
        release(tile * kSteps + (kSteps - 1));
        p.c.store({tile * kSide, 0}, sum);
      });
    });
    return k.finish();
  }

  // One logical thread that loads with TMA and reworks its own buffers.
  Kernel solo() {
    Builder k("solo");
    const Parts p(k);
    k.grid(kTiles);
    const Barriers landed = k.barriers("landed", 1, 1);
    const Value row = k.program_id(0) * kSide;
    const Variable sum = k.variable(k.full(kTile, 0));
    k.loop(0, kSteps, 1, [&](Value step) {
      const SharedTile b = p.b_stages[0];
      k.bulk_load(p.b, {step * kSide, 0}, b, landed[0]);
      k.arrive(landed[0], kTileBytes);
      if (!has("no wait")) k.wait(landed[0], step % 2);
      const Value flipped = transpose(b.load(site("load")));
      if (!has("no sync before store")) k.sync();
      b.store({flipped, site("store")});
      if (!has("no fence")) k.fence_async();
      k.sync();
      const SharedTile operand = has("other stage") ? p.b_stages[1] : b;
      k.mma(sum, p.a.load({row, step * kSide}, kTile.shape), operand.transposed(),
            {true, site("mma")});
      if (has("early read")) p.c.store({row, 0}, sum.get(site("read")));
      k.mma_wait(0);
      k.sync();
    });
    p.c.store({row, 0}, sum);
    const Value offset = k.program_id(0) + (has("stray view") ? 4 : 0);
    (void)p.b_stages[0].rows(offset, 4).load(site("last load"));
    if (has("trailing mma")) k.mma(sum, p.b_stages[0], p.b_stages[0], {true, site("last mma")});
    return k.finish();
  }

  // Nothing holds the signaller back.
  Kernel unpaced() {
    Builder k("unpaced");
    const Barriers ready = k.barriers("ready", 1, 1);
    k.role("signaller", {}, [&](Value) { k.loop(0, 2, 1, [&](Value) { k.arrive(ready[0]); }); });
    k.role("waiter", {}, [&](Value) { k.wait(ready[0], {0, site("wait")}); });
    return k.finish();
  }

 private:
  static constexpr int kDepth = kSteps * kSide;

  struct Parts {
    explicit Parts(Builder& k)
        : a(k.input("a", f32, {kTiles * kSide, kDepth})),
          b(k.input("b", f32, {kDepth, kSide})),
          c(k.output("c", f32, {kTiles * kSide, kSide})),
          a_stages(k.shared("a_stages", kTile, kStages)),
          b_stages(k.shared("b_stages", kTile, kStages)) {}

    Global a, b, c;
    Shared a_stages, b_stages;
  };

  struct Slot {
    explicit Slot(Value count) : stage(count % kStages), parity(count / kStages % 2) {}
    Value stage, parity;
  };

  static std::vector<float> pattern(int count, int period) {
    std::vector<float> values(count);
    for (int i = 0; i < count; ++i) values[i] = i * i % period - 9;
    return values;
  }

  [[nodiscard]] bool has(std::string_view flaw) const { return flaw == flaw_; }

  Location site(const std::string& name, Location where = Location::current()) {
    sites_[name] = fmt::format("checker_test.cpp:{}", where.line());
    return where;
  }

  Launch bind(const Kernel& kernel) {
    std::ranges::fill(c_, -1);
    const auto matrix = [](std::vector<float>& values, int columns) {
      return TensorView{
          values.data(), f32, 2, {std::ssize(values) / columns, columns}, {columns, 1}};
    };
    const std::vector<Argument> arguments = {
        {"a", matrix(a_, kDepth)}, {"b", matrix(b_, kSide)}, {"c", matrix(c_, kSide)}};
    return Signature(kernel).bind(arguments);
  }

  std::string flaw_;
  std::map<std::string, std::string> sites_;
  std::vector<float> a_ = pattern(kTiles * kSide * kDepth, 23);
  std::vector<float> b_ = pattern(kDepth * kSide, 17);
  std::vector<float> c_ = std::vector<float>(kTiles * kSide * kSide);
};

TEST_F(Checker, PassesAsyncStages) { expect_correct(&Checker::staged); }
TEST_F(Checker, PassesAMulticastRing) { expect_correct(&Checker::ring); }
TEST_F(Checker, PassesPingPongConsumers) { expect_correct(&Checker::ping_pong); }
TEST_F(Checker, PassesAThreadThatReworksItsOwnBuffer) { expect_correct(&Checker::solo); }

TEST_F(Checker, FindsMissingWaits) {
  expect_fault(&Checker::staged, "lax async wait", "mma",
               "missing wait: this mma reads a_stages[0]");
  expect_fault(&Checker::staged, "no mma wait", "fetch", "mma_wait must come first");
  expect_fault(&Checker::ring, "no full wait", "mma", "missing wait");
  expect_fault(&Checker::ring, "no bulk store wait", "stage", "bulk_store_wait must come first");
  expect_fault(&Checker::solo, "no wait", "load", "a wait on its barrier must come first");
  expect_fault(&Checker::solo, "early read", "read", "may still be writing this variable");
  expect_fault(&Checker::ping_pong, "too few bytes", "mma", "missing wait");
}

TEST_F(Checker, FindsEarlyReleases) {
  expect_fault(&Checker::ping_pong, "lax mma wait", "refill",
               "early release: this bulk_load overwrites a_stages[0]");
  expect_fault(&Checker::ping_pong, "lax mma wait", "refill",
               fmt::format("the mma at {} by consumer 0 of program (0, 0, 0)", line_of("mma")));
  expect_fault(&Checker::ping_pong, "no empty wait", "", "early release");
  expect_fault(&Checker::ring, "no empty wait", "", "early release");
  expect_fault(&Checker::ring, "release before mma wait", "", "early release");
  expect_fault(&Checker::ring, "local release", "",
               "early release: this bulk_load overwrites b_stages");
}

TEST_F(Checker, FindsMissingSyncs) {
  expect_fault(&Checker::staged, "no sync after async wait", "mma", "missing sync");
  expect_fault(&Checker::staged, "no sync before refill", "fetch", "missing sync");
  expect_fault(&Checker::ring, "no sync after bulk store wait", "stage", "missing sync");
  expect_fault(&Checker::solo, "no sync before store", "store", "missing sync");
}

TEST_F(Checker, FindsMissingFences) {
  expect_fault(&Checker::ring, "no fence", "bulk store", "missing fence");
  expect_fault(&Checker::ring, "fence after sync", "bulk store", "missing fence");
  expect_fault(&Checker::solo, "no fence", "mma", "missing fence");
}

TEST_F(Checker, FindsStrayAccesses) {
  expect_fault(&Checker::staged, "overlapping tiles", "store",
               "program (1, 0, 0): stray store: element (0, 0) of this tile changes what program "
               "(0, 0, 0) stored in 'c'");
  expect_fault(&Checker::staged, "false promise", "store",
               "'c' was promised in bounds, but the 8x8 at [0, 1] leaves its [32, 8]");
  expect_fault(&Checker::staged, "unwrapped stage", "fetch", "stage 2 of 'a_stages', which has 2");
  expect_fault(&Checker::solo, "stray view", "last load", "the 4x8 at (5, 0) leaves the 8x8");
  expect_fault(&Checker::ping_pong, "no such barrier", "hand over",
               "barrier 2 of 'turn', which has 2");
}

TEST_F(Checker, FindsReadsOfNothing) {
  expect_fault(&Checker::solo, "other stage", "mma",
               "64 elements of b_stages[1] that nothing has written");
  expect_fault(&Checker::staged, "accumulating at once", "mma", "undefined variable");
}

TEST_F(Checker, FindsWorkUnfinishedAtExit) {
  expect_fault(&Checker::ring, "exit while storing", "bulk store", "unfinished at exit");
  expect_fault(&Checker::solo, "trailing mma", "last mma", "unfinished at exit");
}

TEST_F(Checker, SaysWhoWaitsOnWhatInADeadlock) {
  expect_fault(&Checker::ring, "too many bytes", "",
               "deadlock: producer of program (0, 0, 0) waits");
  expect_fault(&Checker::ring, "too many bytes", "",
               fmt::format("consumer of program (1, 0, 0) waits at {} for full[0] of rank 1, whose "
                           "phase 0 has 1 of 1 arrivals and lacks 256 bytes",
                           line_of("full wait")));
}

TEST_F(Checker, FindsALappedBarrier) {
  expect_fault(&Checker::unpaced, "", "wait", "lapped barrier");
}

}  // namespace
}  // namespace octile::interpreter
