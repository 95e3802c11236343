#pragma once

#include "octile/ops/plan.h"

// Three Casts that lists of shapes and the command line know by names of their own.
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

// Reads `x` [rows, 2 * columns] and `d_y` [rows, columns], and writes `d_x`.
struct SwigluBackward {
  static constexpr std::string_view kName = "swiglu_backward";

  int columns = 11008;
  DType element = bf16;

  void fields(auto&& f) { f("columns", columns), f("element", element); }
};

std::vector<Candidate> candidates(const GeluForward& problem, const Target& target);
std::vector<Candidate> candidates(const GeluBackward& problem, const Target& target);
std::vector<Candidate> candidates(const SwigluBackward& problem, const Target& target);

}  // namespace octile::ops
