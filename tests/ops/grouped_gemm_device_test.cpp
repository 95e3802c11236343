// Products in groups, with block scales, and with both.
#include "octile/compiler/support/arithmetic.h"
#include "octile/ops/epilogue/built_in.h"
#include "octile/ops/gemm/gemm.h"
#include "tests/ops/fp8_fixture.h"

namespace octile {
namespace {

using ops::GemmProblem;

class GroupedGemm : public OpTest {
 protected:
  // `ends` divide m or k, as the problem says.
  static void check(GemmProblem p, int m, int n, int k,
                    const std::vector<std::int32_t>& ends = {}) {
    if (!target().has_fp8() && is_fp8(p.a)) GTEST_SKIP() << target().name() << " has no FP8";
    p.groups = static_cast<int>(ends.size());
    p.m = p.m > 0 ? p.m : 8192, p.n = 4096, p.k = 4096;
    const int weights = p.groups_rows() ? p.groups : 1;
    const int results = p.grouped_k ? p.groups : 1;
    const int k_blocks = ceil_div(k, 128);
    const int n_blocks = ceil_div(n, 128);
    const std::vector<float> a = representable_floats(p.a, m * k, 1);
    const std::vector<float> b = representable_floats(p.b, weights * n * k, 2);
    const std::vector<float> bias = random_floats(weights * n, 3, 10);
    const std::vector<float> old = representable_floats(p.output, results * m * n, 4);

    using Extents = std::vector<std::int64_t>;
    const auto grouped = [&](bool has_axis, Extents extents) {
      if (has_axis) extents.insert(extents.begin(), p.groups);
      return extents;
    };
    Extents a_scale_extents = {1};
    Extents b_scale_extents = {std::max(p.groups, 1)};
    if (p.block_scaled) {
      a_scale_extents = {k_blocks, m};
      b_scale_extents =
          p.b_row_scales ? Extents{k_blocks, n} : grouped(p.groups_rows(), {n_blocks, k_blocks});
    }
    const auto scales = [](const Extents& extents, int seed) {
      std::int64_t count = 1;
      for (const std::int64_t extent : extents) count *= extent;
      return random_floats(count, seed);
    };
    const std::vector<float> a_scales = scales(a_scale_extents, 5);
    const std::vector<float> b_scales = scales(b_scale_extents, 6);
    const auto scale = [&](int group, int row, int column, int term) -> double {
      if (!is_fp8(p.a)) return 1;
      if (!p.block_scaled) return 1.0 * a_scales[0] * b_scales[group];
      const int own = p.groups_rows() ? group : 0;
      return 1.0 * a_scales[term / 128 * m + row] *
             b_scales[p.b_row_scales ? term / 128 * n + column
                                     : (own * n_blocks + column / 128) * k_blocks + term / 128];
    };

    std::vector<double> c(old.begin(), old.end());
    for (int group = 0; group < std::max(p.groups, 1); ++group) {
      const int begin = group == 0 ? 0 : ends[group - 1];
      const auto range = [&](bool divided, int size) {
        return divided ? std::pair(begin, std::min(ends[group], size)) : std::pair(0, size);
      };
      const auto [first_row, end_row] = range(p.groups_rows(), m);
      const auto [first_term, end_term] = range(p.grouped_k, k);
      for (int i = first_row * n; i < end_row * n; ++i) {
        const int weight = (p.groups_rows() ? group * n : 0) + i % n;
        double sum = p.epilogue.id() ? bias[weight] : 0;
        for (int block = first_term; block < end_term; block += 128) {
          double part = 0;
          for (int t = block; t < std::min(block + 128, end_term); ++t)
            part += 1.0 * a[i / n * k + t] * b[weight * k + t];
          sum += part * scale(group, i / n, i % n, block);
        }
        c[(p.grouped_k ? group * m * n : 0) + i] = sum;
      }
    }

    const double tolerance = std::max(rounding_error(p.output), is_fp8(p.a) ? 2e-3 : 0);
    expect_results(p, {{"c", c, tolerance}}, [&](const Context& on, const ops::Plan& plan) {
      const Tensor result = make_tensor(on, p.output, grouped(p.grouped_k, {m, n}), old);
      on.run(plan,
             {{"a", p.a_transposed ? make_tensor(on, p.a, {k, m}, transposed(a, k))
                                   : make_tensor(on, p.a, {m, k}, a)},
              {"b", p.b_transposed ? make_tensor(on, p.b, {k, n}, transposed(b, k))
                                   : make_tensor(on, p.b, grouped(p.groups_rows(), {n, k}), b)},
              {"a_inverse_scale", make_tensor(on, f32, a_scale_extents, a_scales)},
              {"b_inverse_scale", make_tensor(on, f32, b_scale_extents, b_scales)},
              {"bias", make_tensor(on, f32, grouped(p.groups_rows(), {n}), bias)},
              {"group_ends", ends.empty() ? Tensor() : make_integers(on, {p.groups}, ends)},
              {"c", result}});
      return Results{on.read_floats(result)};
    });
  }

  // The first, a middle and the last group are empty, and something is left over.
  static std::vector<std::int32_t> uneven() { return {0, 256, 256, 384, 640, 640}; }
};

TEST_F(GroupedGemm, RowsInFp8) {
  check({.a = e4m3, .b = e4m3, .epilogue = {ops::built_in::bias()}}, 768, 140, 200, uneven());
}

TEST_F(GroupedGemm, RowsInBf16) { check({}, 600, 77, 100, uneven()); }

TEST_F(GroupedGemm, ShortGroups) {
  for (const int rows : {16, 32, 64}) {
    const std::vector<std::int32_t> ends = {0, rows, rows, 4 * rows, 5 * rows};
    check({.group_alignment = rows}, 6 * rows, 77, 100, ends);
    check({.a = e4m3, .b = e4m3, .group_alignment = rows, .epilogue = {ops::built_in::bias()}},
          6 * rows, 140, 600, ends);
  }
  check({.a = f32, .b = f32, .group_alignment = 16, .output = f32}, 48, 70, 50, {16, 16, 48});
  check({.a = e4m3, .b = e4m3, .group_alignment = 16, .block_scaled = true}, 64, 300, 400,
        {16, 48});
}

TEST_F(GroupedGemm, BlockScalesOnFewTokens) {
  check({.m = 16, .a = e4m3, .b = e4m3, .block_scaled = true}, 13, 300, 1000);
}

TEST_F(GroupedGemm, NoRowsAtAll) { check({}, 128, 40, 40, {0, 0, 0}); }

TEST_F(GroupedGemm, TermsInFp8) {
  check({.a = e5m2, .b = e4m3, .promote = true, .grouped_k = true, .output = f32}, 131, 77, 768,
        uneven());
}

TEST_F(GroupedGemm, TermsInBf16) {
  check({.a_transposed = true, .b_transposed = true, .grouped_k = true, .output = f32}, 77, 131,
        768, uneven());
}

TEST_F(GroupedGemm, BlockScales) {
  check({.a = e4m3, .b = e4m3, .block_scaled = true, .epilogue = {ops::built_in::bias()}}, 201, 300,
        1000);
}

TEST_F(GroupedGemm, BlockScalesOnRows) {
  check({.a = e4m3, .b = e4m3, .block_scaled = true}, 768, 140, 200, uneven());
}

TEST_F(GroupedGemm, RowScales) {
  check({.a = e4m3, .b = e4m3, .block_scaled = true, .b_row_scales = true, .output = f32}, 300, 200,
        700);
}

TEST_F(GroupedGemm, RowScalesOnTerms) {
  check({.a = e4m3,
         .b = e4m3,
         .grouped_k = true,
         .block_scaled = true,
         .b_row_scales = true,
         .output = f32},
        131, 77, 768, uneven());
}

}  // namespace
}  // namespace octile
