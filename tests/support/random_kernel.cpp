#include "tests/support/random_kernel.h"

#include <algorithm>
#include <cstdlib>
#include <limits>
#include <numeric>
#include <random>

#include "octile/compiler/ir/functions.h"
#include "octile/compiler/ir/random.h"
#include "octile/compiler/support/arithmetic.h"
#include "octile/compiler/support/text.h"

namespace octile {
namespace {

using namespace ir;

// Grows a pool of tiles, each made from earlier ones, and stores them all. Whatever an operation
// gives is hashed to small integers before it joins the pool, so that any sum of them is exact.
class Generator {
 public:
  Generator(int seed, const Target& target)
      : target_(target),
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
    for (const Value& value : std::vector(pool_)) store(value);
    update_atomically(pick(pool_));
    if (one_in(3)) update_in_place();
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

  DType allowed(DType type) const { return is_fp8(type) && !target_.has_fp8() ? f16 : type; }
  DType narrow_integer_type() { return kNarrowIntegers[below(kNarrowIntegers.size())]; }
  DType any_type() {
    return one_in(5) ? narrow_integer_type() : allowed(kAllTypes[below(kAllTypes.size())]);
  }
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

  static int lowest(DType type) { return is_unsigned(type) || type == boolean ? 0 : -kLargest; }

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
    switch (below(10)) {
      case 0: return existing_or_indices(i32, part_of(shape));
      // Some are inside the tensor in their low 32 bits alone.
      case 3: return existing_or_indices(i64, part_of(shape)) * pick({1L, 1L, 0x8000'0000L});
      case 4: return cast(i64, program_) * pick({1L, 16L, 0x1'0000'0000L});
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

  // As a kernel in Python does it: by offsets, of which a mask stops those that stray.
  Value through_pointers(Shape shape) {
    const DType type = any_type();
    Array contents = any_contents(type, {1, shape.size()});
    contents.extents = {shape.size()};
    const Value places = cast(pick({i32, i64}), k_.row_indices(shape.rows) * shape.columns +
                                                    k_.column_indices(shape.columns));
    const Value sources = places + existing_or_indices(places.element(), part_of(shape)) % 4;
    const Value loaded = trial_->input(contents, Rows::pointer)
                             .masked((sources >= 0) & (sources < shape.size()))
                             .load({sources}, shape);
    const Array before(type, std::vector<std::int64_t>{kPrograms * shape.size()}, 1);
    maybe_masked(trial_->output_as_interpreted("a pointer", before, Rows::pointer), shape)
        .store({places + cast(places.element(), program_ * shape.size())}, loaded);
    return loaded;
  }

  // A scalar of which the compiler knows only some factor.
  Value with_known_factor(int number) {
    const int factor = power_of_two_factor(number, pick({16, 16, 16, 4, 1}));
    return trial_->scalar(i32, std::int64_t{number}) & -factor;
  }

  // A block of a matrix that lies by rows or by columns, cut short by a mask. Each program has its
  // own. The pointer, the stride, the start and the mask mostly allow vectors.
  std::pair<Global, Value> block(DType type, Shape shape, bool is_written) {
    const int axis = one_in(3) ? 0 : 1;
    const int pitch = round_up(shape[axis], pick({16, 16, 16, 4, 1}));
    const int first = pick({0, 0, 16, 16, 2, 1}), size = pitch * shape[1 - axis];
    Array contents = any_contents(type, {1, first + kPrograms * size});
    contents.extents = {contents.extents[1]};
    const Rows rows = one_in(8) ? Rows::pointer : Rows::aligned_pointer;
    const Global memory = is_written ? trial_->output_as_interpreted("a block", contents, rows)
                                     : trial_->input(contents, rows);

    const std::array places = {k_.row_indices(shape.rows), k_.column_indices(shape.columns)};
    const DType index = pick({i32, i64});
    const Value offsets = cast(index, places[1 - axis] * with_known_factor(pitch)) +
                          cast(index, places[axis]) + cast(index, program_ * size + first);
    const int wanted = shape[axis] - (one_in(4) ? below(3) : shape[axis] % 16);
    const Value mask = places[axis] < with_known_factor(wanted == 0 ? 16 : wanted);
    if (one_in(4)) return {memory, offsets};
    return {memory.masked(one_in(2) ? mask : mask & (places[1 - axis] != 1)), offsets};
  }

  Value through_blocks(Shape shape) {
    const auto [source, from] = block(any_type(), shape, /*is_written=*/false);
    const Value loaded = source.load({from}, shape);
    const DType type = any_type();
    const auto [target, to] = block(type, shape, /*is_written=*/true);
    const Value row = operand(i32, {1, shape.columns});
    target.store({to}, one_in(2) ? hashed(cast(i32, loaded) + row, type) : operand(type, shape));
    if (one_in(3)) {
      const DType real = pick({f32, f16, target_.has(Feature::bf16_atomics) ? bf16 : f32});
      const auto [sums, at] = block(real, shape, /*is_written=*/true);
      sums.atomic(Combiner::add, {at}, cast(real, loaded));
    }
    if (shape.rows > 2 && one_in(2)) {
      const Shape half{shape.rows / 2, shape.columns};
      const auto [other, at] = block(loaded.element(), half, /*is_written=*/false);
      store(cast(i32, other.load({at}, half)) * row);
    }
    return loaded;
  }

  // A loop that updates a row in place, in stretches that may overlap.
  void update_in_place() {
    const int length = pick({1, 4, 16}) * kWarpSize * warps_, step = pick({length, length / 2, 8});
    const DType type = any_type();
    Array before = any_contents(type, {1, kPrograms * 3 * length});
    before.extents = {before.extents[1]};
    const Global row = trial_->output_as_interpreted("a row", before, Rows::aligned_pointer);
    const Value start = cast(i64, program_ * with_known_factor(3 * length));
    k_.loop(0, 3 * step, step, [&](Value first) {
      const Value offsets = cast(i64, first + k_.column_indices(length)) + start;
      row.store({offsets}, hashed(cast(i32, row.load({offsets}, {1, length})) + 1, type));
    });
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

  // One whose result is the same in any order.
  Combiner commuting_combiner(DType type) {
    using enum Combiner;
    return type == f32 ? pick({add, min, max}) : pick({add, min, max, bit_and, bit_or, bit_xor});
  }

  void update_atomically(Value value) {
    const Shape shape = value.shape();
    const int start = pick({-kLargest / 2, kLargest / 2});
    const DType type = arithmetic_type();
    const Array before(type, shape, [=](int, int) { return type == u32 ? kLargest / 2 : start; });
    maybe_masked(trial_->output_as_interpreted("an atomic", before, any_rows()), shape)
        .atomic(commuting_combiner(type), {any_index(shape), any_index(shape)}, cast(type, value));
  }

  // No two elements meet, so each old value is known.
  Value fetched(Shape shape) {
    const bool is_half = one_in(4);
    const DType half = one_in(2) && target_.has(Feature::bf16_atomics) ? bf16 : f16;
    const DType type = is_half ? half : arithmetic_type();
    Array before = any_contents(type, {kPrograms * shape.rows, shape.columns});
    before.extents = {kPrograms, shape.rows, shape.columns};
    const Global tensor =
        maybe_masked(trial_->output_as_interpreted("a fetch", before, any_rows()), shape);
    const Index at = {program_, distinct_index(shape, 0), distinct_index(shape, 1)};
    const Value term = operand(type, shape);
    if (one_in(3)) k_.fence();
    if (is_half) {
      tensor.atomic(Combiner::add, at, term);
      return tensor.fetch_add(at, term);
    }
    switch (below(4)) {
      case 0: return tensor.fetch(Combiner::exchange, at, term);
      case 1: return tensor.compare_exchange(at, operand(type, part_of(shape)), term);
      default: return tensor.fetch(commuting_combiner(type), at, term);
    }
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

  // Arithmetic in 16 bits that rounds, as Python writes it.
  Value half_arithmetic(Shape shape) {
    const DType type = pick({f16, bf16});
    const auto sevenths = [&](Shape own) { return cast(f32, cast(type, operand(f32, own) / 7)); };
    const Value a = sevenths(shape), b = sevenths(part_of(shape));
    const Value result = cast(type, pick({a + b, a - b, b - a, a * b}));
    const Value is_kept = k_.column_indices(shape.columns) < with_known_factor(pick({4, 16, 7}));
    return cast(i32, bitcast(u16, select(is_kept, result, cast(type, b))));
  }

  // Casts that wrap, and bitcasts. A NaN's bits survive only until it is converted.
  Value narrow_bits(Shape shape) {
    const DType type = narrow_integer_type();
    const Value bits = cast(type, wide_operand(integer_type(), shape));
    const bool is_byte = size_of(type) == 1;
    const DType other = is_byte ? pick({i8, u8}) : pick({i16, u16});
    const Value real = bitcast(is_byte ? pick({e4m3, e5m2}) : pick({f16, bf16}), bits);
    if (one_in(2) || allowed(real.element()) != real.element()) return bitcast(other, real);
    return cast(i32, cast(f32, real) * 64) + cast(i32, bitcast(other, bits));
  }

  // Functions that are exact, of quarters among which some are NaN.
  Value exact_function(Shape shape) {
    const Value a = operand(f32, shape) * 0.25;
    const Value b = operand(f32, part_of(shape));
    const Value gaps = select(a < b, std::numeric_limits<float>::quiet_NaN(), a);
    switch (below(5)) {
      case 0: return floor(a) * 3 + rint(a);
      case 1: return bitcast(i32, sqrt_rn(abs(a)));
      case 2: return bitcast(i32, abs(fma(a / 3, b, a / 7)));
      case 3: return minimum_number(gaps, b) * 4 + maximum_number(b, gaps) * 12;
      default:
        return reduce(pick({Combiner::min_number, Combiner::max_number}), gaps,
                      pick({0, 1, kBothAxes})) *
               4;
    }
  }

  // The same elements in other places, some of which are outside the tile.
  Value rearranged(Shape shape) {
    const DType type = any_type();
    if (one_in(3)) {
      const Shape whole{1 << below(4), 1 << below(8)};
      const Value places =
          k_.row_indices(whole.rows) * whole.columns + k_.column_indices(whole.columns);
      const Value exchanged = gather(operand(type, whole), places ^ below(whole.size()));
      store(exchanged);
      return operand(type, shape);
    }
    if (one_in(2)) {
      const Shape source =
          pick({Shape{1, shape.size()}, Shape{shape.size(), 1}, shape.transposed()});
      return reshape(operand(type, source), shape);
    }
    const Value source = operand(type, any_shape());
    if (one_in(2)) {
      return gather(source, operand(i32, {shape.rows, 1}) * 16 + k_.column_indices(shape.columns));
    }
    return gather(source, operand(i32, shape) * pick({1, 7, 100}) + below(source.shape().size()));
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
    const Value reduced =
        reduce(one_in(4) ? Combiner::add : commuting_combiner(input.element()), input, axis);
    return one_in(2) ? reduced : input + reduced;
  }

  Value product(Shape shape) {
    const DType type = allowed(pick({f32, f16, bf16, e4m3, e5m2, i8}));
    int depth = pick(sides_);
    while (!fits({std::max(shape.rows, shape.columns), depth})) depth /= 2;
    const Value a = operand(type, {shape.rows, depth});
    const DType other = pick({e4m3, e5m2});
    const Value b = operand(is_fp8(type) ? other : type, {depth, shape.columns});
    return one_in(2) ? dot(a, b) : fast_dot(a, b);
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
    if (one_in(3)) {
      const Variable left = k_.variable(chosen % 3 + program_);
      k_.loop_while([&] { return left > 0; }, [&] { update(left.get()), left.set(left - 1); });
    } else if (one_in(2)) {
      k_.loop(pick({0, -2}), chosen % 3 + 2 * program_, pick({1, 1, 2}), update);
    } else {
      k_.when((chosen + program_) % 2 == 0, [&] { update(chosen); }, [&] { update(chosen + 1); });
    }
    return variable.get();
  }

  // The result has this shape, or broadcasts to it.
  Value any_operation(Shape shape) {
    switch (below(depth_ < kDeepest ? 27 : 24)) {
      case 0: return load(shape);
      case 1: return read_back(shape);
      case 2: return one_in(2) ? ticket(shape) : random_numbers(shape);
      case 3: return broadcast(operand(any_type(), part_of(shape)), shape);
      case 4:
      case 5: return elementwise(shape);
      case 6: return wide_integers(shape);
      case 7: return one_in(2) ? rounding(shape) : half_arithmetic(shape);
      case 8: return approximation(shape);
      case 9:
      case 10:
      case 11:
      case 12: return reduction(shape);
      case 13:
      case 14:
      case 15: return product(shape);
      case 16: return through_pointers(shape);
      case 17: return fetched(shape);
      case 18: return narrow_bits(shape);
      case 19: return exact_function(shape);
      case 20:
      case 21: return rearranged(shape);
      case 22:
      case 23: return through_blocks(shape);
      default: return carried(shape);
    }
  }

  void grow(int steps) {
    for (int i = 0; i < steps; ++i) {
      const Value value = any_operation(any_shape());
      pool_.push_back(hashed(value, any_type()));
    }
  }

  Target target_;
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
  return Generator(seed, target).generate();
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
