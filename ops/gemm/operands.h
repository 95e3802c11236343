#pragma once

#include <optional>

#include "octile/compiler/schedule/pipeline.h"
#include "octile/ops/gemm/accumulation.h"
#include "octile/ops/gemm/tile_scheduler.h"

namespace octile::ops::gemm {

// How `a`, `b` and their block scales or positions are stored, fetched and presented to the tensor
// cores.
class Operands {
 public:
  Operands(ir::Builder& k, const GemmProblem& problem, const Config& config);

  [[nodiscard]] TileScheduler::Size size() const;
  // What one stage holds.
  [[nodiscard]] std::vector<schedule::Pipeline<Job>::Source> sources() const;
  // A stage's factors, for the consumer whose rows start at `top`.
  [[nodiscard]] Factors factors(const std::vector<ir::SharedTile>& stage, const Job& job,
                                ir::Value step, ir::Value top) const;

 private:
  const GemmProblem& p_;
  const Config& config_;
  ir::Global a_, b_;
  std::optional<ir::Global> a_scales_, b_scales_, positions_;
};

}  // namespace octile::ops::gemm
