#pragma once

#include <optional>

#include "octile/compiler/schedule/tile_scheduler.h"
#include "octile/ops/gemm/config.h"

namespace octile::ops::gemm {

// One tile of `c`, over all of K or over one split's share.
struct WorkTile {
  ir::Value row, column;  // in each part
  ir::Value group;        // or split; 0 if there are neither
  ir::Value first_step, steps;
};

// Hands out a product's work tiles. A tile or a step past the edge reads zeros and writes nothing,
// so odd counts need no case of their own.
class TileScheduler {
 public:
  struct Size {
    ir::Value m, n, k;
  };

  TileScheduler(ir::Builder& k, const GemmProblem& problem, const Config& config,
                const Target& target, const Size& size);

  [[nodiscard]] ir::Value rounds() const { return scheduler_->rounds(); }
  [[nodiscard]] WorkTile locate(ir::Value round) const;

 private:
  [[nodiscard]] ir::Value end_of(const ir::Operand& group) const;
  [[nodiscard]] ir::Value group_of(ir::Value row) const;
  [[nodiscard]] WorkTile locate_column_major(ir::Value index) const;
  void assign_k_range(WorkTile& work) const;

  ir::Builder& k_;
  const GemmProblem& problem_;
  const Config& config_;
  ir::Shape cluster_;  // in tiles
  int layers_;         // work_tiles for each tile
  std::optional<ir::Global> ends_;
  ir::Value rows_, columns_, steps_;
  ir::Value real_steps_;  // those before any padding
  std::optional<schedule::PersistentScheduler> scheduler_;
};

}  // namespace octile::ops::gemm
