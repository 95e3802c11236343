#include "octile/compiler/interpreter/reduction.h"

#include <algorithm>
#include <array>

#include "octile/compiler/interpreter/scalar_math.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "octile/compiler/interpreter/reduction.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace octile::interpreter::HWY_NAMESPACE {
namespace {

template <class T, T kCombine(T, T)>
struct Reducer {
  static HWY_INLINE void combine_into(T* __restrict totals, const T* __restrict lanes, int count) {
#pragma nounroll  // leaves it whole for the loop vectoriser
    for (int i = 0; i < count; ++i) totals[i] = kCombine(totals[i], lanes[i]);
  }

  template <int kWidth>
  static HWY_INLINE T fold_halves(T* totals) {
    if constexpr (kWidth == 1) {
      return *totals;
    } else {
      combine_into(totals, totals + kWidth / 2, kWidth / 2);
      return fold_halves<kWidth / 2>(totals);
    }
  }

  // Keeps `kWidth` running totals, which hides the latency of each step and loses less precision.
  template <int kWidth = 64>
  static T fold(const T* lanes, int count) {
    if constexpr (kWidth > 1) {
      if (count < kWidth) return fold<kWidth / 4>(lanes, count);
    }
    alignas(TileMemory::kAlignment) std::array<T, kWidth> totals;
    std::copy_n(lanes, kWidth, totals.data());
    int done = kWidth;
    for (; done + kWidth <= count; done += kWidth)
      combine_into(totals.data(), lanes + done, kWidth);
    combine_into(totals.data(), lanes + done, count - done);
    return fold_halves<kWidth>(totals.data());
  }

  static void reduce(const Window& input, const Window& output) {
    const auto [rows, columns] = input.shape;
    T* totals = output.at<T>(0);
    if (output.shape.is_scalar()) {
      *totals = fold(input.at<T>(0), rows * columns);
    } else if (output.shape.columns == 1) {
      for (int row = 0; row < rows; ++row) totals[row] = fold(input.at<T>(row), columns);
    } else {
      std::copy_n(input.at<T>(0), columns, totals);
      for (int row = 1; row < rows; ++row) combine_into(totals, input.at<T>(row), columns);
    }
  }
};

}  // namespace

void reduce_tile(ir::Combiner combiner, const Window& input, const Window& output) {
  with_lane(input.element, [&]<class T>(T) {
    using enum ir::Combiner;
    if (combiner == add) return Reducer<T, scalar::add>::reduce(input, output);
    if (combiner == min) return Reducer<T, scalar::min>::reduce(input, output);
    if (combiner == max) return Reducer<T, scalar::max>::reduce(input, output);
    if constexpr (std::floating_point<T>) {
      if (combiner == min_number) return Reducer<T, scalar::min_number>::reduce(input, output);
      return Reducer<T, scalar::max_number>::reduce(input, output);
    } else {
      if (combiner == bit_and) return Reducer<T, scalar::bit_and>::reduce(input, output);
      if (combiner == bit_or) return Reducer<T, scalar::bit_or>::reduce(input, output);
      return Reducer<T, scalar::bit_xor>::reduce(input, output);
    }
  });
}

}  // namespace octile::interpreter::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace octile::interpreter {

HWY_EXPORT(reduce_tile);

void reduce(ir::Combiner combiner, const Window& input, const Window& output) {
  HWY_DYNAMIC_DISPATCH(reduce_tile)(combiner, input, output);
}

void scan(int axis, const Window& input, const Window& output) {
  copy(input, output);
  const Window sums = axis == 1 ? output : output.transposed();
  with_lane(sums.element, [&]<class T>(T) {
    for (int row = 0; row < sums.shape.rows; ++row) {
      for (int column = 1; column < sums.shape.columns; ++column) {
        T& sum = *sums.at<T>(row, column);
        sum = scalar::add(*sums.at<T>(row, column - 1), sum);
      }
    }
  });
}

}  // namespace octile::interpreter
#endif
