// Global memory and control flow in plain kernels, against host loops.
#include <algorithm>
#include <numeric>
#include <random>

#include "tests/compiler/plain_kernels.h"

namespace octile::ir {
namespace {

using Coordinates = std::vector<std::int64_t>;
// Where element (row, column) of a tile goes. Nothing, for one that is masked.
using Destination = std::function<Coordinates(int row, int column)>;

Array filled(DType type, const Coordinates& extents, int seed) {
  Array array(type, extents);
  array.values = exact_values(type, {1, static_cast<int>(array.values.size())}, seed).values;
  return array;
}

Number* element(Array& array, const Coordinates& at) {
  return at.empty() ? nullptr : array.find(at);
}

Coordinates at(Number row, Number column) {
  return {static_cast<std::int64_t>(row), static_cast<std::int64_t>(column)};
}

// Checks a load from one tensor and a store to another, through the same indices.
struct Transfer {
  std::string label;
  DType type;
  Coordinates extents;
  Shape shape;
  Index index;
  Destination where;
  Rows rows = Rows::aligned;
  std::function<Global(Global)> narrowed = std::identity{};

  void check(Trial& trial) const {
    Array source = filled(type, extents, 1);
    trial.expect(labelled("load " + label, type),
                 narrowed(trial.input(source, rows)).load(index, shape), [&](int r, int c) {
                   const Number* found = element(source, where(r, c));
                   return found != nullptr ? *found : 0;
                 });

    const Array tile = exact_values(type, shape, 2);
    Array stored(type, extents);
    for (int i = 0; i < shape.size(); ++i) {
      Number* found = element(stored, where(i / shape.columns, i % shape.columns));
      if (found != nullptr) *found = tile.values[i];
    }
    narrowed(trial.output(labelled("store " + label, type), stored, rows))
        .store(index, trial.tile(tile));
  }
};

Destination from(int row, int column) {
  return [=](int r, int c) { return at(row + r, column + c); };
}

// Distinct numbers from -1 up, in no order.
Array shuffled(Shape shape, int seed) {
  Array array(i32, Coordinates{shape.rows, shape.columns});
  std::iota(array.values.begin(), array.values.end(), -1);
  std::ranges::shuffle(array.values, std::mt19937(seed));
  return array;
}

TEST_P(PlainKernels, WindowsAreClipped) {
  for (const DType type : kTypeOfEachSize) {
    Trial trial(warps_);
    const Coordinates roomy = {rows_ + 3, columns_ + 35};
    const auto runtime = [&](int number) { return trial.scalar(i32, number); };
    const std::vector<Transfer> transfers = {
        {"inside", type, roomy, shape_, {runtime(2), runtime(1) * 16}, from(2, 16)},
        {"at an odd column", type, roomy, shape_, {1, runtime(3)}, from(1, 3)},
        {"before the start", type, roomy, shape_, {runtime(-1), runtime(-1) * 16}, from(-1, -16)},
        {"over the end", type, {rows_ / 2 + 1, columns_ * 2 / 3 + 1}, shape_, {0, 0}, from(0, 0)},
        {"unaligned", type, {rows_, columns_}, shape_, {0, -1}, from(0, -1), Rows::unaligned},
        {"promised", type, roomy, shape_, {3, 32}, from(3, 32), Rows::aligned, &Global::in_bounds},
    };
    for (const Transfer& transfer : transfers) transfer.check(trial);
    trial.run(context());
  }
}

TEST_P(PlainKernels, TensorsOfEveryRank) {
  const Value one = trial_.scalar(i32, 1);
  const Value down = k_.row_indices(rows_);
  const std::vector<Transfer> transfers = {
      {"on one axis",
       f32,
       {columns_ + 2},
       {1, columns_},
       {one * 4},
       [](int, int c) { return Coordinates{4 + c}; }},
      {"down one axis",
       f32,
       {rows_},
       {rows_, 1},
       {down + one},
       [](int r, int) { return Coordinates{r + 1}; }},
      {"on three axes",
       bf16,
       {2, rows_, columns_},
       shape_,
       {one, 1, 0},
       [](int r, int c) { return Coordinates{1, r + 1, c}; }},
      {"past the first axis",
       bf16,
       {1, rows_, columns_},
       shape_,
       {one, 0, 0},
       [](int r, int c) { return Coordinates{1, r, c}; }},
      {"on four axes",
       i32,
       {2, 3, rows_, columns_},
       shape_,
       {one, 2, 0, 0},
       [](int r, int c) { return Coordinates{1, 2, r, c}; }},
      {"down the first axis",
       f32,
       {rows_, 2, columns_},
       shape_,
       {down, down % 2, 0},
       [](int r, int c) { return Coordinates{r, r % 2, c}; }},
  };
  for (const Transfer& transfer : transfers) transfer.check(trial_);
  trial_.run(context());
}

TEST_P(PlainKernels, Masks) {
  for (const DType type : {e4m3, f32}) {
    Trial trial(warps_);
    for (const Shape shape : {shape_, Shape{rows_, 1}, Shape{1, columns_}, Shape{}}) {
      const Array keep = exact_values(boolean, shape, 3);
      const Value mask = trial.tile(keep);
      Transfer{"masked by " + to_string(shape),
               type,
               {rows_, columns_},
               shape_,
               {0, 0},
               [&](int r, int c) { return keep(r, c) != 0 ? at(r, c) : Coordinates{}; },
               Rows::aligned,
               [&](Global tensor) { return tensor.masked(mask); }}
          .check(trial);
    }
    const Value causal = trial.k.column_indices(columns_) <= trial.k.row_indices(rows_);
    Transfer{"masked causally",
             type,
             {rows_, columns_},
             shape_,
             {0, 0},
             [](int r, int c) { return c <= r ? at(r, c) : Coordinates{}; },
             Rows::aligned,
             [&](Global tensor) { return tensor.masked(causal); }}
        .check(trial);
    trial.run(context());
  }
}

TEST_P(PlainKernels, GathersAndScatters) {
  const Array row_of = shuffled({rows_, 1}, 4);
  const Array column_of = shuffled({1, columns_}, 5);
  const Array place_of = shuffled(shape_, 6);
  for (const DType type : {bf16, i32}) {
    Trial trial(warps_);
    const Value rows = trial.tile(row_of);
    const Value columns = trial.tile(column_of);
    const Value down = trial.k.row_indices(rows_);
    const Value across = trial.k.column_indices(columns_);
    const Coordinates extents = {rows_, columns_};
    const std::vector<Transfer> transfers = {
        {"by row",
         type,
         extents,
         shape_,
         {rows, 0},
         [&](int r, int c) { return at(row_of(r, 0), c); }},
        {"by column",
         type,
         extents,
         shape_,
         {0, columns},
         [&](int r, int c) { return at(r, column_of(0, c)); }},
        {"by element",
         type,
         {shape_.size() * 3 / 4 + 1},
         shape_,
         {trial.tile(place_of)},
         [&](int r, int c) { return Coordinates(1, place_of(r, c)); }},
        {"by counting", type, extents, shape_, {down, across + 2}, from(0, 2)},
        {"one in each row",
         type,
         extents,
         {rows_, 1},
         {0, rows},
         [&](int r, int) { return at(r, row_of(r, 0)); }},
    };
    for (const Transfer& transfer : transfers) transfer.check(trial);
    // An index of one element would be an origin.
    if (rows_ > 1 && columns_ > 1) {
      Transfer{"transposed", type,           {columns_, rows_},
               shape_,       {across, down}, [](int r, int c) { return at(c, r); }}
          .check(trial);
    }
    trial.run(context());
  }
}

TEST_P(PlainKernels, Atomics) {
  constexpr int kPrograms = 5;
  constexpr int kBins = 3;
  k_.grid(kPrograms);
  const Array bin_of = random_integers(i32, shape_, 0, kBins, 7);
  const Value bins = trial_.tile(bin_of);
  for (const DType type : {i32, f32}) {
    const Array x = random_integers(type, shape_, type == i32 ? -200 : 0, 200, 8);
    const Value terms = trial_.tile(x) + cast(type, k_.program_id(0));
    const auto total = [&](int r, int c) { return kPrograms * x(r, c) + 1 + 2 + 3 + 4; };
    const auto expect = [&](const char* name, Combiner combiner, const Array::Formula& formula) {
      trial_.output(labelled(name, type), {type, shape_, formula}).atomic(combiner, {0, 0}, terms);
    };
    expect("add", Combiner::add, [&](int r, int c) { return kUntouched + total(r, c); });
    expect("min", Combiner::min, [&](int r, int c) { return std::min(kUntouched, x(r, c)); });
    expect("max", Combiner::max, [&](int r, int c) { return std::max(kUntouched, x(r, c) + 4); });

    // A value that several threads hold must still be added once.
    Array histogram(type, Coordinates{kBins});
    Array row_sums(type, Coordinates{rows_, 1});
    Array sum_of_all(type, Coordinates{1});
    for (int i = 0; i < shape_.size(); ++i) {
      const int r = i / columns_, c = i % columns_;
      if (bin_of(r, c) < kBins) histogram.values[bin_of(r, c)] += total(r, c);
      row_sums.values[r] += total(r, c);
      sum_of_all.values[0] += total(r, c);
    }
    trial_.output(labelled("histogram", type), histogram).atomic(Combiner::add, {bins}, terms);
    trial_.output(labelled("row sums", type), row_sums)
        .atomic(Combiner::add, {0, 0}, sum(terms, 1));
    trial_.output(labelled("sum", type), sum_of_all).atomic(Combiner::add, {0}, sum(terms));
  }
  trial_.run(context());
}

TEST_P(PlainKernels, TicketsReachEveryThread) {
  constexpr int kPrograms = 6;
  k_.grid(kPrograms);
  const Global counter = trial_.output("counter", {i32, Coordinates{1}, kUntouched + kPrograms});
  const Value ticket = counter.fetch_add({0}, 1) - static_cast<int>(kUntouched);
  const Array tickets(i32, {kPrograms * rows_, columns_}, [&](int r, int) { return r / rows_; });
  trial_.output("tickets", tickets).store({ticket * rows_, 0}, broadcast(ticket, shape_));
  trial_.run(context());
}

TEST_P(PlainKernels, AThreadSeesItsOwnStores) {
  const Array x = exact_values(f32, shape_, 9);
  const Global scratch =
      trial_.output("scratch", {f32, shape_, [&](int r, int c) { return -x(r, c); }});
  const Value tile = trial_.tile(x);
  scratch.store({0, 0}, tile);
  const Value mirrored = scratch.load(
      {rows_ - 1 - k_.row_indices(rows_), columns_ - 1 - k_.column_indices(columns_)}, shape_);
  scratch.store({0, 0}, -tile);
  trial_.expect("mirrored", mirrored,
                [&](int r, int c) { return x(rows_ - 1 - r, columns_ - 1 - c); });
  trial_.run(context());
}

TEST_P(PlainKernels, LoopsBranchesAndVariables) {
  const Array x = random_integers(i32, shape_, -9, 9, 10);
  const Value tile = trial_.tile(x);
  const Variable previous = k_.variable(k_.full({i32, shape_}, 0));
  const Variable current = k_.variable(tile);
  const Variable flipped = k_.variable(transpose(tile));
  const Variable turns = k_.variable(0);
  const Value before = current.get();
  k_.loop(-2, trial_.scalar(i32, 12), trial_.scalar(i32, 3), [&](Value i) {
    const Value older = previous.get();
    previous.set(current);
    current.set(current + older);
    k_.when(
        i % 2 == 0, [&] { k_.loop(0, i, 1, [&](Value j) { turns.set(turns + j); }); },
        [&] { flipped.set(flipped + transpose(tile) * i); });
  });
  k_.loop(5, trial_.scalar(i32, 5), 1, [&](Value) { turns.set(-1); });
  k_.check(turns >= 0, "an empty loop ran");

  // i takes -2, 1, 4, 7 and 10.
  trial_.expect("fibonacci", current.get(), [&](int r, int c) { return 8 * x(r, c); });
  trial_.expect("an earlier read", before, x);
  trial_.expect("odd turns", flipped.get(), [&](int r, int c) { return 9 * x(c, r); });
  trial_.expect("inner loops", turns.get(), [](int, int) { return 6 + 45; });
  trial_.run(context());
}

using PlainLoads = DeviceTest;

// Only the assembler can tell that these loads never happen, and it then folded them wrongly.
TEST_F(PlainLoads, OfFp8BeyondTheTensorWidenToZeros) {
  for (const DType type : {e4m3, e5m2}) {
    Trial trial(1);
    const Global narrow = trial.input(exact_values(type, {24, 5}, 1));
    trial.expect(labelled("a load", type), cast(f32, narrow.load({0, 16}, {24, 8})),
                 [](int, int) { return 0; });
    trial.run(context());
  }
}

using PlainGrid = DeviceTest;

TEST_F(PlainGrid, KnowsItsPlaceAndArguments) {
  Trial trial(4);
  Builder& k = trial.k;
  const Global places = trial.output(
      "places", {i32, {6, 4}, [](int r, int c) { return r / 3 * 100 + r % 3 * 10 + c; }});
  k.grid(places.extent(1), trial.scalar(i32, 3), 2);
  places.store({k.program_id(2) * k.program_count(1) + k.program_id(1), k.program_id(0)},
               k.program_id(2) * 100 + k.program_id(1) * 10 + k.program_id(0));

  const auto expect = [&](DType type, const ArgumentValue& value, Number number) {
    trial.expect(labelled("argument", type), trial.scalar(type, value),
                 [=](int, int) { return number; });
  };
  expect(boolean, 1, 1);
  expect(i64, -0x12'3456'789a, -0x12'3456'789a);
  expect(u32, 0xfedc'ba98, 0xfedc'ba98);
  expect(i32, -7, -7);
  expect(f32, 0.1F, 0.1F);
  trial.run(context());
}

}  // namespace
}  // namespace octile::ir
