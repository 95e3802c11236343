#include "octile/compiler/nvptx/bulk_copy.h"

#include <fmt/core.h>

namespace octile::nvptx {
namespace {

// Calls `issue` for each panel with the operands: shared address, map, then coordinates.
void for_each_panel(const Window& window, const BulkTile& tile,
                    const std::function<void(Regs)>& issue) {
  const int width = bulk_box(window.layout, window.shape).columns;
  for (int column = 0; column < window.shape.columns; column += width) {
    Regs operands = {window.base + window.linear_offset({0, column}), tile.map};
    operands.insert(operands.end(), tile.indices.rbegin(), tile.indices.rend());
    operands[2] = operands[2] + column;
    issue(std::move(operands));
  }
}

}  // namespace

ir::Shape bulk_box(const SharedLayout& layout, ir::Shape view) {
  return {view.rows, layout.panel_columns()};
}

void bulk_load(const Threads& threads, const BulkTile& from, const Window& to, Reg barrier,
               int programs) {
  const auto rank = static_cast<int>(from.indices.size());
  // On sm_120 a copy to the cluster's memory is a call into the driver. The other form is
  // PTX 8.6's.
  const bool is_local = programs == 1 && threads.target().ptx_version() >= 86;
  const std::string instruction = fmt::format(
      "cp.async.bulk.tensor.{}d.shared::{}.global.mbarrier::complete_tx::bytes{}{} "
      "[$0], [$1, {}], [${}]{}{};",
      rank, is_local ? "cta" : "cluster", programs > 1 ? ".multicast::cluster" : "",
      from.evict_first ? ".L2::cache_hint" : "", operand_list(2, rank), 2 + rank,
      programs > 1 ? fmt::format(", {}", (1 << programs) - 1) : "",
      from.evict_first ? fmt::format(", ${}", 3 + rank) : "");
  threads.in_leader([&] {
    for_each_panel(to, from, [&](Regs operands) {
      operands.push_back(barrier);
      if (from.evict_first) {
        operands.push_back(threads.emitter().compute(
            "createpolicy.fractional.L2::evict_first.b64 $0;", Kind::wide, {}));
      }
      threads.emitter().execute(instruction, operands);
    });
  });
}

void bulk_prefetch(const Threads& threads, const BulkTile& from, const Window& like) {
  const auto rank = static_cast<int>(from.indices.size());
  const std::string instruction = fmt::format(
      "cp.async.bulk.prefetch.tensor.{}d.L2.global [$1, {}];", rank, operand_list(2, rank));
  threads.in_leader([&] {
    for_each_panel(like, from,
                   [&](const Regs& operands) { threads.emitter().execute(instruction, operands); });
  });
}

void bulk_store(const Threads& threads, const Window& from, const BulkTile& to, bool add) {
  const auto rank = static_cast<int>(to.indices.size());
  const std::string instruction =
      fmt::format("cp{}.async.bulk.tensor.{}d.global.shared::cta{}.bulk_group [$1, {}], [$0];",
                  add ? ".reduce" : "", rank, add ? ".add" : "", operand_list(2, rank));
  threads.in_leader([&] {
    for_each_panel(from, to,
                   [&](const Regs& operands) { threads.emitter().execute(instruction, operands); });
    threads.emitter().execute("cp.async.bulk.commit_group;");
  });
}

// The other threads have no groups, and pass at once.
void wait_bulk_stores(const Threads& threads, int pending) {
  threads.emitter().execute(fmt::format("cp.async.bulk.wait_group.read {};", pending));
}

void initialize_barrier(Reg barrier, int warp_arrivals) {
  barrier.emitter().execute(fmt::format("mbarrier.init.shared::cta.b64 [$0], {};", warp_arrivals),
                            {barrier});
}

void arrive(const Threads& threads, Reg barrier, int bytes, int programs) {
  Emitter& e = threads.emitter();
  // One lane speaks for its warp, whose other lanes must have got this far.
  e.execute("bar.warp.sync -1;");
  const Reg speaks = below(threads.lane(), programs);
  const Reg place = programs == 1 ? barrier
                                  : e.compute("mapa.shared::cluster.u32 $0, $1, $2;", Kind::word,
                                              {barrier, threads.lane() & (programs - 1)});
  const char* space = programs == 1 ? "cta" : "cluster";
  if (bytes == 0) {
    execute_if(speaks, fmt::format("mbarrier.arrive.shared::{}.b64 _, [$0];", space), {place});
    return;
  }
  execute_if(speaks, fmt::format("mbarrier.arrive.expect_tx.shared::{}.b64 _, [$0], $1;", space),
             {place, e.select(equal(threads.warp(), 0), e.word(bytes), e.word(0))});
}

void wait_for_phase(Reg barrier, Reg parity) {
  barrier.emitter().execute(
      "{ .reg .pred done; again: mbarrier.try_wait.parity.shared::cta.b64 done, [$0], $1; "
      "@!done bra again; }",
      {barrier, parity});
}

}  // namespace octile::nvptx
