#pragma once

#include "octile/ops/plan.h"

// The two ways to find an FP8 tensor's scale, and a way to see how well it fits.
namespace octile::ops {

// Writes the largest magnitude of the matrix `x` to `amax`, and the scale that takes it to the top
// of `format` to `scale`: both f32 [1]. If the amax is zero or not finite, the scale is 1.
struct Amax {
  static constexpr std::string_view kName = "amax";

  DType element = bf16, format = e4m3;

  void fields(auto&& f) { f("element", element), f("format", format); }
};

// One step of delayed scaling, for every slot at once.
//   histories      f32 [length, slots]: row 0 holds this step's amaxes, and is cleared
//   scales         f32 [slots]
//   limits         f32 [slots], read: what a slot's amax is scaled to
//   lacks_history  i32 [slots]: cleared where a scale is set
//   skip           i32 [1], read: unless it is zero, nothing but row 0 changes
struct ScaleUpdate {
  static constexpr std::string_view kName = "scale_update";

  bool most_recent = false;  // scale by this step's amax, not by the history's largest

  void fields(auto&& f) { f("most_recent", most_recent); }
};

// Adds three numbers about the FP8 matrix `x` to `counts`, f32 [3]: how many elements have the
// format's largest magnitude, how many are zero, and how many there are.
struct RangeCensus {
  static constexpr std::string_view kName = "range_census";

  DType format = e4m3;

  void fields(auto&& f) { f("format", format); }
};

std::vector<Candidate> candidates(const RangeCensus& problem, const Target& target);
std::vector<Candidate> candidates(const Amax& problem, const Target& target);
std::vector<Candidate> candidates(const ScaleUpdate& problem, const Target& target);

}  // namespace octile::ops
