#include "octile/autotune/fingerprint.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "octile/compiler/support/error.h"

namespace octile::autotune {

// An f32 result gets no tighter bound, as it may come from FP8 or BF16 products.
double tolerance(DType element) { return is_fp8(element) ? 4e-2 : 1e-2; }

double relative_distance(const std::vector<float>& actual, const std::vector<float>& expected) {
  invariant(actual.size() == expected.size(), "comparing results of different sizes");
  double difference = 0, norm = 0;
  for (std::size_t i = 0; i < actual.size(); ++i) {
    const double wanted = expected[i], off = actual[i] - wanted;
    difference += off * off;
    norm += wanted * wanted;
  }
  if (!std::isfinite(difference)) return std::numeric_limits<double>::infinity();
  return difference == 0 ? 0 : std::sqrt(difference / norm);
}

double distance(const Fingerprint& actual, const Fingerprint& expected) {
  double largest = 0;
  for (std::size_t i = 0; i < actual.size(); ++i) {
    largest = std::max(largest, relative_distance(actual[i].sums, expected.at(i).sums));
  }
  return largest;
}

bool agree(const Fingerprint& actual, const Fingerprint& expected) {
  return std::ranges::equal(actual, expected, [](const Checksum& one, const Checksum& other) {
    return relative_distance(one.sums, other.sums) <= tolerance(one.element);
  });
}

}  // namespace octile::autotune
