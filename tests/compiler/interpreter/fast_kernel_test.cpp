#include <gmock/gmock.h>
#include <hwy/targets.h>
#include <tbb/global_control.h>
#include <tbb/task_arena.h>

#include <cmath>
#include <numeric>
#include <thread>
#include <vector>

#include "octile/compiler/interpreter/interpreter.h"
#include "octile/compiler/ir/functions.h"
#include "tests/support/device_fixture.h"
#include "tests/support/trial.h"

namespace octile::interpreter {
namespace {

using namespace ir;
using Floats = std::vector<float>;

void run(const Kernel& kernel, const FastKernel& fast, Floats& x, Floats& y) {
  const auto view = [](Floats& values) {
    return TensorView{values.data(), f32, 1, {std::ssize(values)}, {1}};
  };
  const std::vector<Argument> arguments = {{"x", view(x)}, {"y", view(y)}};
  fast.run(Signature(kernel).bind(arguments));
}

// A kernel from x to y, with a program for each `width` elements of x.
Kernel over_rows(int width, const std::function<void(Builder&, Value row, Global y)>& body) {
  Builder k("rows");
  const Global x = k.input("x", f32, {dynamic});
  const Global y = k.inout("y", f32, {dynamic});
  k.grid(x.extent(0) / width);
  body(k, x.load({k.program_id(0) * width}, {1, width}), y);
  return k.finish();
}

void expect_on_any_thread_count(const Kernel& kernel, Floats x, const Floats& expected) {
  const FastKernel fast(kernel);
  for (const int threads : {1, 2, 7}) {
    const tbb::global_control limit(tbb::global_control::max_allowed_parallelism, threads);
    Floats y(expected.size());
    tbb::task_arena(threads).execute([&] { run(kernel, fast, x, y); });
    EXPECT_EQ(y, expected) << threads << " threads";
  }
}

TEST(FastKernel, AddsFloatsInProgramOrder) {
  constexpr int kWidth = 40;
  const Floats x = random_floats(kWidth * 5001, 1);
  Floats sums(kWidth);
  for (int i = 0; i < x.size(); ++i) sums[i % kWidth] += x[i];
  const auto add = [](Builder&, Value row, Global y) { y.atomic(Combiner::add, {0}, row); };
  expect_on_any_thread_count(over_rows(kWidth, add), x, sums);
}

TEST(FastKernel, ReturnsOldValuesInProgramOrder) {
  const Floats x = random_floats(5000, 2);
  Floats expected(x.size() + 1);
  for (int i = 0; i < x.size(); ++i) {
    expected[i + 1] = expected[0];
    expected[0] += x[i];
  }
  const auto note = [](Builder& k, Value term, Global y) {
    y.store({k.program_id(0) + 1}, y.fetch_add({0}, term));
  };
  expect_on_any_thread_count(over_rows(1, note), x, expected);
}

TEST(FastKernel, ShowsAProgramItsOwnAdditions) {
  const auto add_then_double = [](Builder& k, Value term, Global y) {
    const Index own = {k.program_id(0)};
    y.atomic(Combiner::add, own, term);
    y.store(own, y.load(own) * 2);
  };
  expect_on_any_thread_count(over_rows(1, add_then_double), {1, 2, 3}, {2, 4, 6});
}

TEST(FastKernel, LetsEveryProgramRaiseOneFlag) {
  const auto raise = [](Builder&, Value term, Global y) { y.store({1}, term); };
  expect_on_any_thread_count(over_rows(1, raise), Floats(50'000, 0.1F), {0, 0.1F, 0});
}

TEST(FastKernel, ServesSeveralCallersAtOnce) {
  constexpr int kWidth = 100;
  const Kernel kernel = over_rows(kWidth, [](Builder& k, Value row, Global y) {
    y.store({k.program_id(0)}, dot(row, transpose(row)));
  });
  const FastKernel fast(kernel);
  std::vector<std::jthread> callers;
  for (int caller = 1; caller <= 4; ++caller) {
    callers.emplace_back([&, caller] {
      Floats x(kWidth * 3000, caller);
      Floats y(3000);
      run(kernel, fast, x, y);
      EXPECT_THAT(y, testing::Each(kWidth * caller * caller));
    });
  }
}

TEST(FastKernel, ReportsAFailedAssertion) {
  const Kernel kernel = over_rows(4, [](Builder& k, Value row, Global y) {
    k.check(row >= 0, "x must not be negative");
    y.atomic(Combiner::add, {0}, row);
  });
  Floats x(400);
  Floats y(4);
  x[46] = -1;
  EXPECT_THAT([&] { run(kernel, FastKernel(kernel), x, y); },
              testing::ThrowsMessage<KernelFault>(testing::MatchesRegex(
                  R"(fast_kernel_test.cpp:[0-9]+: in kernel rows, program \(11, 0, 0\): assertion )"
                  R"(failed at element \(0, 2\): x must not be negative)")));
}

TEST(FastKernel, PrintsInProgramOrder) {
  const Kernel kernel = over_rows(2, [](Builder& k, Value row, Global) { k.print("row", row); });
  Floats x = {1, 2.5, -3, 4};
  testing::internal::CaptureStdout();
  run(kernel, FastKernel(kernel), x, x);
  EXPECT_EQ(testing::internal::GetCapturedStdout(),
            "program (0, 0, 0): row = 1 2.5\nprogram (1, 0, 0): row = -3 4\n");
}

TEST(FastKernel, RaisesTwoToIntegersExactly) {
  Floats x(254);
  std::iota(x.begin(), x.end(), -126);
  Floats powers;
  for (const float exponent : x) powers.push_back(std::ldexp(1.0F, exponent));
  const auto raise = [](Builder&, Value row, Global y) { y.store({0}, exp2(row)); };
  expect_on_any_thread_count(over_rows(x.size(), raise), x, powers);
}

// The other tests reach only the widest that this processor has.
TEST(FastKernel, WorksWithNarrowerVectors) {
  constexpr std::int64_t kAvx512 = HWY_AVX3 | HWY_AVX3_DL;
  const Array a = random_integers(e4m3, {15, 300}, -2, 2, 3);
  const Array b = random_integers(e4m3, {61, 300}, -2, 2, 4);
  const Array product(f32, {15, 61}, [&](int row, int column) {
    Number total = 0;
    for (int i = 0; i < 300; ++i) total += a(row, i) * b(column, i);
    return total;
  });
  for (const std::int64_t disabled : {kAvx512, kAvx512 | std::int64_t{HWY_AVX2}}) {
    hwy::DisableTargets(disabled);
    Trial trial(4);
    const Value c = dot(trial.tile(a), transpose(trial.tile(b)));
    trial.expect("product", cast(bf16, c), product);
    trial.expect("sum", sum(c), [&](int, int) {
      return std::reduce(product.values.begin(), product.values.end());
    });
    trial.expect("tanh", tanh(c / 64),
                 [&](int row, int column) { return std::tanh(product(row, column) / 64); }, {1e-6});
    trial.run(cpu_context());
  }
  hwy::DisableTargets(0);
}

}  // namespace
}  // namespace octile::interpreter
