#pragma once

#include "octile/ops/attention/mask.h"

// Internal: Octile's own score function.
namespace octile::ops::attention {

// The soft cap, if it is not 0, and then the caller's function. Empty if there is neither.
// `element` is the type of the queries, which says how exact the result has to be.
ScoreMod score_mod_of(ir::Builder& k, float soft_cap, const ScoreFunction& callers, DType element);

}  // namespace octile::ops::attention
