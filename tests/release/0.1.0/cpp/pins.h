// These programs are written as a user of the release would write them, and are never brought up to
// date. What they compute is held against results.txt, which they wrote when linked to the release.
#pragma once

#include <cmath>
#include <string>
#include <vector>

#include "octile/runtime/tensor/context.h"

namespace release {

// Relative, in the 2-norm. The narrow types leave room for one rounding more or fewer.
inline constexpr double kExact = 0, kF32 = 1e-4, kBf16 = 0.02, kFp8 = 0.12;

void pin(const std::string& name, const std::vector<double>& values, double tolerance = kExact);
void pin(const std::string& name, const octile::Context& context, const octile::Tensor& tensor,
         double tolerance = kExact);
void pin_text(const std::string& name, std::string_view text);
void expect(const std::string& what, bool holds);

template <class... Numbers>
std::vector<double> numbers(Numbers... values) {
  return {static_cast<double>(values)...};
}

template <class Exception>
bool throws(const auto& work) {
  try {
    work();
  } catch (const Exception&) {
    return true;
  }
  return false;
}

// Values from -1 to 1 that depend on the seed alone.
octile::Tensor noise(const octile::Context& context, octile::DType element,
                     const std::vector<std::int64_t>& extents, unsigned seed);
octile::Tensor integers(const octile::Context& context, const std::vector<std::int64_t>& extents,
                        const std::vector<std::int32_t>& values);

void use_kernels();
void use_layers(const octile::Context& context);
void use_models(const octile::Context& context);
void use_runtime(const octile::Context& context);

}  // namespace release
