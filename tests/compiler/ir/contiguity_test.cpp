// The analysis against the values that the interpreter finds.
#include "octile/compiler/ir/contiguity.h"

#include <gtest/gtest.h>

#include <random>

#include "octile/compiler/interpreter/evaluator.h"
#include "octile/compiler/ir/functions.h"
#include "octile/compiler/ir/printer.h"

namespace octile::ir {
namespace {

// Index arithmetic of every kind, with numbers that are aligned or not, negative, and near a wrap.
class RandomIndices {
 public:
  explicit RandomIndices(int seed) : random_(seed), shape_{pick({4, 6, 16}), pick({16, 20, 64})} {}

  Kernel generate() && {
    k_.grid(3);
    pool_ = {k_.row_indices(shape_.rows), k_.column_indices(shape_.columns),
             transpose(k_.column_indices(shape_.rows)), k_.program_id(0)};
    grow(12);
    const Variable carried = k_.variable(broadcast(any(i32), shape_));
    k_.loop(pick({0, -16, 3}), 40, pick({16, 24, 17}), [&](Value index) {
      pool_.insert(pool_.end(), {index, carried.get()});
      grow(12);
      carried.set(broadcast(pick({carried + number(i32), any(i32)}), shape_));
    });
    return k_.finish();
  }

 private:
  template <class T>
  T pick(std::initializer_list<T> choices) {
    return choices.begin()[random_() % choices.size()];
  }
  Value any(DType type) { return cast(type, pool_[random_() % pool_.size()]); }
  Value number(DType type) {
    const std::int64_t chosen = pick(
        {1L, 1L, 2L, 3L, 4L, 7L, 8L, 16L, 48L, 64L, -1L, -8L, -32L, 0x7fff'fff8L, 0x7fff'fffdL});
    return cast(type, k_.full({i64}, chosen));
  }

  Value combined(Value a, Value b) {
    switch (random_() % 16) {
      case 0: return a - b;
      case 1: return a * b;
      case 2: return a / select(b == 0, 8, b);
      case 3: return a % select(b == 0, 8, b);
      case 4: return pick({a / 4, a % 8, a / 48, a % 48});
      case 5: return pick({a & b, b & a});
      case 6: return pick({a | b, a ^ b});
      case 7: return pick({a << b, a >> b});
      case 8: return pick({minimum(a, b), maximum(a, b), -a, abs(a), ~a});
      case 9:
      case 10: return select(pick({a<b, a <= b, a> b, a >= b, a == b}), a, any(a.element()));
      case 11: return cast(i32, cast(pick({i8, u8, i16, f32}), a));
      case 12:
        return reshape(reshape(a, pick({Shape{1, a.shape().size()}, a.shape().transposed()})),
                       a.shape());
      default: return a + b;
    }
  }

  void grow(int steps) {
    for (int i = 0; i < steps; ++i) {
      const DType type = pick({i32, i32, i64, u32});
      const Value a = any(type);
      pool_.push_back(combined(a, pick({any(type), number(type), any(type) * 16})));
    }
  }

  std::mt19937_64 random_;
  Shape shape_;
  Builder k_{"indices"};
  std::vector<Value> pool_;
};

bool keeps(const AxisInfo& runs, const interpreter::Window& rows) {
  const bool is_wide = rows.element == i64;
  for (int i = 0; i < rows.shape.size(); ++i) {
    const int row = i / rows.shape.columns, column = i % rows.shape.columns;
    const auto at = [&](int place) -> std::uint64_t {
      return is_wide ? *rows.at<std::uint64_t>(row, place) : *rows.at<std::uint32_t>(row, place);
    };
    const int step = column % runs.contiguous;
    const std::uint64_t first = at(column - step);
    const std::uint64_t expected = (first + step) & (is_wide ? ~0UL : 0xffff'ffffUL);
    if (first % runs.divisor != 0 || at(column) != expected) return false;
    if (at(column) != at(column - column % runs.constant)) return false;
  }
  return true;
}

TEST(Contiguity, HoldsForEveryValueOfRandomKernels) {
  int vectors = 0;
  for (int seed = 0; seed < 1000; ++seed) {
    const Kernel kernel = RandomIndices(seed).generate();
    const Facts facts(kernel);
    const Contiguity contiguity(kernel, facts);
    const interpreter::Script script(kernel);
    const Launch launch = Signature(kernel).bind({});
    interpreter::Workspace workspace;
    interpreter::Evaluator thread(script, launch, workspace);
    std::byte* memory = workspace.tiles.reserve(script.private_bytes);
    for (thread.start({.program = {seed % 3}}); !thread.has_finished();) {
      const ValueId id = thread.operation().result;
      thread.step();
      if (id == kNone) continue;
      const auto [element, shape] = kernel.values[id];
      const interpreter::Window tile{memory + script.values[id], element, shape, shape.columns};
      ASSERT_TRUE(keeps(contiguity.along(id, 1), tile) &&
                  keeps(contiguity.along(id, 0), tile.transposed()))
          << "%" << id << " of seed " << seed << ":\n"
          << print(kernel);
      vectors += contiguity.along(id, 1).aligned() >= 4 ? 1 : 0;
    }
  }
  EXPECT_GT(vectors, 5'000);
}

// Of a load of 8 by 64 halves, along each axis.
std::pair<int, int> vector_lengths(int alignment, const auto& index_and_mask) {
  Builder k("load");
  const Global x = k.input("x", bf16, {unbounded}, alignment);
  const auto [index, mask] =
      index_and_mask(k.row_indices(8), k.column_indices(64), k.scalar("n", i32));
  const Value loaded = x.masked(mask).load({index}, {8, 64});
  const Kernel kernel = k.finish();
  const Facts facts(kernel);
  const Contiguity contiguity(kernel, facts);
  const Access& access = *access_of(facts.definition(loaded.id()));
  return {contiguity.vector_length(access, 0), contiguity.vector_length(access, 1)};
}

TEST(Contiguity, AVectorNeedsAnAlignedPointerOffsetAndMask) {
  const auto lengths = [](int alignment, int of_stride, int of_limit) {
    return vector_lengths(alignment, [=](Value row, Value column, Value n) {
      return std::pair(cast(i64, row * (n & -of_stride) + column), column < (n & -of_limit));
    });
  };
  EXPECT_EQ(lengths(16, 16, 16), std::pair(1, 8));
  EXPECT_EQ(lengths(4, 16, 16), std::pair(1, 2));
  EXPECT_EQ(lengths(16, 4, 16), std::pair(1, 4));
  EXPECT_EQ(lengths(16, 16, 1), std::pair(1, 1));
  const auto by_columns = [](Value row, Value column, Value n) {
    return std::pair(row + column * (n & -16), column < n);
  };
  EXPECT_EQ(vector_lengths(16, by_columns), std::pair(8, 1));
}

}  // namespace
}  // namespace octile::ir
