#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "octile/compiler/schedule/tile_writer.h"
#include "octile/ops/epilogue/emitter.h"
#include "octile/ops/gemm/output.h"
#include "octile/ops/gemm/parts.h"

namespace octile::ops::gemm {

// One part of a matrix or of a vector that the steps read beside the product.
struct SideInput {
  SideTensor side;
  int part;
};

// Where in each part a chunk belongs, and how the epilogue reaches memory from there.
struct Site {
  ir::Value group, row, column;
  // Whether the chunk may lie past its part's end, and hold what belongs to the next part.
  bool may_straddle;
  // The side input's chunk, or the one so many columns further.
  std::function<ir::Value(std::size_t side_input, int further)> read;
  schedule::TileWriter& writer;
  PairPlace* pairs = nullptr;
};

// All that follows the product: its operands' scales, the problem's steps, and the Output.
class Epilogue {
 public:
  // One logical thread's use of the epilogue, over all its chunks.
  class Run {
   public:
    Run(const Epilogue& epilogue, ir::Shape chunk);

    // `product` has a chunk of each part, and is first multiplied by the `scales`.
    void apply(Tiles product, const std::vector<ir::Value>& scales, const Site& site) const;
    void finish() const { output_.finish(); }

   private:
    const Epilogue& epilogue_;
    Output::Run output_;
  };

  // Declares the parameters.
  Epilogue(ir::Builder& k, const GemmProblem& problem, const Parts& parts);

  // Loads the operands' scales, if they are the same for every chunk.
  [[nodiscard]] std::vector<ir::Value> common_scales() const;
  [[nodiscard]] const std::vector<SideInput>& side_inputs() const { return side_inputs_; }
  [[nodiscard]] ir::Index origin(const SideInput& input, ir::Value group, ir::Value row,
                                 ir::Value column) const;

 private:
  // The operands' inverse scales, where they are not in blocks.
  struct TensorScales {
    ir::Global a, b;
  };

  static std::optional<TensorScales> declare_scales(ir::Builder& k, const GemmProblem& problem);
  [[nodiscard]] ir::Value group_scale(ir::Value group) const;
  [[nodiscard]] StepPlace place_of(const Site& site) const;

  const GemmProblem& p_;
  Parts parts_;
  ir::Global c_;
  std::optional<TensorScales> scales_;
  StepEmitter steps_;
  Output output_;
  std::vector<SideInput> side_inputs_;
};

// Bytes for each element of one part, from which a configuration's shared memory follows.
int side_input_bytes(const GemmProblem& problem);
int output_bytes(const GemmProblem& problem);
// Whether it reads or writes any matrix in FP8.
bool has_fp8_epilogue(const GemmProblem& problem);

}  // namespace octile::ops::gemm
