#pragma once

#include <optional>

#include "octile/compiler/schedule/tile_writer.h"
#include "octile/ops/gemm/gemm.h"
#include "octile/ops/tile_quantizer.h"

namespace octile::ops::gemm {

// The end of every epilogue, which quantises the result and writes `c` and its transposed copy.
class Output {
 public:
  struct Position {
    ir::Value group, row, column;
  };

  // One logical thread's use of it, over all its chunks.
  class Run {
   public:
    Run(const Output& output, ir::Shape chunk);

    // `tile` is f32. If the output takes an amax, it is zero past the last column.
    void store(ir::Value tile, const Position& at, schedule::TileWriter& writer) const;
    void finish() const { quantizer_.finish(); }

   private:
    const Output& output_;
    TileQuantizer quantizer_;
  };

  // Declares the parameters that go with `c`.
  Output(const ir::Global& c, const GemmProblem& problem);

  [[nodiscard]] bool takes_amax() const { return is_fp8(p_.output); }

 private:
  const GemmProblem& p_;
  ir::Global c_;
  TileQuantizer quantizer_;
  std::optional<ir::Global> transposed_;
};

}  // namespace octile::ops::gemm
