#include "tests/support/random_kernel.h"

#include <algorithm>
#include <cstdlib>
#include <numeric>
#include <random>

#include "octile/compiler/ir/functions.h"
#include "octile/compiler/ir/random.h"
#include "octile/compiler/support/text.h"

namespace octile {
namespace {

using namespace ir;

// Grows a pool of tiles, each made from earlier ones, and stores them all. Whatever an operation
// gives is hashed to small integers before it joins the pool, so that any sum of them is exact.
class Generator {
 public:
  Generator(int seed, bool with_fp8)
      : with_fp8_(with_fp8),
        random_(seed),
        warps_(pick({1, 2, 4, 8})),
        trial_(std::make_unique<Trial>(warps_)),
        k_(trial_->k),
        sides_{1, pick({2, 3, 5, 7, 17, 33}), pick({8, 16, 32, 64}), pick({12, 24, 40, 48})},
        long_side_(pick({100, 128, 130, 256})) {}

  std::unique_ptr<Trial> generate() && {
    const int axis = below(3);
    k_.grid(axis == 0 ? kPrograms : 1, axis == 1 ? kPrograms : 1, axis == 2 ? kPrograms : 1);
    program_ = k_.program_count(axis) - 1 - k_.program_id(axis);
    grow(kSteps);
    for (const Value value : std::vector(pool_)) store(value);
    update_atomically(pick(pool_));
    return std::move(trial_);
  }

 private:
  static constexpr int kPrograms = 2;
  static constexpr int kSteps = 6;
  static constexpr int kDeepest = 2;
  static constexpr int kLargest = 8;  // E5M2 holds every integer up to this

  // ---- Choices ----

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
  DType integer_type() { return pick({i32, u32, i64}); }
  DType arithmetic_type() { return one_in(2) ? f32 : integer_type(); }
  Rows any_rows() { return one_in(4) ? Rows::unaligned : Rows::aligned; }
  Shape part_of(Shape shape) { return {one_in(3) ? 1 : shape.rows, one_in(3) ? 1 : shape.columns}; }

  // Keeps to the shared memory of the smallest target, and to kernels that compile quickly.
  bool fits(Shape shape) const { return shape.size() <= 1024 * std::min(warps_, 4); }

  Shape any_shape() {
    Shape shape{pick(sides_), pick(sides_)};
    if (one_in(8)) shape[below(2)] = long_side_;
    return fits(shape) ? shape : any_shape();
  }

  // ---- Operands ----

  static int lowest(DType type) { return type == u32 || type == boolean ? 0 : -kLargest; }

  // A small integer that depends on every bit of an integer-valued tile.
  static Value hashed(Value value, DType type) {
    if (value.element() == i64) value = value + (value >> 32);
    const Value small = cast(i32, value) % (kLargest + 1);
    if (type == boolean) return (small & 1) == 1;
    return cast(type, lowest(type) == 0 ? abs(small) : small);
  }

  // An earlier value made to fit, which is what brings different layouts together.
  std::optional<Value> existing(Shape shape) {
    for (int attempt = 0; attempt < 2 * pool_.size(); ++attempt) {
      const Value value = pick(pool_);
      const Shape whole = value.shape();
      if (whole == shape) return value;
      if (whole.transposed() == shape) return transpose(value);
      if (whole.rows < shape.rows || whole.columns < shape.columns || !one_in(4)) continue;
      const int row = one_in(2) ? 0 : below(whole.rows - shape.rows + 1);
      return slice(value, row, below(whole.columns - shape.columns + 1), shape);
    }
    return {};
  }

  Value existing_or_indices(DType type, Shape shape) {
    if (const std::optional<Value> value = existing(shape)) return cast(type, *value);
    const Value rows = k_.row_indices(shape.rows);
    return hashed(rows * 2 + k_.column_indices(shape.columns), type);
  }

  Value operand(DType type, Shape shape) {
    if (one_in(8)) return existing_or_indices(type, shape);
    const std::optional<Value> value = existing(shape);
    return cast(type, value ? *value : pool_.emplace_back(load(shape)));
  }

  // Integers from all over their type's range.
  Value wide_operand(DType type, Shape shape) {
    const auto factor = static_cast<std::int64_t>(random_() | 1);
    return operand(type, shape) * cast(type, k_.full({i64}, factor));
  }

  // ---- Global memory ----

  Global maybe_masked(const Global& tensor, Shape shape) {
    return one_in(3) ? tensor.masked(existing_or_indices(boolean, part_of(shape))) : tensor;
  }

  // An origin or a gather, either of which may leave the tensor.
  Operand any_index(Shape shape) {
    switch (below(8)) {
      case 0: return existing_or_indices(i32, part_of(shape));
      case 1: return program_ * pick({1, 16});
      case 2: return pick({-1, 3, 16});
      default: return 0;
    }
  }

  // An origin, or a scatter in which no two elements meet.
  Operand distinct_index(Shape shape, int axis) {
    if (!one_in(4)) return pick({0, 0, 0, -1, 16 * (shape[axis] / 32)});
    const Value places = axis == 0 ? k_.row_indices(shape.rows) : k_.column_indices(shape.columns);
    return (shape[axis] + program_ - places) % shape[axis];
  }

  Array any_contents(DType type, Shape shape) {
    return random_integers(type, shape, lowest(type), type == boolean ? 1 : kLargest, random_());
  }

  Value load(Shape shape) {
    const DType type = any_type();
    const Shape extents{shape.rows + below(3), std::max(1, shape.columns + below(21) - 4)};
    const Global tensor =
        maybe_masked(trial_->input(any_contents(type, extents), any_rows()), shape);
    if (extents.columns >= shape.columns && one_in(4)) {
      return tensor.in_bounds().load({tensor.extent(0) - shape.rows, 0}, shape);
    }
    return tensor.load({any_index(shape), any_index(shape)}, shape);
  }

  // Each program has a part of the tensor to itself, which it returns.
  std::pair<Global, Index> store(Value value) {
    const Shape shape = value.shape();
    Array before(value.element(), {kPrograms, shape.rows, std::max(1, shape.columns - below(3))},
                 1);
    Index part = {program_};
    if (one_in(4)) {
      before.extents.insert(before.extents.begin() + 1, 1);
      part.emplace_back(0);
    }
    const Global tensor = trial_->output_as_interpreted("a store", before, any_rows());
    maybe_masked(tensor, shape)
        .store(extended(part, distinct_index(shape, 0), distinct_index(shape, 1)), value);
    return {tensor, part};
  }

  static Index extended(Index index, const Operand& row, const Operand& column) {
    index.insert(index.end(), {row, column});
    return index;
  }

  // Other threads wrote most of what each thread reads.
  Value read_back(Shape shape) {
    const auto [tensor, part] = store(operand(any_type(), shape));
    return tensor.load(extended(part, any_index(shape), any_index(shape)), shape);
  }

  void update_atomically(Value value) {
    const Shape shape = value.shape();
    const Array before(pick({i32, f32}), shape, [](int, int) { return kLargest / 2; });
    const Combiner combiner = pick({Combiner::add, Combiner::min, Combiner::max});
    const Value term = cast(before.type, value);
    maybe_masked(trial_->output_as_interpreted("an atomic", before, any_rows()), shape)
        .atomic(combiner, {any_index(shape), any_index(shape)},
                before.type == f32 && combiner != Combiner::add ? abs(term) : term);
  }

  Value ticket(Shape shape) {
    const Array before(pick({i32, f32}), {kPrograms}, 1);
    const Global counters = trial_->output_as_interpreted("a counter", before, any_rows());
    return counters.fetch_add({program_}, operand(before.type, {})) + operand(before.type, shape);
  }

  // ---- Arithmetic ----

  Value elementwise(Shape shape) {
    const DType type = arithmetic_type();
    const Value a = operand(type, shape);
    const Value b = one_in(6) ? cast(type, trial_->scalar(i32, std::int64_t{below(kLargest)}))
                              : operand(type, part_of(shape));
    switch (below(5)) {
      case 0: return a * b + a;
      case 1: return abs(-a - b);
      case 2: return maximum(a, b) * 2 - minimum(a, b);
      case 3: return (a < b) ^ ((a >= 2) & !(b == 1)) ^ ((a <= b) | ~(a != 0));
      default: return select(operand(boolean, part_of(shape)), a, b);
    }
  }

  Value wide_integers(Shape shape) {
    const DType type = integer_type();
    const Value a = wide_operand(type, shape);
    const Value b = wide_operand(type, part_of(shape));
    switch (below(6)) {
      case 0: return (a & b) + (a | ~b) * (a ^ b);
      case 1: return (a << b) + (a >> b);
      case 2: return a / ((b >> 20) | 1) + a % ((b >> 9) | 1);
      case 3: return select(a < b, maximum(a, -b), abs(minimum(a, b)));
      case 4: return cast(integer_type(), a);
      default: return bitcast(pick({i32, u32}), cast(f32, a));
    }
  }

  // Conversions that round, underflow and saturate.
  Value rounding(Shape shape) {
    const Value divisor = abs(operand(f32, part_of(shape))) + 3;
    const Value real = operand(f32, shape) * pick({0x1p-16, 0x1p-7, 1.0, 1e3, 1e5, 1e19}) / divisor;
    if (one_in(3)) return cast(integer_type(), real);
    const DType type = allowed(pick({f32, f16, bf16, e4m3, e5m2}));
    return bitcast(i32, cast(f32, cast(type, real)));
  }

  // For these arguments no function comes within 0.04 of an integer, so its error cannot show.
  Value approximation(Shape shape) {
    const Value x = (abs(operand(f32, shape)) + 1) * 0.5;
    const auto function = pick<Value (*)(const Operand&)>(
        {exp, exp2, log, log2, tanh, sin, cos, sqrt, rsqrt, reciprocal});
    const Value y = function(x);
    k_.check(is_finite(y), "a function of a small positive number is finite");
    return y * 8 + 0.59375;
  }

  // Philox is long, so one row of it serves.
  Value random_numbers(Shape shape) {
    const Value seed = trial_->scalar(i64, static_cast<std::int64_t>(random_()));
    const Value counter = wide_operand(i64, {1, shape.columns});
    const Value draws =
        one_in(2) ? random_bits(seed, counter) : bitcast(u32, random_uniform(seed, counter));
    return draws + operand(u32, shape);
  }

  Value reduction(Shape shape) {
    const Value input =
        one_in(4) ? wide_operand(integer_type(), shape) : operand(arithmetic_type(), shape);
    if (one_in(4)) return cumulative_sum(input, below(2));
    const int axis = pick({0, 1, kBothAxes});
    const Value reduced = pick({sum, sum, min, max})(input, axis);
    return one_in(2) ? reduced : input + reduced;
  }

  Value product(Shape shape) {
    const DType type = allowed(pick({f32, f16, bf16, e4m3, e5m2}));
    int depth = pick(sides_);
    while (!fits({std::max(shape.rows, shape.columns), depth})) depth /= 2;
    const Value a = operand(type, {shape.rows, depth});
    const DType other = pick({e4m3, e5m2});
    return dot(a, operand(is_fp8(type) ? other : type, {depth, shape.columns}));
  }

  // ---- Control ----

  // A variable that a loop or a branch updates with the values of a nested region.
  Value carried(Shape shape) {
    const DType type = any_type();
    const Variable variable = k_.variable(hashed(operand(i32, shape), type));
    const auto update = [&](Value offset) {
      const std::size_t outer = pool_.size();
      pool_.insert(pool_.end(), {variable.get(), hashed(offset, i32)});
      ++depth_;
      grow(1);
      const Value fresh = hashed(any_operation(shape), i32);
      --depth_;
      variable.set(hashed(cast(i32, variable) + fresh + offset, type));
      pool_.resize(outer);
    };
    const Value chosen = operand(i32, {});
    if (one_in(2)) {
      k_.loop(pick({0, -2}), chosen % 3 + 2 * program_, pick({1, 1, 2}), update);
    } else {
      k_.when((chosen + program_) % 2 == 0, [&] { update(chosen); }, [&] { update(chosen + 1); });
    }
    return variable.get();
  }

  // The result has this shape, or broadcasts to it.
  Value any_operation(Shape shape) {
    switch (below(depth_ < kDeepest ? 18 : 16)) {
      case 0: return load(shape);
      case 1: return read_back(shape);
      case 2: return one_in(2) ? ticket(shape) : random_numbers(shape);
      case 3: return broadcast(operand(any_type(), part_of(shape)), shape);
      case 4:
      case 5: return elementwise(shape);
      case 6: return wide_integers(shape);
      case 7: return rounding(shape);
      case 8: return approximation(shape);
      case 9:
      case 10:
      case 11:
      case 12: return reduction(shape);
      case 13:
      case 14:
      case 15: return product(shape);
      default: return carried(shape);
    }
  }

  void grow(int steps) {
    for (int i = 0; i < steps; ++i) {
      const Value value = any_operation(any_shape());
      pool_.push_back(hashed(value, any_type()));
    }
  }

  bool with_fp8_;
  std::mt19937_64 random_;
  int warps_;
  std::unique_ptr<Trial> trial_;
  Builder& k_;
  std::vector<int> sides_;  // few, so that shapes meet again
  int long_side_;
  Value program_;
  std::vector<Value> pool_;  // those in scope
  int depth_ = 0;
};

}  // namespace

std::unique_ptr<Trial> random_kernel(int seed, const Target& target) {
  return Generator(seed, target.has_fp8()).generate();
}

std::vector<int> random_kernel_seeds() {
  constexpr const char* kVariable = "OCTILE_TEST_KERNELS";
  constexpr int kMost = 1'000'000;
  const char* chosen = std::getenv(kVariable);
  const std::string range = chosen != nullptr ? chosen : "20";
  const std::size_t colon = range.find(':');
  const bool has_first = colon != std::string::npos;
  std::vector<int> seeds(
      parse_integer(kVariable, range.substr(has_first ? colon + 1 : 0), 1, kMost));
  std::iota(seeds.begin(), seeds.end(),
            has_first ? parse_integer(kVariable, range.substr(0, colon), 0, kMost) : 0);
  return seeds;
}

}  // namespace octile
