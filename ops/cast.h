#pragma once

#include "octile/ops/epilogue/step_list.h"
#include "octile/ops/example.h"
#include "octile/ops/plan.h"

namespace octile::ops {

// Takes `x` through an epilogue, with its StepParameters, to the MatrixOutput `y`. Each part of a
// row has `columns` columns. With `groups`, `group_ends` divides the rows as in a GemmProblem.
// An epilogue with pairs needs whole periods, and writes no blocks.
struct Cast {
  static constexpr std::string_view kName = "cast";

  int rows = 4096, columns = 4096;
  DType input = bf16, output = e4m3;
  bool transposed_copy = false;
  bool dequantize = false;  // first multiplies by `x_inverse_scale`, f32 [1]
  bool plain_copy = true;   // without it, only `y_transposed` is written
  StepList epilogue;
  DType activation = bf16;  // of the epilogue's matrices
  int groups = 0;
  BlockScaling blocks;  // with several parts in `y`, each must be whole blocks wide

  void fields(auto&& f) {
    f("rows", rows), f("columns", columns), f("input", input), f("output", output);
    f("transposed_copy", transposed_copy), f("dequantize", dequantize), f("plain_copy", plain_copy);
    f("epilogue", epilogue), f("activation", activation), f("groups", groups);
    blocks.fields(f);
  }
};

// Copies `x` [rows, columns] to `y` [columns, rows].
struct TransposeMatrix {
  static constexpr std::string_view kName = "transpose";

  int rows = 4096, columns = 4096;
  DType element = e4m3;
  bool skips_padding = false;  // takes `real_rows`, as a GemmProblem does

  void fields(auto&& f) {
    f("rows", rows), f("columns", columns), f("element", element);
    f("skips_padding", skips_padding);
  }
};

bool parts_hold_whole_blocks(const Cast& problem);

std::vector<Candidate> candidates(const Cast& problem, const Target& target);
std::vector<Candidate> candidates(const TransposeMatrix& problem, const Target& target);
inline Example<Cast> example(const Cast& problem) {
  return row_example(problem, problem.blocks, problem.columns * problem.epilogue.gives());
}
ExampleData example_data(const Cast& problem, std::string_view name, const TensorLookup& tensor);
inline ExampleData example_data(const TransposeMatrix& /*problem*/, std::string_view name,
                                const TensorLookup& /*tensor*/) {
  return name == "real_rows" ? kNoPadding : ExampleData();
}

}  // namespace octile::ops
