// One broken kernel for each message of the builder and the verifier.
#include <fmt/core.h>

#include <optional>

#include "tests/compiler/broken_kernels.h"
#include "tests/support/rejects.h"

namespace octile::ir {
namespace {

void nothing(Draft&) {}

TEST(Verifier, NamesTheLineTheKernelTheRuleAndTheFix) {
  Draft d;
  const int line = __LINE__ + 1;
  d.tile(f32, 2, 2) + d.tile(i32, 2, 2);
  EXPECT_REJECTS(d.k.finish(),
                 fmt::format("verifier_test.cpp:{}: in kernel draft: add takes operands "
                             "of one type, not f32 and i32; cast one",
                             line));
}

TEST(Verifier, ChecksDeclarations) {
  EXPECT_REJECTS(Builder("2fast").finish(), "a kernel's name is a letter, then");
  expect_rejected({
      {"warps must be a power of two up to 32, not 3", nothing, {.warps = 3}},
      {"a cluster must be a power of two up to 8, not 16", nothing, {.cluster = 16}},
      {"occupancy cannot be -1", nothing, {.occupancy = -1}},
      {"'x' is declared twice", [](Draft& d) { d.k.shared("x", {f32}); }},
      {"'s' needs a stage or more, not 0", [](Draft& d) { d.k.shared("s", {f32}, 0); }},
      {"'b' has 2 barriers of 0 arrivals", [](Draft& d) { d.k.barriers("b", 2, 0); }},
      {"a scalar parameter cannot be bf16", [](Draft& d) { d.k.scalar("n", bf16); }},
      {"a tensor has 1 to 4 axes, but 'z' has 5",
       [](Draft& d) { d.k.input("z", f32, {1, 1, 1, 1, 1}); }},
      {"from 0 to 2^31 - 1, but 'z' has -3", [](Draft& d) { d.k.input("z", f32, {-3}); }},
      {"'z' is a pointer, and has no extent",
       [](Draft& d) { (void)d.k.input("z", f32, {unbounded}).extent(0); }},
      {"a scalar parameter cannot be u8; pass an i32", [](Draft& d) { d.k.scalar("n", u8); }},
      {"from its element's size to 256, not 2", [](Draft& d) { d.k.input("z", f32, {64}, 2); }},
      {"elements, but this is 0x4", [](Draft& d) { d.stage(f32, 0, 4); }},
      {"elements, but this is 65536x65536", [](Draft& d) { d.tile(f32, 65536, 65536); }},
      {"a grid size must be one i32, but this is i64",
       [](Draft& d) { d.k.grid(d.k.scalar("n", i64)); }},
      {"which a launch cannot compute", [](Draft& d) { d.k.grid(d.k.program_id(0)); }},
      {"the grid has axes 0, 1 and 2, not 3", [](Draft& d) { d.k.program_id(3); }},
      {"'x' has 2 axes, so none is number 2", [](Draft& d) { (void)d.x.extent(2); }},
  });
}

TEST(Verifier, ChecksOperands) {
  EXPECT_REJECTS(Value() + 1, "a value is used before it is assigned");
  expect_rejected({
      {"a value is used before it is assigned", [](Draft& d) { d.y.store({0, 0}, Value()); }},
      {"a value belongs to another kernel",
       [](Draft& d) { d.y.store({0, 0}, Draft().tile(f32, 1, 1)); }},
      {"a plain number is no tile", [](Draft&) { exp2(1.0F); }},
      {"the number 0.5 is no i32", [](Draft& d) { d.tile(i32, 1, 1) * 0.5; }},
      {"the number -1 is no u32", [](Draft& d) { d.tile(u32, 1, 1) + -1; }},
      {"add cannot broadcast 2x4 to 3x4", [](Draft& d) { d.tile(f32, 2, 4) + d.tile(f32, 3, 4); }},
      {"mul is not defined on bf16", [](Draft& d) { d.tile(bf16, 2, 2) * 2; }},
      {"exp2 is not defined on i32", [](Draft& d) { exp2(d.tile(i32, 2, 2)); }},
      {"rem is not defined on f32", [](Draft& d) { d.tile(f32, 2, 2) % 2; }},
      {"add is not defined on i8", [](Draft& d) { d.tile(i8, 2, 2) + 1; }},
      {"the number 256 is no u8", [](Draft& d) { d.k.full({u8}, 256); }},
      {"fma takes operands of one type, not i32 and f32",
       [](Draft& d) { fma(d.tile(f32, 1, 1), d.tile(i32, 1, 1), 1); }},
      {"no reduction of f32 takes xor",
       [](Draft& d) { reduce(Combiner::bit_xor, d.tile(f32, 2, 2)); }},
      {"a 2x3 tile cannot be reshaped to 4x2",
       [](Draft& d) { reshape(d.tile(f32, 2, 3), {4, 2}); }},
      {"places must be i32, not i64",
       [](Draft& d) { gather(d.tile(f32, 2, 2), d.tile(i64, 2, 2)); }},
      {"bitcast cannot turn f32 into i64", [](Draft& d) { bitcast(i64, d.tile(f32, 1, 1)); }},
      {"select's condition must be bool, not i32",
       [](Draft& d) { select(d.tile(i32, 1, 1), 1, 2); }},
      {"a reduction is not defined on bool", [](Draft& d) { sum(d.tile(boolean, 2, 2)); }},
      {"a tile has axes 0 and 1, not 2", [](Draft& d) { sum(d.tile(f32, 2, 2), 2); }},
      {"a tile has axes 0 and 1, not -1", [](Draft& d) { cumulative_sum(d.tile(f32, 2, 2), -1); }},
      {"a scan is not defined on f16", [](Draft& d) { cumulative_sum(d.tile(f16, 2, 2), 0); }},
      {"a 2x2 slice at (3, 0) leaves its 4x4 tile",
       [](Draft& d) { slice(d.tile(f32, 4, 4), 3, 0, {2, 2}); }},
      {"one float type, not bf16 and e4m3",
       [](Draft& d) { dot(d.tile(bf16, 2, 2), d.tile(e4m3, 2, 2)); }},
      {"[M, K] by [K, N], not 2x3 by 2x3",
       [](Draft& d) { dot(d.tile(f32, 2, 3), d.tile(f32, 2, 3)); }},
  });
}

TEST(Verifier, ChecksAccesses) {
  expect_rejected({
      {"'y' is an output, and cannot be read", [](Draft& d) { (void)d.y.load({0, 0}); }},
      {"'x' is an input, and cannot be written", [](Draft& d) { d.x.store({0, 0}, 1); }},
      {"'x' has 2 axes, but 1 indices are given", [](Draft& d) { (void)d.x.load({0}); }},
      {"'y' holds f32", [](Draft& d) { d.y.store({0, 0}, d.tile(i32, 2, 2)); }},
      {"an index must be i32 or i64 and broadcast to the 2x2 tile",
       [](Draft& d) { (void)d.x.load({d.tile(i32, 3, 1), 0}, {2, 2}); }},
      {"has one row, not 4; transpose it",
       [](Draft& d) { (void)d.k.input("z", f32, {8}).load({0}, {4, 1}); }},
      {"a mask must be bool", [](Draft& d) { (void)d.x.masked(d.tile(i32, 1, 1)).load({0, 0}); }},
      {"there is no atomic max of f16",
       [](Draft& d) { d.k.output("z", f16, {8}).atomic(Combiner::max, {0}, 1); }},
      {"there is no atomic or of f32", [](Draft& d) { d.y.atomic(Combiner::bit_or, {0, 0}, 1); }},
  });
}

TEST(Verifier, ChecksControl) {
  const auto leak_value = [](Draft& d) {
    Value index;
    d.k.loop(0, 2, 1, [&](Value i) { index = i; });
    index + 1;
  };
  const auto leak_variable = [](Draft& d) {
    std::optional<Variable> inner;
    d.k.when(true, [&] { inner = d.k.variable(0); });
    inner->set(1);
  };
  expect_rejected({
      {"a value is used outside the loop, branch or role that made it", leak_value},
      {"a variable is used outside the loop, branch or role that declared it", leak_variable},
      {"the variable holds f32", [](Draft& d) { d.sums(2, 2).set(d.tile(i32, 2, 2)); }},
      {"a loop's bound must be one i32",
       [](Draft& d) { d.k.loop(0, d.tile(f32, 1, 1), 1, [](Value) {}); }},
      {"a loop's condition must be one bool",
       [](Draft& d) { d.k.loop_while([&] { return d.tile(i32, 1, 1); }, [] {}); }},
      {"a branch's condition must be one bool",
       [](Draft& d) { d.k.when(d.tile(boolean, 2, 1), [] {}); }},
      {"an assertion takes bool, not i32", [](Draft& d) { d.k.check(d.tile(i32, 1, 1), "why"); }},
  });
}

TEST(Verifier, ChecksRoles) {
  expect_rejected({
      {"outside its roles a kernel may only compute scalars",
       [](Draft& d) { d.role({}), d.k.sync(); }},
      {"role 'worker' must stand at the kernel's top level",
       [](Draft& d) { d.role({}, [&] { d.role({}); }); }},
      {"has 9 copies of 4 warps", [](Draft& d) { d.role({.copies = 9}); }},
      {"a multiple of 8 from 24 to 256, not 20", [](Draft& d) { d.role({.registers = 20}); }},
  });
}

TEST(Verifier, ChecksSharedMemoryAndCopies) {
  const auto stage = [](Draft& d) { return d.stage(f32, 8, 8); };
  expect_rejected({
      {"a stage must be one i32",
       [](Draft& d) { (void)d.k.shared("s", {f32})[d.tile(i32, 2, 1)].load(); }},
      {"a view's first row must be one i32",
       [&](Draft& d) { (void)stage(d).rows(d.tile(i32, 2, 1), 1).load(); }},
      {"a view's first column must be one i32",
       [&](Draft& d) { (void)stage(d).columns(d.tile(i32, 2, 1), 1).load(); }},
      {"has no room for 9 rows", [&](Draft& d) { (void)stage(d).rows(0, 9); }},
      {"the view holds f32", [&](Draft& d) { stage(d).store(d.tile(i32, 8, 8)); }},
      {"a bulk copy's index must be one i32",
       [&](Draft& d) { d.k.bulk_load(d.x, {d.tile(i32, 8, 1), 0}, stage(d), d.barrier()); }},
      {"a bulk copy takes no mask",
       [&](Draft& d) {
         d.k.bulk_load(d.x.masked(d.tile(boolean, 1, 1)), {0, 0}, stage(d), d.barrier());
       }},
      {"a copy cannot transpose",
       [&](Draft& d) { d.k.async_load(d.x, {0, 0}, stage(d).transposed()); }},
      {"multicast needs a cluster",
       [&](Draft& d) { d.k.bulk_load(d.x, {0, 0}, stage(d), d.barrier(), true); }},
      {"a bulk addition takes f32, not bf16",
       [](Draft& d) {
         d.k.bulk_store(d.stage(bf16, 8, 8), d.k.output("z", bf16, {8, 8}), {0, 0}, true);
       }},
      {"a barrier's index must be one i32",
       [](Draft& d) { d.k.arrive(d.k.barriers("b", 1, 1)[d.tile(i64, 1, 1)]); }},
      {"announces under 1 MiB, not 1048576 bytes",
       [](Draft& d) { d.k.arrive(d.barrier(), 1 << 20); }},
      {"a parity must be one i32", [](Draft& d) { d.k.wait(d.barrier(), d.tile(boolean, 1, 1)); }},
      {"the accumulator holds f32",
       [&](Draft& d) { d.k.mma(d.sums(8, 4), stage(d), stage(d), true); }},
      {"`accumulate` must be one bool",
       [&](Draft& d) { d.k.mma(d.sums(8, 8), stage(d), stage(d), d.tile(i32, 1, 1)); }},
      {"pending, not 8", [](Draft& d) { d.k.async_wait(8); }},
      {"a multiple of 32 terms, not 16",
       [&](Draft& d) { d.k.sparse_mma(d.sums(8, 8), stage(d), stage(d), stage(d), true); }},
      {"`positions` holds",
       [&](Draft& d) {
         d.k.sparse_mma(d.sums(8, 8), d.stage(f32, 8, 16), stage(d), stage(d), true);
       }},
      {"pending, not -1", [](Draft& d) { d.k.mma_wait(-1); }},
      {"pending, not 9", [](Draft& d) { d.k.bulk_store_wait(9); }},
  });
}

}  // namespace
}  // namespace octile::ir
