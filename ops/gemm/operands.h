#pragma once

#include <optional>

#include "octile/compiler/schedule/pipeline.h"
#include "octile/ops/gemm/accumulation.h"
#include "octile/ops/gemm/parts.h"
#include "octile/ops/gemm/tile_scheduler.h"

namespace octile::ops::gemm {

// How `a`, `b` and their block scales or positions are stored, fetched and presented to the tensor
// cores.
class Operands {
 public:
  using Source = schedule::Pipeline<WorkTile>::Source;

  Operands(ir::Builder& k, const GemmProblem& problem, const Config& config);

  [[nodiscard]] TileScheduler::Size size() const;
  [[nodiscard]] const Parts& parts() const { return parts_; }
  // What one stage holds.
  [[nodiscard]] std::vector<Source> sources() const;
  // The update's two factors, if there is one.
  [[nodiscard]] std::vector<Source> update_sources() const;
  // A stage's operands, for the consumer whose rows start at `top`.
  [[nodiscard]] OperandTiles tiles(const std::vector<ir::SharedTile>& stage, const WorkTile& work,
                                   ir::Value step, ir::Value top) const;

 private:
  [[nodiscard]] int n_axis() const;
  [[nodiscard]] ir::Value tensor_scale(const ir::Global& scales, ir::Value group) const;
  // The row of `b` that gives this column of a work tile.
  [[nodiscard]] ir::Value row_of_b(const WorkTile& work, int column) const;
  // Makes a source of `b`'s rows fetch each part's.
  [[nodiscard]] Source in_parts(Source rows) const;

  const GemmProblem& p_;
  const Config& config_;
  ir::Global a_, b_;
  Parts parts_;
  std::optional<ir::Global> a_scales_, b_scales_, positions_, a_update_, b_update_;
};

}  // namespace octile::ops::gemm
