#include "octile/ops/attention/score.h"

#include "octile/compiler/ir/functions.h"
#include "octile/ops/soft_cap.h"

namespace octile::ops::attention {
namespace {

using namespace ir;

ScoreMod soft_capped(float cap, bool exact) {
  return [=](Value score, const Site&) {
    const Value t = soft_cap_tanh(score, 1 / cap, exact);
    return Score{t * cap, 1.0F - t * t};
  };
}

ScoreMod chain(const ScoreMod& first, const ScoreMod& second) {
  if (!first || !second) return first ? first : second;
  return [=](Value score, const Site& site) {
    const Score inner = first(score, site);
    Score outer = second(inner.value, site);
    if (!inner.derivative) return outer;
    return Score{outer.value,
                 outer.derivative ? *outer.derivative * *inner.derivative : *inner.derivative};
  };
}

}  // namespace

ScoreMod score_mod_of(Builder& k, float soft_cap, const ScoreFunction& callers, DType element) {
  return chain(soft_cap != 0 ? soft_capped(soft_cap, element == f32) : ScoreMod(),
               callers.define(k));
}

}  // namespace octile::ops::attention
