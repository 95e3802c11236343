// Seeded random plain kernels. Each must verify, lower for every target, and give the interpreter's
// results on the GPU.
#include <fmt/core.h>

#include <random>
#include <vector>

#include "octile/compiler/nvptx/compile.h"
#include "tests/compiler/plain_kernels.h"

namespace octile::ir {
namespace {

// Every value is a small integer, so that no result depends on rounding or on the order of a sum.
class Generator {
 public:
  Generator(int seed, bool with_fp8)
      : with_fp8_(with_fp8), random_(seed), trial_(pick({1, 2, 4, 8})), k_(trial_.k) {
    sides_ = {1, pick({2, 3, 5, 7, 17, 33}), pick({8, 16, 32, 64}), pick({12, 24, 40, 48})};
    k_.grid(kPrograms);
    grow(kSteps);
    for (int i = 0; i < kOutputs; ++i) store(pool_[pool_.size() - 1 - 2 * i]);
    store_atomically(pick(pool_));
  }

  Trial& trial() { return trial_; }

 private:
  static constexpr int kPrograms = 2;
  static constexpr int kSteps = 12;
  static constexpr int kOutputs = 4;
  static constexpr int kLargest = 8;  // E5M2 holds every integer up to this

  int below(int limit) { return static_cast<int>(random_() % limit); }
  bool one_in(int count) { return below(count) == 0; }
  template <class T>
  T pick(const std::vector<T>& choices) {
    return choices[below(choices.size())];
  }
  template <class T>
  T pick(std::initializer_list<T> choices) {
    return pick(std::vector(choices));
  }

  DType allowed(DType type) const { return is_fp8(type) && !with_fp8_ ? f16 : type; }
  DType any_type() { return allowed(kAllTypes[below(kAllTypes.size())]); }
  DType arithmetic_type() { return pick({f32, f32, i32, u32, i64}); }
  Shape any_shape() { return {pick(sides_), pick(sides_)}; }
  Shape part_of(Shape shape) { return {one_in(3) ? 1 : shape.rows, one_in(3) ? 1 : shape.columns}; }
  Rows any_rows() { return one_in(4) ? Rows::unaligned : Rows::aligned; }

  // Brings any integer-valued tile back into range, as `type`.
  static Value tamed(Value value, DType type) {
    return cast(type, abs(cast(i32, value)) % (kLargest + 1));
  }

  Global maybe_masked(Global tensor, Shape shape) {
    return one_in(3) ? tensor.masked(cast(boolean, existing_or_indices(part_of(shape)))) : tensor;
  }

  Value load(Shape shape) {
    const DType type = any_type();
    const Shape extents{shape.rows + below(3), std::max(1, shape.columns + below(21) - 4)};
    const Array contents =
        random_integers(type, extents, 0, type == boolean ? 1 : kLargest, random_());
    const Global tensor = maybe_masked(trial_.input(contents, any_rows()), shape);
    const Value row =
        one_in(4) ? cast(i32, existing_or_indices({shape.rows, 1})) : k_.program_id(0);
    return tensor.load({row, pick({0, 0, 0, -1, 3, 16})}, shape);
  }

  // An earlier value made to fit, which is what brings different layouts together.
  std::optional<Value> existing(Shape shape) {
    for (int attempt = 0; attempt < 2 * pool_.size(); ++attempt) {
      const Value value = pick(pool_);
      const Shape whole = value.shape();
      if (whole == shape) return value;
      if (whole.transposed() == shape) return transpose(value);
      if (whole.rows < shape.rows || whole.columns < shape.columns || !one_in(4)) continue;
      const int row = one_in(2) ? 0 : whole.rows - shape.rows;
      return slice(value, row, below(whole.columns - shape.columns + 1), shape);
    }
    return {};
  }

  Value existing_or_indices(Shape shape) {
    if (const std::optional<Value> value = existing(shape)) return *value;
    const Value rows = k_.row_indices(shape.rows);
    return tamed(rows * 2 + k_.column_indices(shape.columns), i32);
  }

  Value operand(DType type, Shape shape) {
    const std::optional<Value> value = existing(shape);
    return cast(type, value ? *value : pool_.emplace_back(load(shape)));
  }

  Value elementwise(Shape shape) {
    const DType type = arithmetic_type();
    const Value a = operand(type, shape);
    const Value b = operand(type, part_of(shape));
    switch (below(6)) {
      case 0: return a + b;
      case 1: return a * b + a;
      case 2: return maximum(a, b) - minimum(a, b);
      case 3: return a < b;
      case 4: return is_integer(type) ? (a ^ b) + a / (b + 1) : abs(a - b);
      default: return select(operand(boolean, part_of(shape)), a, b);
    }
  }

  Value reduction(Shape shape) {
    const Value input = operand(arithmetic_type(), shape);
    const int axis = pick({0, 1, kBothAxes});
    const Value reduced = pick({sum, sum, min, max})(input, axis);
    return one_in(2) ? reduced : input + reduced;
  }

  Value product(Shape shape) {
    const DType type = allowed(pick({f32, f16, bf16, e4m3, e5m2}));
    const int depth = pick(sides_);
    const Value a = operand(type, {shape.rows, depth});
    return dot(a, operand(is_fp8(type) ? e4m3 : type, {depth, shape.columns}));
  }

  // A variable that a loop or a branch updates with the values of a nested region.
  Value carried(Shape shape) {
    const DType type = any_type();
    const Variable variable = k_.variable(operand(type, shape));
    const auto update = [&](Value offset) {
      const std::size_t outer = pool_.size();
      pool_.insert(pool_.end(), {variable.get(), tamed(offset, i32)});
      ++depth_;
      grow(2);
      const Value fresh = cast(i32, any_operation(shape));
      --depth_;
      const Value term = fresh.shape() == shape ? fresh : sum(fresh);
      variable.set(tamed(cast(i32, variable) + term + offset, type));
      pool_.resize(outer);
    };
    const Value chosen = operand(i32, {});
    if (one_in(2)) {
      k_.loop(0, chosen % 3 + k_.program_id(0), 1, update);
    } else {
      k_.when((chosen + k_.program_id(0)) % 2 == 0, [&] { update(chosen); },
              [&] { update(chosen + 1); });
    }
    return variable.get();
  }

  Value any_operation(Shape shape) {
    switch (below(depth_ < 2 ? 9 : 8)) {
      case 0: return load(shape);
      case 1:
      case 2: return elementwise(shape);
      case 3:
      case 4: return reduction(shape);
      case 5: return product(shape);
      case 6: return broadcast(operand(any_type(), part_of(shape)), shape);
      case 7: {
        const Value input = operand(arithmetic_type(), shape);
        return cumulative_sum(input, below(2));
      }
      default: return carried(shape);
    }
  }

  void grow(int steps) {
    for (int i = 0; i < steps; ++i) {
      const Value value = any_operation(any_shape());
      pool_.push_back(tamed(value, any_type()));
    }
  }

  void store(Value value) {
    const auto [rows, columns] = value.shape();
    const Array before(value.element(), {kPrograms, rows, std::max(1, columns - below(3))});
    const Global tensor = trial_.output_as_interpreted("a store", before, any_rows());
    maybe_masked(tensor, value.shape()).store({k_.program_id(0), 0, 0}, value);
  }

  void store_atomically(Value value) {
    const DType type = pick({i32, f32});
    const Array before(type, value.shape(), [](int, int) { return kLargest / 2; });
    const Combiner combiner = pick({Combiner::add, Combiner::min, Combiner::max});
    trial_.output_as_interpreted("an atomic", before, any_rows())
        .atomic(combiner, {0, 0}, cast(type, value));
  }

  bool with_fp8_;
  std::mt19937 random_;
  Trial trial_;
  Builder& k_;
  std::vector<int> sides_;
  std::vector<Value> pool_;  // those in scope
  int depth_ = 0;
};

class RandomKernels : public DeviceTest, public testing::WithParamInterface<int> {};

TEST_P(RandomKernels, LowerAndAgreeWithTheInterpreter) {
  const bool with_fp8 = GetParam() % 2 == 0;
  Generator generator(GetParam(), with_fp8);
  generator.trial().run(context());
  if (on_gpu()) return;
  for (const int capability : {75, 80, 89, 90}) {
    if (with_fp8 && !Target::gpu(capability).has_fp8()) continue;
    EXPECT_NO_THROW(nvptx::compile(generator.trial().kernel(), Target::gpu(capability)))
        << capability;
  }
}

INSTANTIATE_TEST_SUITE_P(, RandomKernels, testing::Range(0, 24));

}  // namespace
}  // namespace octile::ir
