#pragma once

#include "octile/compiler/nvptx/shared_memory.h"

// Hopper's copy engine and the barriers that it signals. Barriers are shared-memory addresses.
namespace octile::nvptx {

inline constexpr int kBarrierBytes = 8;

// One tile of a tensor, and the map that describes the tensor.
struct BulkTile {
  Reg map;
  Regs indices;  // outermost first
  bool evict_first = false;
};

// What one TMA instruction moves of a view: one panel.
ir::Shape bulk_box(const SharedLayout& layout, ir::Shape view);

// `programs` is 1, or the cluster's size for a multicast.
void bulk_load(const Threads& threads, const BulkTile& from, const Window& to, Reg barrier,
               int programs);
void bulk_prefetch(const Threads& threads, const BulkTile& from, const Window& like);
void bulk_store(const Threads& threads, const Window& from, const BulkTile& to, bool add);
void wait_bulk_stores(const Threads& threads, int pending);

// Warps arrive one by one, so a barrier counts `arrivals` times the warps of the role that arrives.
void initialize_barrier(Reg barrier, int warp_arrivals);
void arrive(const Threads& threads, Reg barrier, int bytes, int programs);
void wait_for_phase(Reg barrier, Reg parity);

}  // namespace octile::nvptx
