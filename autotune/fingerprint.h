#pragma once

#include <vector>

#include "octile/compiler/ir/dtype.h"

namespace octile::autotune {

// Sums of a tensor's elements under fixed random signs. Such sums keep distances, so two results
// of any size can be compared without keeping either.
struct Checksum {
  DType element;
  std::vector<float> sums;
};

// A checksum of each tensor that an op has written.
using Fingerprint = std::vector<Checksum>;

// The largest relative error of any tensor, in the 2-norm. Infinite if a value is not finite.
double distance(const Fingerprint& actual, const Fingerprint& expected);
// Whether they differ by no more than rounding and the order of sums explain.
bool agree(const Fingerprint& actual, const Fingerprint& expected);

double tolerance(DType element);
double relative_distance(const std::vector<float>& actual, const std::vector<float>& expected);

}  // namespace octile::autotune
