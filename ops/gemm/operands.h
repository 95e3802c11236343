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
  Operands(ir::Builder& k, const GemmProblem& problem, const Config& config);

  [[nodiscard]] TileScheduler::Size size() const;
  [[nodiscard]] const Parts& parts() const { return parts_; }
  // What one stage holds.
  [[nodiscard]] std::vector<schedule::Pipeline<WorkTile>::Source> sources() const;
  // A stage's operands, for the consumer whose rows start at `top`.
  [[nodiscard]] OperandTiles tiles(const std::vector<ir::SharedTile>& stage, const WorkTile& work,
                                   ir::Value step, ir::Value top) const;

 private:
  [[nodiscard]] int n_axis() const;
  [[nodiscard]] ir::Value tensor_scale(const ir::Global& scales, ir::Value group) const;
  // The row of `b` that gives this column of a work tile.
  [[nodiscard]] ir::Value row_of_b(const WorkTile& work, int column) const;

  const GemmProblem& p_;
  const Config& config_;
  ir::Global a_, b_;
  Parts parts_;
  std::optional<ir::Global> a_scales_, b_scales_, positions_;
};

}  // namespace octile::ops::gemm
