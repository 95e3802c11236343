// One kernel for each message with which a target refuses sound IR.
#include "octile/compiler/nvptx/compile.h"
#include "tests/compiler/broken_kernels.h"
#include "tests/support/rejects.h"

namespace octile::nvptx {
namespace {

using namespace ir;

void expect_refused(int capability, const std::vector<BrokenKernel>& kernels) {
  expect_rejected(kernels, [=](const Kernel& kernel) { compile(kernel, Target::gpu(capability)); });
}

TEST(TargetRules, OlderCardsLackHoppersFeatures) {
  EXPECT_REJECTS(compile(Draft().k.finish(), Target::cpu()), "the CPU interprets tile IR");
  expect_refused(
      80,
      {
          {"clusters and barriers need sm_90a, not sm_80", [](Draft& d) { d.barrier(); }},
          {"clusters and barriers need sm_90a, not sm_80", [](Draft&) {}, {.cluster = 2}},
          {"bulk copies need sm_90a, not sm_80",
           [](Draft& d) { d.k.bulk_store(d.stage(f32, 8, 8), d.y, {0, 0}); }},
          {"an atomic addition of bf16 needs sm_90a, not sm_80",
           [](Draft& d) { d.k.output("z", bf16, {8}).atomic(Combiner::add, {0}, 1); }},
          {"FP8 needs sm_89 or later, not sm_80", [](Draft& d) { cast(e4m3, d.tile(f32, 1, 1)); }},
      });
}

TEST(TargetRules, LimitSizes) {
  expect_refused(
      90, {
              {"a 512x512 tile is over 1024 elements for each thread of 4 warps",
               [](Draft& d) { d.tile(f32, 512, 512); }},
              {"a 256x256 tile is over 1024",
               [](Draft& d) { d.role({.warps = 1}, [&] { d.sums(256, 256); }); }},
              {"it needs 262144 bytes of shared memory", [](Draft& d) { d.stage(f32, 256, 256); }},
          });
}

TEST(TargetRules, RefuseALoopThatCannotEnd) {
  expect_refused(80, {{"a loop's step must be positive, but is 0",
                       [](Draft& d) { d.k.loop(0, 4, 0, [](Value) {}); }}});
}

TEST(TargetRules, ConstrainViewsAndCopies) {
  const auto store = [](Draft& d, const SharedTile& view, int column) {
    d.k.bulk_store(view, d.y, {0, column});
  };
  expect_refused(90, {
                         {"must start at a row that is visibly a multiple of 8",
                          [](Draft& d) { (void)d.stage(f32, 16, 32).rows(4, 8).load(); }},
                         {"this view leaves 's0'",
                          [](Draft& d) { (void)d.stage(f32, 16, 32).rows(16, 8).load(); }},
                         {"this view leaves 's0'",
                          [](Draft& d) { (void)d.stage(f32, 16, 32).rows(-8, 8).load(); }},
                         {"this view leaves 's'",
                          [](Draft& d) { (void)d.k.shared("s", {f32}, 2)[-1].load(); }},
                         {"a first column that is visibly a multiple of 4",
                          [&](Draft& d) { store(d, d.stage(f32, 8, 32), 2); }},
                         {"a bulk copy moves whole panels of up to 256 by 256",
                          [&](Draft& d) { store(d, d.stage(f32, 264, 32), 0); }},
                         {"must start at a multiple of 128 bytes",
                          [&](Draft& d) { store(d, d.stage(f32, 9, 4).rows(1, 8), 0); }},
                     });
}

TEST(TargetRules, ConstrainProducts) {
  const auto multiply = [](Draft& d, DType type, int rows) {
    d.k.mma(d.sums(rows, 32), d.stage(type, rows, 32), d.stage(type, 32, 32), false);
  };
  expect_refused(90, {
                         {"an mma on 4 warps needs rows in multiples of 64",
                          [&](Draft& d) { multiply(d, bf16, 32); }},
                         {"tensor cores read FP8 only with K along the stored rows",
                          [&](Draft& d) { multiply(d, e4m3, 64); }},
                     });
}

TEST(TargetRules, ConstrainSparseProducts) {
  const auto multiply = [](Draft& d, DType type, int terms) {
    d.k.sparse_mma(d.sums(64, 32), d.stage(type, 64, terms / 2), d.stage(i32, 64, terms / 32),
                   d.stage(type, 32, terms).transposed(), false);
  };
  expect_refused(75, {{"needs sm_80 or later", [&](Draft& d) { multiply(d, f16, 64); }}});
  expect_refused(90, {{"16-bit or FP8 operands", [&](Draft& d) { multiply(d, f32, 64); }},
                      {"K one of 64 bytes", [&](Draft& d) { multiply(d, e4m3, 96); }}});
}

TEST(TargetRules, ConstrainRoles) {
  const auto unequal_arrivals = [](Draft& d) {
    const BarrierSlot barrier = d.barrier();
    for (const int warps : {1, 4}) d.role({warps}, [&] { d.k.arrive(barrier); });
  };
  expect_refused(
      90, {
              {"either every role states its registers, or none does",
               [](Draft& d) { d.role({.registers = 40}), d.role({}); }},
              {"the roles need 1152 threads", [](Draft& d) { d.role({.copies = 8}), d.role({}); }},
              {"and 17 named barriers", [](Draft& d) { d.role({.warps = 2, .copies = 16}); }},
              {"the roles ask for 98304 registers",
               [](Draft& d) { d.role({.copies = 3, .registers = 256}); }},
              {"roles of different sizes arrive on 'b'", unequal_arrivals},
          });
}

}  // namespace
}  // namespace octile::nvptx
