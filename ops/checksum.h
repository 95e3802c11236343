#pragma once

#include "octile/ops/plan.h"

// What tuning needs to make data on the device and to compare results there. Both ops take
// `x`, [rows, kChecksumWidth] of any float type.
namespace octile::ops {

inline constexpr int kChecksumWidth = 256;

// Fills `x` with roughly normal numbers that follow from the i32 scalar `seed`.
struct FillNoise {
  static constexpr std::string_view kName = "fill_noise";

  DType element = bf16;
  bool positive = false;

  void fields(auto&& f) { f("element", element), f("positive", positive); }
};

// Writes `sums`, f32 [any, kChecksumWidth]. Each element of `x` goes into one of them, under a
// fixed random sign. Huge ones saturate, since an exponential of random products may overflow.
struct Checksum {
  static constexpr std::string_view kName = "checksum";

  DType element = bf16;

  void fields(auto&& f) { f("element", element); }
};

std::vector<Candidate> candidates(const FillNoise& problem, const Target& target);
std::vector<Candidate> candidates(const Checksum& problem, const Target& target);

}  // namespace octile::ops
