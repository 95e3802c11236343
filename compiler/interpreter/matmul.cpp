#include "octile/compiler/interpreter/matmul.h"

#include <algorithm>
#include <atomic>
#include <bit>
#include <span>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "octile/compiler/interpreter/matmul.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace octile::interpreter::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

// Panels have a fixed size, so scalable vectors are capped.
constexpr hn::CappedTag<float, 16> kFloats;
using Vector = hn::Vec<decltype(kFloats)>;
constexpr int kLanes = hn::MaxLanes(kFloats);

// A block of c fills three quarters of the registers, and a panel of b the first-level cache.
constexpr int kBlockRows = 6;
constexpr int kBlockVectors = kLanes == 16 ? 4 : 2;
constexpr int kPanelLanes = 4096;

// The block of c at `row`, which stays in registers while the panel streams past.
template <int kRows, int kVectors>
HWY_INLINE void multiply_block(const Window& a, const float* panel, const Window& c, int row,
                               bool accumulate) {
  Vector sums[kRows][kVectors];
#pragma unroll
  for (int i = 0; i < kRows; ++i) {
#pragma unroll
    for (int j = 0; j < kVectors; ++j) {
      sums[i][j] =
          accumulate ? hn::LoadU(kFloats, c.at<float>(row + i) + j * kLanes) : hn::Zero(kFloats);
    }
  }
  const float* column = a.at<float>(row);
  for (int k = 0; k < a.shape.columns; ++k, column += a.column_step, panel += kVectors * kLanes) {
#pragma unroll
    for (int i = 0; i < kRows; ++i) {
      const Vector factor = hn::Set(kFloats, column[std::ptrdiff_t{i} * a.row_step]);
#pragma unroll
      for (int j = 0; j < kVectors; ++j) {
        sums[i][j] = hn::MulAdd(factor, hn::Load(kFloats, panel + j * kLanes), sums[i][j]);
      }
    }
  }
#pragma unroll
  for (int i = 0; i < kRows; ++i) {
#pragma unroll
    for (int j = 0; j < kVectors; ++j) {
      hn::StoreU(sums[i][j], kFloats, c.at<float>(row + i) + j * kLanes);
    }
  }
}

template <int kVectors>
void multiply_panel(const Window a, const float* panel, const Window c, bool accumulate) {
  const int rows = c.shape.rows;
  int row = 0;
  for (; row + kBlockRows <= rows; row += kBlockRows) {
    multiply_block<kBlockRows, kVectors>(a, panel, c, row, accumulate);
  }
  for (; row + 2 <= rows; row += 2) multiply_block<2, kVectors>(a, panel, c, row, accumulate);
  if (row < rows) multiply_block<1, kVectors>(a, panel, c, row, accumulate);
}

// For `b` and `c` of exactly `kVectors` vectors' width.
template <int kVectors>
void multiply_strip(const Window& a, const Window& b, const Window& c, bool accumulate) {
  constexpr int kWidth = kVectors * kLanes;
  constexpr int kDepth = kPanelLanes / kWidth;
  alignas(TileMemory::kAlignment) float panel[kPanelLanes];
  for (int k = 0; k < b.shape.rows; k += kDepth) {
    const ir::Shape size{std::min(kDepth, b.shape.rows - k), kWidth};
    copy(b.part(k, 0, size), {reinterpret_cast<std::byte*>(panel), f32, size, kWidth});
    multiply_panel<kVectors>(a.part(0, k, {a.shape.rows, size.rows}), panel, c,
                             accumulate || k > 0);
  }
}

// For the last columns, which fill no vector.
void multiply_lanes(const Window& a, const Window& b, const Window& c, bool accumulate) {
  for (int row = 0; row < c.shape.rows; ++row) {
    for (int column = 0; column < c.shape.columns; ++column) {
      float sum = accumulate ? *c.at<float>(row, column) : 0;
      for (int k = 0; k < b.shape.rows; ++k) sum += *a.at<float>(row, k) * *b.at<float>(k, column);
      *c.at<float>(row, column) = sum;
    }
  }
}

}  // namespace

void multiply(const Window& a, const Window& b, const Window& c, bool accumulate) {
  int done = 0;
  const auto take_strips = [&](int width, auto multiply_part) {
    for (; width > 0 && done + width <= c.shape.columns; done += width) {
      multiply_part(a, b.part(0, done, {b.shape.rows, width}),
                    c.part(0, done, {c.shape.rows, width}), accumulate);
    }
  };
  take_strips(kBlockVectors * kLanes, multiply_strip<kBlockVectors>);
  take_strips(2 * kLanes, multiply_strip<2>);
  take_strips(kLanes, multiply_strip<1>);
  take_strips(c.shape.columns - done, multiply_lanes);
}

}  // namespace octile::interpreter::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace octile::interpreter {
namespace {

// One instruction adds this many terms, and leaves a sum with 13 bits of fraction.
constexpr int kTermsAtOnce = 32;
constexpr std::uint32_t kKeptBits = ~0U << 10;

std::atomic<bool> has_short_accumulator = false;

void truncate_sums(const Window c) {
  for (int row = 0; row < c.shape.rows; ++row) {
    for (float& sum : std::span(c.at<float>(row), c.shape.columns)) {
      sum = std::bit_cast<float>(std::bit_cast<std::uint32_t>(sum) & kKeptBits);
    }
  }
}

// The sums wrap.
void multiply_integers(const Window& a, const Window& b, const Window& c, bool accumulate) {
  for (int row = 0; row < c.shape.rows; ++row) {
    const std::span sums(c.at<std::uint32_t>(row), c.shape.columns);
    if (!accumulate) std::ranges::fill(sums, 0);
    for (int k = 0; k < b.shape.rows; ++k) {
      const std::int32_t left = *a.at<std::int32_t>(row, k);
      for (int column = 0; column < c.shape.columns; ++column)
        sums[column] += left * *b.at<std::int32_t>(k, column);
    }
  }
}

}  // namespace

HWY_EXPORT(multiply);

void matmul(const Window& a, const Window& b, const Window& c, bool accumulate) {
  if (b.element == i8) return multiply_integers(a, b, c, accumulate);
  if (!is_fp8(b.element) || !has_short_accumulator) {
    return HWY_DYNAMIC_DISPATCH(multiply)(a, b, c, accumulate);
  }
  for (int k = 0; k < b.shape.rows; k += kTermsAtOnce) {
    const int terms = std::min(kTermsAtOnce, b.shape.rows - k);
    const Window left = a.part(0, k, {a.shape.rows, terms});
    const Window right = b.part(k, 0, {terms, b.shape.columns});
    HWY_DYNAMIC_DISPATCH(multiply)(left, right, c, accumulate || k > 0);
    truncate_sums(c);
  }
}

void set_short_accumulator(bool on) { has_short_accumulator = on; }

}  // namespace octile::interpreter
#endif
