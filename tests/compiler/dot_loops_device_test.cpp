// Plain loops of products become pipelines, which must give what the loops give. A Trial runs the
// loop on the fast interpreter, and the pipeline on the GPU or on the checking interpreter.
#include "octile/compiler/schedule/dot_loops.h"

#include <gmock/gmock.h>

#include <random>

#include "octile/compiler/ir/parser.h"
#include "octile/compiler/ir/printer.h"
#include "octile/compiler/ir/type_rules.h"
#include "octile/compiler/nvptx/compile.h"
#include "tests/compiler/plain_kernels.h"
#include "tests/support/random_kernel.h"

namespace octile::ir {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using testing::Not;

// Every sum is of small integers, and so is exact in any order, and in TF32 and FP8.
class RandomLoop {
 public:
  RandomLoop(int seed, const Target& target)
      : random_(seed),
        warps_(pick({1, 2, 4, 4, 4, 8, 8})),
        trial_(warps_, pick({1, 2, 2, 3, 3, 4})),
        k_(trial_.k),
        type_(pick({f16, bf16, bf16, f32, i8, target.has_fp8() ? e4m3 : f16})),
        sums_{pick({16, 16, 16, 32}) * (one_in(4) ? 1 : warps_), pick({16, 32, 32, 64, 96})},
        depth_(pick({32, 64, 128}) / size_of(type_)),
        is_fast_(!one_in(4)),
        takes_tensors_(one_in(2)) {
    k_.grid(kPrograms);
    // Some programs take no step, and some fewer than there are stages.
    steps_ = k_.program_id(0) * 2 + pick({0, 1, 2});
    const Array before(sum_type(type_), {2 * kPrograms * sums_.rows, sums_.columns});
    const Global output = trial_.output_as_interpreted("the sums", before, Rows::aligned);
    k_.loop(0, pick({1, 2}), 1, [&](Value round) {
      output.store({(round * kPrograms + k_.program_id(0)) * sums_.rows, 0}, sums());
    });
  }

  Trial& trial() { return trial_; }

 private:
  static constexpr int kPrograms = 3, kMostSteps = 6;
  using Source = std::function<Value(Value step)>;

  bool one_in(int count) { return random_() % count == 0; }
  template <class T>
  T pick(std::initializer_list<T> choices) {
    return choices.begin()[random_() % choices.size()];
  }

  // The steps walk along `axis`, and the tensor ends within the last.
  Source from_tensor(Shape tile, int axis) {
    Shape whole = tile;
    whole[axis] = tile[axis] * kMostSteps - 3;
    const Global tensor = trial_.input(random_integers(type_, whole, -2, 2, random_()));
    const bool gathers = axis == 1 && one_in(6);
    return [=, this](Value step) {
      if (gathers) return tensor.load({k_.row_indices(tile.rows) ^ 5, step * tile.columns}, tile);
      return tensor.load(axis == 0 ? Index{step * tile.rows, 0} : Index{0, step * tile.columns},
                         tile);
    };
  }

  // As Triton's kernels do it: offsets that wrap round, a pointer that moves, and a mask.
  Source from_pointer(Shape tile, int axis) {
    const int length = tile[axis] * kMostSteps, width = tile[1 - axis];
    const bool steps_along_rows = one_in(2);
    Array contents = random_integers(type_, {1, 2 * width * length + kPrograms}, -2, 2, random_());
    contents.extents = {contents.extents[1]};
    const Global pointer =
        trial_.input(contents, one_in(10) ? Rows::pointer : Rows::aligned_pointer);

    const std::array places = {k_.row_indices(tile.rows), k_.column_indices(tile.columns)};
    Value across = places[1 - axis];
    if (one_in(2)) {
      const Value first = (k_.program_id(0) - 1) * width;
      across = (first + across) % (trial_.scalar(i32, std::int64_t{width}) & -16) + width;
    } else if (steps_along_rows && one_in(2)) {
      const Shape shape = across.shape();
      across = trial_.tile(random_integers(i32, shape, 0, 2 * width - 1, random_()));
    }
    // As in a grouped GEMM, the strides and the start may come from memory, and not be aligned.
    const bool reads_table = one_in(3);
    const auto given = [&](int number) {
      return reads_table ? trial_.tile(Array(i32, std::vector<std::int64_t>{1, 1}, number))
                         : k_.constant(number);
    };
    const Value pitch = given(steps_along_rows ? length : 2 * width);
    const Value stride = steps_along_rows ? k_.constant(1) : pitch;
    const Value offsets =
        cast(i64, places[axis] * stride + (steps_along_rows ? across * pitch : across));
    const Variable moved =
        k_.variable(cast(i64, given(reads_table ? 1 : 0) * (k_.program_id(0) / 2)));
    return [=](Value step) {
      const Value is_inside = places[axis] < length - 16 - step * tile[axis];
      const Value loaded = pointer.masked(is_inside).load({offsets + moved}, tile);
      moved.set(moved + cast(i64, tile[axis] * stride));
      return loaded;
    };
  }

  Value small(Value x) const { return cast(type_, cast(i32, x) % 3); }

  Source operand(Shape tile, int axis) {
    if (one_in(2)) {
      return [source = operand(tile.transposed(), 1 - axis)](Value step) {
        return transpose(source(step));
      };
    }
    Source source = takes_tensors_ ? from_tensor(tile, axis) : from_pointer(tile, axis);
    if (one_in(6)) return [=, this](Value step) { return small(cast(i32, source(step)) + step); };
    if (!one_in(6)) return source;
    const Value loaded = source(k_.constant(0));
    return [resident = one_in(2) ? loaded : small(loaded)](Value) { return resident; };
  }

  Value product(Value a, Value b) const { return is_fast_ ? fast_dot(a, b) : dot(a, b); }

  Value sums() {
    const Variable total = k_.variable(k_.full({sum_type(type_), sums_}, 1));
    const Variable other = k_.variable(total);
    const Source a = operand({sums_.rows, depth_}, 1), b = operand({depth_, sums_.columns}, 0);
    const int form = pick({0, 0, 1, 2, 3});
    const Source c = operand({form == 3 ? sums_.columns : depth_, sums_.columns}, 0);
    const int stride = pick({1, 32});
    k_.loop(stride, (steps_ + 1) * stride, stride, [&](Value index) {
      const Value step = index / stride - 1, left = a(step), first = product(left, b(step));
      if (form == 0) total.set(total + first);
      if (form == 1) total.set(first + -total);
      if (form == 2) total.set(total + first), other.set(other + product(left, c(step)));
      if (form == 3) total.set(-total + product(small(first - max(first, 1)), c(step)));
    });
    return total + other;
  }

  std::mt19937_64 random_;
  int warps_;
  Trial trial_;
  Builder& k_;
  DType type_;
  Shape sums_;
  int depth_;
  bool is_fast_, takes_tensors_;
  Value steps_;
};

class RandomKernelsOfDotLoops : public DeviceTest, public testing::WithParamInterface<int> {};

TEST_P(RandomKernelsOfDotLoops, AgreeWithTheInterpreter) {
  RandomLoop loop(GetParam(), target());
  loop.trial().run(context());
  const Kernel& kernel = loop.trial().kernel();
  if (HasFailure()) ADD_FAILURE() << print(kernel);
  if (!on_gpu())
    EXPECT_NO_THROW(nvptx::compile(kernel, Target::gpu(GetParam() % 4 == 0 ? 89 : 90)));
}

INSTANTIATE_TEST_SUITE_P(, RandomKernelsOfDotLoops, testing::ValuesIn(random_kernel_seeds()),
                         testing::PrintToStringParamName());

class DotLoops : public DeviceTest {
 protected:
  static constexpr int kSide = 128, kDepth = 64, kSteps = 5;
  const Array a_ = random_integers(bf16, {kSide, kSteps * kDepth}, -3, 3, 1);
  const Array b_ = random_integers(bf16, {kSteps * kDepth, kSide}, -3, 3, 2);

  // Sums the products of `a` and `b_`, and checks them. `column` says where a step reads `a`.
  void multiply(Trial& trial, const Global& a,
                const std::function<Value(Value term, Value total)>& column) const {
    Builder& k = trial.k;
    const Global b = trial.input(b_, b_rows_);
    const Variable total = k.variable(k.full({f32, {kSide, kSide}}, 0));
    k.loop(0, kSteps * kDepth, kDepth, [&](Value term) {
      const Value so_far = total.get(), first = column(term, so_far);
      total.set(so_far +
                dot(a.load({0, first}, {kSide, kDepth}), b.load({first, 0}, {kDepth, kSide})));
    });
    expect_product(trial, total);
  }

  void expect_product(Trial& trial, const Variable& total) const {
    trial.expect("the product", total.get(), [&](int r, int c) {
      Number sum = 0;
      for (int i = 0; i < kSteps * kDepth; ++i) sum += a_(r, i) * b_(i, c);
      return sum;
    });
    trial.run(context());
  }

  static Value in_order(Value term, Value /*total*/) { return term; }
  static bool is_pipelined(const Trial& trial, const Target& target = Target::gpu(90)) {
    return schedule::pipeline_dot_loops(trial.kernel(), target).has_value();
  }

  Rows b_rows_ = Rows::aligned;
};

TEST_F(DotLoops, AGemmGetsEachTargetsPipeline) {
  Trial trial(/*warps=*/8, /*stages=*/4);
  multiply(trial, trial.input(a_), in_order);
  const nvptx::Program hopper = nvptx::compile(trial.kernel(), Target::gpu(90));
  EXPECT_THAT(hopper.ptx,
              AllOf(HasSubstr("cp.async.bulk.tensor"), HasSubstr("m64n128k16"),
                    HasSubstr("wgmma.wait_group.sync.aligned 1"), Not(HasSubstr("mma.sync"))));
  EXPECT_THAT(nvptx::compile(trial.kernel(), Target::gpu(80)).ptx,
              HasSubstr("cp.async.wait_group 2"));
  EXPECT_FALSE(is_pipelined(trial, Target::gpu(75)));

  constexpr int kStageBytes = 2 * kSide * kDepth * 2;
  EXPECT_EQ(hopper.shared_bytes / kStageBytes, 4);
  Target small = Target::gpu(90);
  small.shared_bytes = 3 * kStageBytes - 1;
  EXPECT_EQ(schedule::pipeline_dot_loops(trial.kernel(), small).value().buffers[0].stages, 2);
  small.shared_bytes = kStageBytes - 1;
  EXPECT_FALSE(is_pipelined(trial, small));

  const std::string text =
      print(schedule::pipeline_dot_loops(trial.kernel(), Target::gpu(90)).value());
  EXPECT_EQ(print(parse(text, "text").front()), text);
}

TEST_F(DotLoops, AStoreThatALaterStepLoadsIsSeen) {
  Trial trial(4);
  const Global a = trial.output("a", a_), source = trial.input(a_);
  multiply(trial, a, [&](Value term, Value) {
    a.store({0, term}, source.load({0, term}, {kSide, kDepth}));
    return term;
  });
  EXPECT_FALSE(is_pipelined(trial));
}

TEST_F(DotLoops, AddressesMayFollowFromTheSums) {
  Trial trial(4);
  multiply(trial, trial.input(a_),
           [](Value term, Value total) { return term + cast(i32, max(total) > 1e9F) * kDepth; });
  EXPECT_FALSE(is_pipelined(trial));
}

TEST_F(DotLoops, StagesLeaveRoomForTheProgramsThatMustFit) {
  Trial trial(/*warps=*/4, /*stages=*/4);
  multiply(trial, trial.input(a_), in_order);
  Kernel kernel = trial.kernel();
  kernel.occupancy = 3;
  EXPECT_LE(3 * nvptx::compile(kernel, Target::gpu(90)).shared_bytes, Target::gpu(90).shared_bytes);
}

TEST_F(DotLoops, BoundsMayLieFurtherApartThanAnI32Holds) {
  constexpr int kStride = 1 << 29, kFirst = -3 * kStride;
  Trial trial(4);
  Builder& k = trial.k;
  const Global a = trial.input(a_), b = trial.input(b_);
  const Variable total = k.variable(k.full({f32, {kSide, kSide}}, 0));
  k.loop(kFirst, 2 * kStride, kStride, [&](Value index) {
    const Value first = (index / kStride + 3) * kDepth;
    total.set(total +
              dot(a.load({0, first}, {kSide, kDepth}), b.load({first, 0}, {kDepth, kSide})));
  });
  expect_product(trial, total);
  EXPECT_TRUE(is_pipelined(trial));
}

// Each round reads its input twice, so a walk that forgets where it has been takes 2^40 steps.
TEST_F(DotLoops, RowsMayComeFromALongHash) {
  Trial trial(4);
  Builder& k = trial.k;
  const Global b = trial.input(b_);
  Array flat = a_;
  flat.extents = {kSide * kSteps * kDepth};
  const Global pointer = trial.input(flat, Rows::aligned_pointer);
  Value rows = k.row_indices(kSide);
  for (int round = 0; round < 40; ++round) rows = rows ^ (rows >> 4);  // twice gives the same rows
  const Value offsets = rows * (kSteps * kDepth) + k.column_indices(kDepth);
  const Variable total = k.variable(k.full({f32, {kSide, kSide}}, 0));
  k.loop(0, kSteps * kDepth, kDepth, [&](Value term) {
    total.set(total + dot(pointer.load({offsets + term}, {kSide, kDepth}),
                          b.load({term, 0}, {kDepth, kSide})));
  });
  expect_product(trial, total);
  EXPECT_THAT(nvptx::compile(trial.kernel(), Target::gpu(90)).ptx, HasSubstr("cp.async.cg"));
}

TEST_F(DotLoops, OperandsNeedNotBeAligned) {
  Trial trial(4);
  b_rows_ = Rows::unaligned;
  multiply(trial, trial.input(a_, Rows::unaligned), in_order);
  EXPECT_FALSE(is_pipelined(trial));
}

}  // namespace
}  // namespace octile::ir
