#pragma once

#include "octile/ops/example.h"
#include "octile/ops/plan.h"

namespace octile::ops {

// Converts `x` [rows, columns] to the MatrixOutput `y`.
struct Cast {
  static constexpr std::string_view kName = "cast";

  int rows = 4096, columns = 4096;
  DType input = bf16, output = e4m3;
  bool transposed_copy = false;
  bool column_sums = false;  // adds each column's sum to `column_sums`, f32 [columns], atomically
  bool dequantize = false;   // first multiplies by `x_inverse_scale`, f32 [1]
  bool gelu = false;
  bool plain_copy = true;  // without it, only `y_transposed` is written
  bool swiglu = false;     // `x` is twice as wide: each row's gates, then what they let through

  void fields(auto&& f) {
    f("rows", rows), f("columns", columns), f("input", input), f("output", output);
    f("transposed_copy", transposed_copy), f("column_sums", column_sums);
    f("dequantize", dequantize), f("gelu", gelu), f("plain_copy", plain_copy);
    f("swiglu", swiglu);
  }
};

// Copies `x` [rows, columns] to `y` [columns, rows].
struct TransposeMatrix {
  static constexpr std::string_view kName = "transpose";

  int rows = 4096, columns = 4096;
  DType element = e4m3;

  void fields(auto&& f) { f("rows", rows), f("columns", columns), f("element", element); }
};

std::vector<Candidate> candidates(const Cast& problem, const Target& target);
std::vector<Candidate> candidates(const TransposeMatrix& problem, const Target& target);
inline Example<Cast> example(const Cast& problem) { return row_example(problem); }

}  // namespace octile::ops
