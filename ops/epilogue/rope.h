#pragma once

#include "octile/ops/epilogue/step.h"

namespace octile::ops::built_in {

// RoPE on the heads in a row's first `rope_columns` columns. A head is one period of `pairs`. Each
// pair is rotated by `positions`, per row, times `frequencies`, per pair, and then multiplied by
// `rope_scale`. The inverse is the transposed rotation, as a gradient needs.
Step rope(Pairing pairs, bool inverse);

// From its name: "rope_128" for heads of 128, "inverse_rope_128_48" if 48 of their pairs rotate.
// Empty for a name of another kind.
std::optional<Step> rope_named(std::string_view name);

}  // namespace octile::ops::built_in
