#include "octile/ops/sparse.h"

#include <array>

#include "octile/compiler/ir/functions.h"
#include "octile/ops/tiling.h"

namespace octile::ops {
namespace {

using namespace ir;

// A tile has one element for each group of four, and a row of it makes one word of positions.
Kernel compress_kernel(const CompressSparse& p, const Tiling& tiling) {
  Builder k("compress_sparse", tiling.options());
  const Global x = k.input("x", p.element, {dynamic, dynamic});
  const Global values = k.output("values", p.element, {dynamic, dynamic});
  const Global positions = k.output("positions", i32, {dynamic, dynamic});
  const Shape tile = tiling.tile;
  const Value words = positions.extent(0);
  k.grid(words * ceil_div(x.extent(0), tile.rows));

  const Value word = k.program_id(0) % words;
  const Value row = k.program_id(0) / words * tile.rows;
  const Value group = word * tile.columns + k.column_indices(tile.columns);
  const auto term = [&](const Operand& place) { return x.load({row, 4 * group + place}, tile); };

  // A NaN ranks first, so that it is not lost.
  std::array<Value, 4> sizes;
  for (int i = 0; i < 4; ++i) sizes[i] = bitcast(i32, abs(cast(f32, term(i))));
  const auto is_kept = [&](int i) {
    Value larger = k.constant(0);
    for (int j = 0; j < 4; ++j) {
      if (j != i) larger = larger + cast(i32, j < i ? sizes[j] >= sizes[i] : sizes[j] > sizes[i]);
    }
    return larger < 2;
  };
  const Value first = select(is_kept(0), 0, select(is_kept(1), 1, 2));
  const Value second = select(is_kept(3), 3, select(is_kept(2), 2, 1));

  values.store({row, 2 * group}, term(first));
  values.store({row, 2 * group + 1}, term(second));
  const Value places = (first | second << 2) << 4 * k.column_indices(tile.columns);
  positions.store({word, row}, transpose(sum(places, 1) ^ kPositionFlip));
  return k.finish();
}

}  // namespace

std::int64_t kept_columns(std::int64_t columns) { return 2 * ceil_div(columns, 4); }

std::int64_t position_words(std::int64_t columns) {
  return ceil_div(columns, kTermsPerPositionWord);
}

std::vector<Candidate> candidates(const CompressSparse& problem, const Target& target) {
  require_floats(CompressSparse::kName, problem.element);
  const Tiling tiling{{target.is_cpu() ? 512 : 64, kTermsPerPositionWord / 4}};
  return kernel_candidates(compress_kernel, problem, {tiling});
}

}  // namespace octile::ops
