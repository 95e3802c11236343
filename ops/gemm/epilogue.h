#pragma once

#include <functional>
#include <vector>

#include "octile/compiler/ir/builder.h"
#include "octile/compiler/schedule/tile_writer.h"
#include "octile/ops/gemm/gemm.h"

namespace octile::ops::gemm {

// A tensor that an epilogue reads beside the product: [m, n], or [n] for one value a column.
struct SideInput {
  ir::Global tensor;
  bool per_column;
  bool per_group = false;

  [[nodiscard]] ir::Shape shape(ir::Shape of_product) const {
    return {per_column ? 1 : of_product.rows, of_product.columns};
  }
  [[nodiscard]] ir::Index origin(ir::Value group, ir::Value row, ir::Value column) const;
};

// Where in `c` a tile belongs, and how the epilogue reaches memory from there.
struct Site {
  ir::Value group, row, column;
  std::function<ir::Value(int side_input)> read;
  schedule::TileWriter& writer;
};

// A chain of functions from f32 tile to f32 tile. Its last steps write the results.
class Epilogue {
 public:
  using Step = std::function<ir::Value(ir::Value tile, const Site& site)>;

  // One logical thread's use of the epilogue, over all its tiles.
  struct Run {
    std::vector<Step> steps;
    std::vector<std::function<void()>> endings;

    void apply(ir::Value tile, const Site& site) const;
    void finish() const;
  };
  // Adds a step to a run whose tiles have the given shape. It may keep state in variables.
  using Part = std::function<void(Run&, ir::Shape)>;

  void then(Part part) { parts_.push_back(std::move(part)); }
  void then(const Step& step);
  // Returns the number by which a Site reads it.
  int add_side_input(SideInput input);

  [[nodiscard]] const std::vector<SideInput>& side_inputs() const { return side_inputs_; }
  [[nodiscard]] Run start(ir::Shape tile) const;

 private:
  std::vector<Part> parts_;
  std::vector<SideInput> side_inputs_;
};

// The epilogue that a problem describes. Declares its parameters.
Epilogue make_epilogue(ir::Builder& k, const GemmProblem& problem);

// Bytes for each element of `c`, from which a configuration's shared memory follows.
int side_input_bytes(const GemmProblem& problem);
int output_bytes(const GemmProblem& problem);

}  // namespace octile::ops::gemm
