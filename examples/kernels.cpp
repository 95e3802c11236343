// From a vector addition to a pipelined GEMM. docs/writing-kernels.md explains them.
#include "kernels.h"

#include "octile/compiler/ir/functions.h"
#include "octile/compiler/schedule/pipeline.h"
#include "octile/compiler/schedule/tile_scheduler.h"
#include "octile/compiler/schedule/tile_writer.h"

using namespace octile;
using namespace octile::ir;
using namespace octile::schedule;

Kernel vector_add() {
  constexpr Shape kTile = {1, 1024};
  Builder k("vector_add");
  const Global a = k.input("a", f32, {dynamic});
  const Global b = k.input("b", f32, {dynamic});
  const Global c = k.output("c", f32, {dynamic});
  k.grid(ceil_div(c.extent(0), kTile.columns));

  const Value first = k.program_id(0) * kTile.columns;
  c.store({first}, a.load({first}, kTile) + b.load({first}, kTile));
  return k.finish();
}

constexpr int kSide = 128;  // of a tile of the result
constexpr int kDepth = 32;  // how much of K one step takes

Kernel plain_gemm() {
  Builder k("plain_gemm");
  const Global a = k.input("a", bf16, {dynamic, dynamic});
  const Global b = k.input("b", bf16, {dynamic, dynamic});
  const Global c = k.output("c", bf16, {dynamic, dynamic});
  k.grid(ceil_div(c.extent(0), kSide), ceil_div(c.extent(1), kSide));

  const Value row = k.program_id(0) * kSide, column = k.program_id(1) * kSide;
  const Variable total = k.variable(k.full({f32, {kSide, kSide}}, 0));
  k.loop(0, a.extent(1), kDepth, [&](Value term) {
    const Value left = a.load({row, term}, {kSide, kDepth});
    const Value right = b.load({column, term}, {kSide, kDepth});
    total.set(total + dot(left, transpose(right)));
  });
  c.store({row, column}, cast(bf16, total));
  return k.finish();
}

struct WorkTile {
  Value row, column, steps;
};

Kernel pipelined_gemm(const Target& target) {
  Builder k("pipelined_gemm");
  const Global a = k.input("a", bf16, {dynamic, dynamic});
  const Global b = k.input("b", bf16, {dynamic, dynamic});
  const Global c = k.output("c", bf16, {dynamic, dynamic});

  const Value down = ceil_div(c.extent(0), kSide), across = ceil_div(c.extent(1), kSide);
  const PersistentScheduler scheduler(k, target, {.count = down * across});
  const auto locate = [&](Value round) {
    const auto [row, column] = grouped_raster(scheduler.work_tile(round), down, across, /*band=*/8);
    return WorkTile{row * kSide, column * kSide, maximum(ceil_div(a.extent(1), kDepth), 1)};
  };

  const auto in_a = [](const WorkTile& work, Value step) { return Index{work.row, step * kDepth}; };
  const auto in_b = [](const WorkTile& work, Value step) {
    return Index{work.column, step * kDepth};
  };
  const int stages = target.has_async_copy() ? 4 : 1;
  Pipeline<WorkTile> pipeline(k, target, {.consumers = 1});
  auto& operands = pipeline.stream("operands", Cadence::every_step, stages,
                                   {{a, {kSide, kDepth}, in_a}, {b, {kSide, kDepth}, in_b}});

  pipeline.run(scheduler.rounds(), locate, [&](Value consumer, const auto& each_work_tile) {
    TileWriter writer(k, target, consumer, /*consumers=*/1, /*depth=*/1);
    each_work_tile([&](const WorkTile& work) {
      const Variable total = k.undefined_variable({f32, {kSide, kSide}});
      k.loop(0, work.steps, 1, [&](Value step) {
        const auto [left, right] = unpack<2>(operands.acquire());
        k.mma(total, left, right.transposed(), /*accumulate=*/step > 0);
        k.mma_wait(1);  // the product before this one has ended, so its stage can go
        k.when(step > 0, [&] { operands.release(); });
      });
      k.mma_wait(0);
      operands.release();
      writer.store(c, {work.row, work.column}, cast(bf16, total));
      writer.flush();
    });
    writer.drain();
  });
  return k.finish();
}
