#include "octile/ops/attention/softmax_gradient.h"

#include <numbers>

#include "octile/compiler/ir/functions.h"
#include "octile/ops/attention/config.h"
#include "octile/ops/attention/score.h"

namespace octile::ops::attention {

using namespace ir;

Weights::Weights(DType element, Value exact, const std::optional<Value>& derivative,
                 const Drop& drop, bool keeps_exact)
    : applied_(cast(element, drop ? drop(exact) : exact)) {
  const Value slopes = derivative ? exact * *derivative : exact;
  slopes_ = keeps_exact ? slopes : (derivative || drop ? cast(element, slopes) : applied_);
  if (drop) surviving_slopes_ = derivative ? cast(element, drop(slopes)) : applied_;
}

Value Weights::d_scores(Value d_weights, Value delta) const {
  const Value all = cast(f32, slopes_);
  return cast(applied_.element(), surviving_slopes_
                                      ? cast(f32, *surviving_slopes_) * d_weights - all * delta
                                      : all * (d_weights - delta));
}

SoftmaxGradient::SoftmaxGradient(Builder& k, const AttentionShape& shape,
                                 const Visibility& visibility)
    : k_(k),
      p_(shape),
      visibility_(visibility),
      score_mod_(score_mod_of(k, shape.soft_cap, shape.score, shape.element)) {}

// A foreign query's may be anything.
Value SoftmaxGradient::statistic(const SharedTile& row, const ScoreTile& at) const {
  if (!at.partial || !p_.is_ragged()) return row.load();
  const Value real = at.sequence.queries.length - at.first_query;
  return select(k_.column_indices(at.shape.columns) < real, row.load(), 0.0F);
}

Weights SoftmaxGradient::weigh(Value products, Value lse, const ScoreTile& at,
                               bool keeps_exact) const {
  const Site site = visibility_.site(at.sequence, at.head, at.first_key, at.first_query, at.shape);
  Score score = score_mod_ ? score_mod_(products * softmax_scale(p_), site) : Score{products};
  score.value = broadcast(score.value, at.shape);
  if (at.partial) {
    const Value seen = visibility_.sees(site, at.first_query);
    score.value = select(seen, score.value, kHidden);
    if (score.derivative && p_.score) score.derivative = select(seen, *score.derivative, 0.0F);
  }
  const float to_exponent = score_mod_ ? std::numbers::log2e_v<float> : exponent_scale(p_);
  const auto drop = [&](Value weights) {
    return at.dropout->from(at.first_query, at.first_key)
        .apply(weights, k_.column_indices(at.shape.columns), k_.row_indices(at.shape.rows));
  };
  const Value exponents = score.value * to_exponent - lse;
  // The limit is as in OnlineSoftmax.
  return {p_.element, exp2(p_.score ? minimum(exponents, 0.0F) : exponents), score.derivative,
          at.dropout ? drop : Weights::Drop(), keeps_exact};
}

}  // namespace octile::ops::attention
