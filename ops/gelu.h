#pragma once

#include "octile/ops/plan.h"

// GELU on its own. The layers have it in their GEMMs' epilogues instead.
namespace octile::ops {

struct GeluShape {
  int columns = 3072;
  DType element = bf16;

  void fields(auto&& f) { f("columns", columns), f("element", element); }
};

// Reads `x` [rows, columns] and writes `y`.
struct GeluForward : GeluShape {
  static constexpr std::string_view kName = "gelu_forward";
};

// Reads `x` and `d_y`, and writes `d_x`.
struct GeluBackward : GeluShape {
  static constexpr std::string_view kName = "gelu_backward";
};

std::vector<Candidate> candidates(const GeluForward& problem, const Target& target);
std::vector<Candidate> candidates(const GeluBackward& problem, const Target& target);

}  // namespace octile::ops
