#pragma once

#include <map>

#include "octile/ops/epilogue/step_list.h"

// How any kernel runs a StepList on its tiles.
namespace octile::ops {

// Whether a tile may be other than zero past the matrix's last row, and past a part's last column.
struct Overhang {
  bool rows = false, columns = false;
};

// A step's parameter in one kernel.
struct SideTensor {
  ir::Global tensor;
  SideOperand::Kind kind;
  bool is_output;
  int parts;
  bool per_group;

  // Of what goes with a tile of the matrix. Not for one that is per row or per pair.
  [[nodiscard]] ir::Shape shape(ir::Shape tile) const;
  [[nodiscard]] ir::Index origin(ir::Value group, ir::Value row, ir::Value column) const;
};

// What tiles share that have the same rows and the same place in their periods. A step gets the
// very same inputs for each, so that what it computes from those alone is computed once.
struct PairPlace {
  int first = 0;  // the tiles' first column, within the period
  std::map<ir::ParameterId, ir::Value> inputs;
};

// Where a kernel's tiles lie, and how it reaches memory from there. With pairs, part 0 is their
// first columns, part 1 their second ones, and part 2 the unpaired ones.
struct StepPlace {
  ir::Value row;
  // The first column of one of a row's parts.
  std::function<ir::Value(int part, int parts)> column;
  // Zeroes that much of what lies past the edge.
  std::function<ir::Value(ir::Value tile, Overhang)> without_overhang;
  // A matrix's tile, in its own type, or the row of a tensor that is per column.
  std::function<ir::Value(const SideTensor&, int part)> load;
  // Stores a tile of the former, or adds to the latter the sum of each column of an f32 tile.
  std::function<void(const SideTensor&, int part, ir::Value)> write;
  PairPlace* pairs = nullptr;
};

class StepEmitter {
 public:
  struct Options {
    DType matrices;                      // where a step leaves their type open
    std::int64_t columns = ir::dynamic;  // of one part
    bool grouped = false;                // what is per column has a leading group axis
  };
  struct Result {
    Tiles tiles;
    Overhang overhang;
  };

  // Declares the steps' parameters.
  StepEmitter(ir::Builder& k, StepList steps, const Options& options);

  // The matrices, and what is per column.
  [[nodiscard]] std::vector<SideTensor> side_tensors() const;
  [[nodiscard]] Result apply(Tiles tiles, Overhang overhang, const StepPlace& place) const;

 private:
  class Site;
  using Parameter = std::variant<SideTensor, ir::Value>;

  StepList steps_;
  std::vector<Parameter> parameters_;
};

}  // namespace octile::ops
