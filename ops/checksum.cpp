#include "octile/ops/checksum.h"

#include "octile/compiler/ir/functions.h"
#include "octile/ops/hash_mix.h"
#include "octile/ops/planning.h"

namespace octile::ops {

using namespace ir;

namespace {

constexpr Shape kTile = {16, kChecksumWidth};

// Bits for each element of the tile that starts at `row`.
Value scrambled_positions(Builder& k, Value row, const Operand& salt) {
  const Value position =
      (row + k.row_indices(kTile.rows)) * kChecksumWidth + k.column_indices(kChecksumWidth);
  return hash_mix(bitcast(u32, position + salt));
}

Kernel fill_noise(const FillNoise& p) {
  Builder k("fill_noise");
  const Global x = k.output("x", p.element, {dynamic, kChecksumWidth});
  const Value seed = k.scalar("seed", i32);
  k.grid(ceil_div(x.extent(0), kTile.rows));

  const Value row = k.program_id(0) * kTile.rows;
  const Value bits = scrambled_positions(k, row, seed * 0x3C6EF35F);
  // The sum of four uniform bytes has a mean of 510 and a deviation of 147.8.
  const Value bytes = (bits & 255) + ((bits >> 8) & 255) + ((bits >> 16) & 255) + (bits >> 24);
  const Value normal = (cast(f32, bytes) - 510.0F) * (1 / 147.8F);
  x.store({row, 0}, cast(p.element, p.positive ? abs(normal) + 0.125F : normal));
  return k.finish();
}

Kernel checksum(const Checksum& p) {
  constexpr float kLargest = 0x1p60F;
  Builder k("checksum");
  const Global x = k.input("x", p.element, {dynamic, kChecksumWidth});
  const Global sums = k.output("sums", f32, {dynamic, kChecksumWidth});
  k.grid(sums.extent(0));

  const Variable total = k.variable(k.full({f32, kTile}, 0));
  k.loop(k.program_id(0) * kTile.rows, x.extent(0), k.program_count(0) * kTile.rows,
         [&](Value row) {
           const Value loaded = cast(f32, x.load({row, 0}, kTile));
           const Value values =
               select(loaded > kLargest, kLargest, select(loaded < -kLargest, -kLargest, loaded));
           total.set(total + select((scrambled_positions(k, row, 0) & 1) == 0, values, -values));
         });
  sums.store({k.program_id(0), 0}, sum(total, 0));
  return k.finish();
}

}  // namespace

std::vector<Candidate> candidates(const FillNoise& problem, const Target&) {
  return {{"plain", [problem] { return plan_of(fill_noise(problem)); }}};
}

std::vector<Candidate> candidates(const Checksum& problem, const Target&) {
  return {{"plain", [problem] { return plan_of(checksum(problem)); }}};
}

}  // namespace octile::ops
