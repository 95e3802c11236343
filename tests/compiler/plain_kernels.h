#pragma once

#include <fmt/core.h>

#include <array>
#include <ostream>
#include <string>

#include "octile/compiler/ir/functions.h"
#include "tests/support/device_fixture.h"
#include "tests/support/trial.h"

namespace octile::ir {

struct Geometry {
  Shape shape;
  int warps;

  friend std::ostream& operator<<(std::ostream& out, const Geometry& g) {
    return out << fmt::format("{}x{}_{}warps", g.shape.rows, g.shape.columns, g.warps);
  }
};

// plain_kernels_device_test.cpp instantiates this over odd and aligned shapes.
class PlainKernels : public DeviceTest, public testing::WithParamInterface<Geometry> {
 protected:
  const Shape shape_ = GetParam().shape;
  const int rows_ = shape_.rows;
  const int columns_ = shape_.columns;
  const int warps_ = GetParam().warps;
  Trial trial_{warps_};
  Builder& k_ = trial_.k;
};

// One type of each size that registers or shared memory treat differently.
inline constexpr std::array kTypeOfEachSize = {boolean, e4m3, bf16, f32, i64};

// Random values that `type` holds exactly, as many different ones as is easy.
inline Array exact_values(DType type, Shape shape, std::uint64_t seed) {
  if (type == boolean) return random_integers(type, shape, 0, 1, seed);
  const int limit = is_fp8(type) ? 8 : (is_narrow_float(type) ? 256 : 30000);
  Array array = random_integers(type, shape, type == u32 ? 0 : -limit, limit, seed);
  if (type == i64) {
    for (Number& value : array.values) value *= 0x1'0000'0003;
  }
  return array;
}

inline std::string labelled(std::string_view what, DType type) {
  return fmt::format("{} of {}", what, name_of(type));
}

}  // namespace octile::ir
