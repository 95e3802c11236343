// docs/ir.md, docs/writing-kernels.md and docs/interpreter.md.
#include "octile/compiler/ir/builder.h"
#include "octile/compiler/ir/dtype.h"
#include "octile/compiler/ir/functions.h"
#include "octile/compiler/ir/printer.h"
#include "octile/compiler/ir/random.h"
#include "octile/compiler/ir/target.h"
#include "octile/compiler/nvptx/compile.h"
#include "octile/compiler/schedule/pipeline.h"
#include "octile/compiler/schedule/tile_order.h"
#include "octile/compiler/schedule/tile_writer.h"
#include "octile/compiler/schedule/turns.h"
#include "octile/compiler/support/error.h"
#include "octile/ops/plan.h"
#include "octile/ops/scaling_slot.h"
#include "octile/runtime/device/open.h"
#include "octile/runtime/tensor/runtime.h"
#include "pins.h"

namespace release {
namespace {

using namespace octile;
using namespace octile::ir;
using namespace octile::schedule;

constexpr Shape kTile = {4, 4};

// Pins what `body` makes of two tiles of f32.
void pin_tile(const Context& context, const std::string& name,
              const std::function<Value(Builder&, Value, Value)>& body) {
  Builder k("tile", KernelOptions{4, 1, 0});
  const Global x = k.input("x", f32, {dynamic, 4}),
               y = k.input("y", f32, {4, 4}, kDefaultAlignment);
  const Global z = k.output("z", f32, {4, 4});
  k.grid(1);
  const Value result = body(k, x.load({0, 0}, kTile), y.in_bounds().load({0, 0}, kTile));
  z.store({0, 0}, broadcast(cast(f32, result), kTile));
  const Tensor out = context.empty(f32, {4, 4});
  context.run(
      k.finish(),
      {{"x", noise(context, f32, {4, 4}, 1)}, {"y", noise(context, f32, {4, 4}, 2)}, {"z", out}});
  pin(name, context, out, kF32);
}

void use_functions(const Context& context) {
  const auto tile = [&](const std::string& name, const auto& body) {
    pin_tile(context, name, body);
  };
  tile("arithmetic", [](Builder&, Value x, Value y) { return -x + y * 2 - x / (abs(y) + 1); });
  tile("comparisons", [](Builder&, Value x, Value y) {
    return select(x < y, x, y) + cast(f32, (x <= 0) & !(y > 0)) +
           cast(f32, (x >= y) | (x == y)) * 2 + cast(f32, x != y) + cast(f32, is_finite(x / 0)) +
           minimum(x, 0) - maximum(y, 0.5F);
  });
  tile("integers", [](Builder& k, Value, Value) {
    const Value i = k.row_indices(4) * 4 + k.column_indices(4);
    return (((i << 2) ^ ~i) >> 1 & 31 | i % 3) + ceil_div(i, 5) + (0 - i) / 4;
  });
  tile("exponentials", [](Builder&, Value x, Value y) {
    return exp(x) + exp2(y) + log(x + 2) + log2(y + 2) + tanh(x);
  });
  tile("roots", [](Builder&, Value x, Value y) {
    return sin(x) + cos(y) + sqrt(x + 2) + rsqrt(y + 2) + reciprocal(x + 3);
  });
  tile("casts", [](Builder&, Value x, Value y) {
    return cast(f32, cast(e4m3, x * 600)) + cast(f32, cast(e5m2, y * 90)) +
           cast(f32, cast(i32, x * 9)) + cast(f32, bitcast(u32, y) >> 23);
  });
  tile("shapes", [](Builder&, Value x, Value y) { return transpose(x) + slice(y, 1, 0, {1, 4}); });
  tile("reductions", [](Builder&, Value x, Value y) {
    return sum(x, 1) + mean(y, 0) + max(x) + min(y, kBothAxes) + cumulative_sum(x, 1);
  });
  tile("dot", [](Builder&, Value x, Value y) { return dot(cast(f16, x), cast(f16, y)); });
  tile("random", [](Builder& k, Value, Value) {
    const Value seed = cast(i64, k.constant(7));
    const Value counter = cast(i64, k.row_indices(4) * 4 + k.column_indices(4));
    const Value word = cast(u32, counter);
    return random_uniform(seed, counter) + random_normal(seed, counter) +
           cast(f32, random_bits(seed, counter) % 5) +
           cast(f32, philox({word, word, word, word}, {word, word})[2] % 3);
  });
  tile("control", [](Builder& k, Value x, Value y) {
    const Variable total = k.variable(k.full({f32, kTile}, 1));
    k.loop(0, 5, 2, [&](Value i) {
      k.when(i > 0, [&] { total.set(total + x); }, [&] { total.set(total * y); });
    });
    k.when(k.program_count(0) > 1, [&] { k.print("never", x); });
    k.check(is_finite(total), "the total is finite");
    expect("a value has its type", x.type() == total.type() && x.element() == f32 &&
                                       x.shape() == kTile && &x.builder() == &k);
    return total.get();
  });
  tile("zigzag", [](Builder& k, Value, Value) { return zigzag(k.row_indices(4), k.constant(4)); });
  tile("scales", [](Builder&, Value x, Value y) {
    return select(ops::gives_a_scale(x), ops::scale_for(abs(x) + 1, 100), 0) +
           ops::scale_to_fill(e4m3, abs(y) + 1);
  });
}

void use_global_memory(const Context& context) {
  Builder k("memory", {.warps = 1});
  const Global x = k.input("x", f32, {dynamic, 4}), ids = k.input("ids", i32, {4});
  const Global y = k.inout("y", f32, {4, 4}), count = k.inout("count", i32, {1});
  const Global totals = k.inout("totals", f32, {3, 4});
  const Value factor = k.scalar("factor", f32), rows = k.scalar("rows", i32);
  k.grid(1, 1, 1);
  const Value gathered = x.load({transpose(ids.load({0}, {1, 4})), 0}, kTile) * factor;
  y.masked(k.row_indices(4) < rows).store({0, 0}, gathered);
  totals.atomic(Combiner::add, {0, 0}, sum(gathered, 0));
  totals.atomic(Combiner::max, {1, 0}, max(abs(gathered), 0));
  totals.atomic(Combiner::min, {2, 0}, min(abs(gathered), 0));
  k.check(count.fetch_add({0}, x.extent(0)) == 2, "the old value comes back");
  expect("a tensor has its name", x.name() == "x" && x.element() == f32);

  const Tensor out = context.zeros(f32, {4, 4}), sums = context.zeros(f32, {3, 4});
  const Tensor counter = integers(context, {1}, {2});
  context.run(k.finish(), {{"x", noise(context, f32, {5, 4}, 3)},
                           {"ids", integers(context, {4}, {4, 9, 0, 2})},
                           {"y", out},
                           {"count", counter},
                           {"totals", sums},
                           {"factor", 1.5},
                           {"rows", 3}});
  pin("gather", context, out, kF32);
  pin("atomics", context, sums, kF32);
  pin("fetch_add", context, counter);
}

// An op of two kernels and a workspace, which takes part in delayed scaling.
struct Square {
  static constexpr std::string_view kName = "release_square";

  int width = 16;
  DType output = e4m3;
  bool running = false;

  void fields(auto&& f) { f("width", width), f("output", output), f("running", running); }
};

ops::Plan square_plan(const Square& p) {
  Builder first("square");
  const Global x = first.input("x", f32, {dynamic, p.width});
  first.grid(x.extent(0));
  const Value row = x.load({first.program_id(0), 0}, {1, p.width});
  TileWriter writer(first);
  writer.store(first.output("squares", f32, {dynamic, p.width}), {first.program_id(0), 0},
               row * row);
  writer.flush();
  writer.drain();

  Builder k("quantize");
  const Global squares = k.input("squares", f32, {dynamic, p.width});
  const Global y = k.output("y", p.output, {dynamic, p.width});
  const ops::ScalingSlot slot(k, "y");
  k.grid(1);
  const Value values = squares.load({0, 0}, {4, p.width});
  if (p.running) {
    const ops::RunningCast running(k, slot, 4);
    y.store({0, 0}, cast(p.output, running.scale(values, squares.extent(0))));
    running.finish();
  } else {
    y.store({0, 0}, slot.quantize(p.output, values));
    slot.record(slot.scale() / 50);
  }
  const auto like_x = [](std::span<const Argument> arguments) {
    const TensorView& view = ops::tensor_argument(arguments, "x");
    return std::vector<std::int64_t>{view.extents[0], view.extents[1]};
  };
  return {{first.finish(), k.finish()}, {ops::Workspace{"squares", f32, like_x}}};
}

std::vector<ops::Candidate> candidates(const Square& p, const Target& /*target*/) {
  return {{"only", [=] { return square_plan(p); }}};
}

void use_an_op(const Context& context) {
  static_assert(ops::Problem<Square>);
  for (const bool running : {false, true}) {
    const Tensor x = noise(context, f32, {3, 16}, 4), y = context.empty(e4m3, {3, 16});
    const Tensor scale = context.empty(f32, {1}), inverse = context.empty(f32, {1});
    const Tensor amax = context.zeros(f32, {1}), flag = context.zeros(i32, {1});
    context.write(scale, std::vector{100.0F});
    const std::vector<Named> arguments = {{"x", x},           {"y", y},
                                          {"y_scale", scale}, {"y_inverse_scale", inverse},
                                          {"y_amax", amax},   {"y_non_finite", flag}};
    if (running) {
      context.run(candidates(Square{.running = true}, context.target())[0].build(), arguments);
    } else {
      context.run(Square{16, e4m3}, arguments);
    }
    const std::string name = running ? "RunningCast" : "ScalingSlot";
    pin(name, context, y, kF32);
    pin(name + " amax", context, amax, kF32);
    pin(name + " inverse", context, inverse, kF32);
  }
  pin("token_bucket", numbers(ops::token_bucket(100), ops::token_bucket(500)));
}

struct Job {
  Value row, column, steps;
};

// The tutorial's, but with two consumers that take turns on Hopper.
Kernel pipelined_gemm(const Target& target, int pending = 1) {
  constexpr int kSide = 128, kDepth = 32;
  const int consumers = target.is_hopper() ? 2 : 1, share = kSide / consumers;
  Builder k("pipelined_gemm");
  const Global a = k.input("a", f16, {dynamic, dynamic}), b = k.input("b", f16, {dynamic, dynamic});
  const Global c = k.output("c", f32, {dynamic, dynamic});

  const Value down = ceil_div(c.extent(0), kSide), across = ceil_div(c.extent(1), kSide);
  const Deal deal(k, target, {.count = down * across});
  const auto locate = [&](Value round) {
    const auto [row, column] = banded(deal.job(round), down, across, /*band=*/8);
    return Job{row * kSide, column * kSide, maximum(ceil_div(a.extent(1), kDepth), 1)};
  };
  const auto in_a = [](const Job& job, Value step) { return Index{job.row, step * kDepth}; };
  const auto in_b = [](const Job& job, Value step) { return Index{job.column, step * kDepth}; };
  Pipeline<Job> pipeline(k, target,
                         {.consumers = consumers, .ping_pong = false, .lean_producer = false});
  auto& operands = pipeline.stream("operands", Cadence::every_step, target.has_async_copy() ? 4 : 1,
                                   {{a, {kSide, kDepth}, in_a},
                                    {.tensor = b,
                                     .tile = {kSide, kDepth},
                                     .origin = in_b,
                                     .multicast = false,
                                     .head_start = 2}});

  pipeline.run(deal.rounds(), locate, [&](Value consumer, const auto& each_job) {
    TileWriter writer(k, target, consumer, consumers, /*depth=*/1);
    const Turns turns(k, consumer, consumers);
    each_job([&](const Job& job) {
      const Variable total = k.undefined_variable({f32, {share, kSide}});
      k.loop(0, job.steps, 1, [&](Value step) {
        const auto [left, right] = unpack<2>(operands.acquire());
        turns.take();
        k.mma(total, left.rows(consumer * share, share), right.transposed(), step > 0);
        turns.pass();
        k.mma_wait(pending);
        k.when(step > 0, [&] { operands.release(); });
      });
      k.mma_wait(0);
      operands.release();
      writer.store(c, {job.row + consumer * share, job.column}, total.get());
      writer.flush();
    });
    writer.drain();
  });
  return k.finish();
}

void run_gemm(const Context& context, const Kernel& kernel, const Tensor& c) {
  context.run(kernel, {{"a", noise(context, f16, {130, 200}, 5)},
                       {"b", noise(context, f16, {24, 200}, 6)},
                       {"c", c}});
}

void use_a_pipeline() {
  for (const std::string arch : {"sm_75", "sm_80", "sm_90a"}) {
    const Runtime runtime(open_device({.device = "cpu", .arch = arch, .quiet = true}));
    const Context& context = runtime.context();
    const Tensor c = context.empty(f32, {130, 24});
    run_gemm(context, pipelined_gemm(context.target()), c);
    pin("pipelined GEMM on " + arch, context, c, kF32);
    if (arch != "sm_90a") continue;
    expect("the checking interpreter finds an early release",
           throws<Error>([&] { run_gemm(context, pipelined_gemm(context.target(), 2), c); }));
  }
}

// Each call of the scheduled height that a Pipeline would otherwise make.
Kernel by_hand() {
  constexpr Shape kSquare = {64, 64};
  Builder k("by_hand", {.warps = 4, .cluster = 1, .occupancy = 0});
  const Global a = k.input("a", bf16, {64, 64}), c = k.inout("c", f32, {64, 64});
  k.grid(1);
  const Shared tiles = k.shared("tiles", {bf16, kSquare}, 2);
  const Shared positions = k.shared("positions", {i32, {64, 2}});
  const Shared result = k.shared("result", {f32, kSquare});
  const Barriers full = k.barriers("full", 2, 1);
  k.role("producer", RoleOptions{.warps = 4, .copies = 1, .registers = 0}, [&](Value) {
    k.bulk_prefetch(a, {0, 0}, tiles[0]);
    k.arrive(full[0], tiles[0].bytes());
    k.bulk_load(a, {k.cluster_rank(), 0}, tiles[0], full[0], /*multicast=*/false);
    k.arrive_in_cluster(full[1]);
  });
  k.role("consumer", {4}, [&](Value) {
    const Exchange exchange(k, 1);
    k.async_load(a, {0, 0}, tiles[1]);
    k.async_commit();
    k.async_wait(0);
    positions[0].store(k.full({i32, {64, 2}}, 0));
    k.sync();
    exchange.publish();
    exchange.collect();
    k.check(exchange.side() < 2, "an exchange has two sides");
    k.wait(full[0], 0);
    k.wait(full[1], 0);
    const Variable total = k.undefined_variable({f32, kSquare});
    k.mma(total, tiles[1].load(), tiles[0].transposed(), false);
    k.mma_wait(0);
    k.sparse_mma(total, tiles[0].columns(0, 32), positions[0], tiles[0].transposed(), true);
    k.mma_wait(0);
    result[0].store(total);
    k.fence_async();
    k.sync();
    k.bulk_store(result[0], c, {0, 0}, /*add=*/true);
    k.bulk_store_wait(0);
  });
  return k.finish();
}

void use_the_scheduled_height() {
  const Runtime runtime(open_device({.device = "cpu", .arch = "sm_90a", .quiet = true}));
  const Context& context = runtime.context();
  const Tensor c = noise(context, f32, {64, 64}, 7);
  context.run(by_hand(), {{"a", noise(context, bf16, {64, 64}, 8)}, {"c", c}});
  pin("by hand", context, c, kF32);
}

void use_the_compiler() {
  const Kernel kernel = pipelined_gemm(Target::parse("sm_90a"));
  const nvptx::Program program = nvptx::compile(kernel, Target::gpu(90));
  const nvptx::TensorMap& map = program.tensor_maps.at(0);
  pin("program", numbers(program.threads, program.shared_bytes > 0, program.tensor_maps.size(),
                         map.tensor, map.box.rows, map.box.columns, map.swizzle_bytes));
  for (const std::string& text : {program.ptx, nvptx::emit_llvm(kernel, Target::gpu(90))}) {
    expect("Hopper has wgmma", text.find("wgmma") != std::string::npos);
  }
  expect("the IR names its kernel", print(kernel).find(kernel.name) != std::string::npos);
  expect("LLVM has a version", !nvptx::llvm_version().empty());
}

void use_types_and_targets() {
  for (const DType type : {boolean, i32, u32, i64, f32, f16, bf16, DType::e4m3, DType::e5m2}) {
    const std::string name(name_of(type));
    pin("type " + name, numbers(size_of(type), is_integer(type), is_fp8(type),
                                is_narrow_float(type), is_float(type), parse_dtype(name) == type));
  }
  for (const Target& target : {Target::cpu(), Target::gpu(75), Target::gpu(80), Target::gpu(86),
                               Target::gpu(89), Target::parse("sm_90")}) {
    pin("target " + target.name(),
        numbers(target.capability, target.multiprocessors, target.shared_bytes, target.is_cpu(),
                target.is_hopper(), target.has_async_copy(), target.has_bf16_mma(),
                target.has_fp8(), schedule_target(target, f32).is_hopper(),
                schedule_target(target, bf16) == target));
  }
  const Target positional{90, 132, 1000}, designated{.capability = 80, .multiprocessors = 4};
  pin("own targets", numbers(positional.is_hopper(), positional.has_fp8(), positional.shared_bytes,
                             designated.has_async_copy(), designated.has_fp8()));
  pin("constants", numbers(fp8_max(e4m3), fp8_max(e5m2), kConsumerWarps, kConsumerRows,
                           Cadence::once_before != Cadence::once_after));
  pin_text("a combiner's name", name_of(Combiner::max));
}

}  // namespace

void use_kernels() {
  const Runtime runtime(open_device({.device = "cpu", .quiet = true}));
  use_functions(runtime.context());
  use_global_memory(runtime.context());
  use_an_op(runtime.context());
  use_a_pipeline();
  use_the_scheduled_height();
  use_the_compiler();
  use_types_and_targets();
}

}  // namespace release
