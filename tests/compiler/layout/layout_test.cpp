// Layouts and descriptors, exhaustively, against the hardware's formulas.
#include <gtest/gtest.h>

#include <algorithm>
#include <functional>
#include <map>
#include <set>
#include <vector>

#include "octile/compiler/layout/register_layout.h"
#include "octile/compiler/layout/shared_layout.h"
#include "octile/compiler/nvptx/wgmma.h"

namespace octile::layout {
namespace {

using ir::Shape;

Coordinate element(const RegisterLayout& layout, int thread, int index) {
  return layout.thread_offset(thread) + layout.registers()[index];
}

void for_each_register(const RegisterLayout& layout,
                       const std::function<void(int thread, int index)>& visit) {
  for (int thread = 0; thread < 32 * layout.warps() && !testing::Test::HasFailure(); ++thread) {
    for (int index = 0; index < layout.size(); ++index) visit(thread, index);
  }
}

// A thread's place in the tensor cores' fragments.
struct Lane {
  explicit Lane(int thread) : row(16 * (thread / 32) + thread % 32 / 4), quad(thread % 4) {}
  int row, quad;
};

TEST(RegisterLayout, AccumulatorIsWgmmasFragment) {
  for (int columns = 8; columns <= 256; columns += 8) {
    const RegisterLayout layout = RegisterLayout::accumulator({128, columns}, 4);
    ASSERT_EQ(layout.size(), columns);
    for_each_register(layout, [&](int thread, int index) {
      const int instruction = index / (columns / 2), i = index % (columns / 2);
      const Lane lane(thread);
      const Coordinate expected{64 * instruction + lane.row + 8 * ((i >> 1) & 1),
                                8 * (i >> 2) + 2 * lane.quad + (i & 1)};
      EXPECT_TRUE(element(layout, thread, index) == expected)
          << columns << " columns, register " << index;
    });
  }
}

TEST(RegisterLayout, LeftOperandsAreWgmmasFragments) {
  for (const DType type : {bf16, e4m3}) {
    const int per_word = 4 / size_of(type), depth = 8 * per_word;
    const RegisterLayout layout = nvptx::operand_layout({type, {64, 3 * depth}}, 4);
    for_each_register(layout, [&](int thread, int index) {
      const int step = index / (4 * per_word), word = index / per_word % 4;
      const Lane lane(thread);
      const Coordinate expected{
          lane.row + 8 * (word & 1),
          step * depth + depth / 2 * (word >> 1) + per_word * lane.quad + index % per_word};
      EXPECT_TRUE(element(layout, thread, index) == expected)
          << name_of(type) << ", register " << index;
    });
  }
}

std::vector<RegisterLayout> assorted_layouts() {
  std::vector<RegisterLayout> layouts;
  for (const Shape shape : {Shape{1, 1}, {3, 5}, {37, 1}, {1, 777}, {7, 33}, {16, 24}, {64, 32}}) {
    for (const int warps : {1, 4}) {
      layouts.push_back(RegisterLayout::blocked(shape, warps, 1));
      layouts.push_back(RegisterLayout::blocked(shape, warps, 8));
      layouts.push_back(RegisterLayout::blocked(shape, warps, 4, true));
      layouts.push_back(RegisterLayout::accumulator(shape, warps));
    }
  }
  return layouts;
}

bool is_inside(Coordinate at, Shape shape) {
  return at.row < shape.rows && at.column < shape.columns;
}

// Each element is held once, and again for each thread bit that makes copies.
void expect_covers(const RegisterLayout& layout) {
  std::map<Coordinate, int> holders;
  for_each_register(layout, [&](int thread, int index) {
    const Coordinate at = element(layout, thread, index), offset = layout.registers()[index];
    if (is_inside(at, layout.shape())) ++holders[at];
    for (const int axis : {0, 1}) {
      if (at[axis] >= layout.shape()[axis]) EXPECT_TRUE(layout.overhangs(offset, axis));
    }
  });
  EXPECT_EQ(holders.size(), layout.shape().size()) << to_string(layout.shape());
  const int copies = 1 << std::ranges::count(layout.thread_bits(), Coordinate{});
  for (const auto& [at, count] : holders) ASSERT_EQ(count, copies) << to_string(layout.shape());
}

TEST(RegisterLayout, HoldsEveryElementOfAnyShapeOnce) {
  for (const RegisterLayout& layout : assorted_layouts()) {
    expect_covers(layout);
    expect_covers(layout.collapsed({layout.shape().rows, 1}));
    expect_covers(layout.collapsed({1, layout.shape().columns}));
    const RegisterLayout flipped = layout.transposed();
    for_each_register(layout, [&](int thread, int index) {
      EXPECT_TRUE(element(flipped, thread, index) == element(layout, thread, index).transposed());
    });
  }
}

TEST(RegisterLayout, RunsAreAlignedNeighbours) {
  for (const RegisterLayout& layout : assorted_layouts()) {
    std::set<int> seen;
    for (const std::vector<int>& run : layout.longest_runs(8)) {
      seen.insert(run.begin(), run.end());
      for (int thread = 0; thread < 32 * layout.warps(); ++thread) {
        const Coordinate first = element(layout, thread, run.front());
        ASSERT_EQ(first.column % run.size(), 0);
        for (int i = 0; i < run.size(); ++i) {
          ASSERT_TRUE((element(layout, thread, run[i]) == first + Coordinate{0, i}));
        }
      }
    }
    EXPECT_EQ(seen.size(), layout.size());
  }
}

TEST(RegisterLayout, AFreeSliceMovesNothingBetweenThreads) {
  EXPECT_TRUE(RegisterLayout::accumulator({128, 256}, 4).sliced({64, 192}, {64, 64}));
  for (const RegisterLayout& layout : assorted_layouts()) {
    const auto [rows, columns] = layout.shape();
    for (const Coordinate origin :
         {Coordinate{}, {rows / 2, 0}, {0, columns / 2}, {rows / 3, columns / 3}}) {
      const Shape part{(rows + 1) / 2, (columns + 1) / 2};
      const std::optional<RegisterLayout> sliced = layout.sliced(origin, part);
      if (!sliced) continue;
      expect_covers(*sliced);
      const std::vector<int> renaming = layout.renaming(*sliced, origin).value();
      for_each_register(*sliced, [&](int thread, int index) {
        const Coordinate at = element(*sliced, thread, index);
        if (is_inside(at, part))
          EXPECT_TRUE(element(layout, thread, renaming[index]) == at + origin);
      });
    }
  }
}

TEST(SharedLayout, SwizzlesAsTmaWrites) {
  constexpr int kRows = 24;
  for (const DType type : {e4m3, bf16, f32}) {
    for (const auto& [row_bytes, swizzle] :
         {std::pair{32, 32}, {96, 32}, {64, 64}, {192, 64}, {128, 128}, {512, 128}}) {
      const int columns = row_bytes / size_of(type);
      const SharedLayout layout = SharedLayout::of_buffer({type, {kRows, columns}});
      ASSERT_EQ(layout.swizzle_bytes(), swizzle);
      EXPECT_EQ(layout.alignment(), 8 * swizzle);
      EXPECT_EQ(layout.bytes(), kRows * row_bytes);
      for (int i = 0; i < kRows * columns; ++i) {
        const int row = i / columns, byte = i % columns * size_of(type);
        const int plain = (byte / swizzle * kRows + row) * swizzle + byte % swizzle;
        ASSERT_EQ(layout.offset({row, i % columns}),
                  plain ^ (((plain >> 7) & (swizzle / 16 - 1)) << 4));
      }
    }
  }
}

TEST(SharedLayout, GivesEveryElementOfAnyShapeItsOwnPlace) {
  for (const DType type : {e4m3, bf16, i64}) {
    for (const Shape shape : {Shape{1, 1}, {3, 5}, {8, 8}, {7, 64}, {16, 48}}) {
      for (const auto make : {SharedLayout::of_buffer, SharedLayout::padded}) {
        const SharedLayout layout = make({type, shape});
        std::set<int> offsets;
        for (int i = 0; i < shape.size(); ++i) {
          offsets.insert(layout.offset({i / shape.columns, i % shape.columns}));
        }
        EXPECT_EQ(offsets.size(), shape.size());
        EXPECT_LE(*offsets.rbegin() + size_of(type), layout.bytes());
      }
    }
  }
}

TEST(Descriptors, HaveTheDocumentedFields) {
  constexpr std::uint64_t kLeadingOffset = std::uint64_t{0x3fff} << 16;  // unused if K-major
  const auto bits = [](DType type, Shape shape, bool transposed) {
    return nvptx::descriptor_bits(SharedLayout::of_buffer({type, shape}), transposed);
  };
  EXPECT_EQ(bits(e4m3, {64, 128}, false) & ~kLeadingOffset, 0x4000'0040'0000'0000);
  EXPECT_EQ(bits(bf16, {64, 32}, false) & ~kLeadingOffset, 0x8000'0020'0000'0000);
  EXPECT_EQ(bits(e4m3, {64, 32}, false) & ~kLeadingOffset, 0xC000'0010'0000'0000);
  // Attention's V: 1024 bytes to the next eight keys, and 16384 to the next panel.
  EXPECT_EQ(bits(bf16, {128, 128}, true), 0x4000'0040'0400'0000);
}

}  // namespace
}  // namespace octile::layout
