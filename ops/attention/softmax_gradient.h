#pragma once

#include "octile/ops/attention/visibility.h"
#include "octile/ops/dropout.h"

// Internal: the backward pass's arithmetic between its products. Tiles are keys by queries.
namespace octile::ops::attention {

// Where a tile of scores lies.
struct ScoreTile {
  Sequence sequence;
  ir::Value head, first_key, first_query;
  ir::Shape shape;
  bool partial;                               // the mask may hide some
  std::optional<DropoutMask::Sheet> dropout;  // the head's
};

// The softmax's weights, and the gradient of the scores behind them.
class Weights {
 public:
  using Drop = std::function<ir::Value(ir::Value)>;

  // Without `keeps_exact`, everything is rounded at once, which halves its registers.
  Weights(DType element, ir::Value exact, const std::optional<ir::Value>& derivative,
          const Drop& drop, bool keeps_exact);

  // What the values were weighed by.
  [[nodiscard]] ir::Value applied() const { return applied_; }
  [[nodiscard]] ir::Value d_scores(ir::Value d_weights, ir::Value delta) const;

 private:
  ir::Value applied_, slopes_;
  std::optional<ir::Value> surviving_slopes_;  // of dropout
};

class SoftmaxGradient {
 public:
  SoftmaxGradient(ir::Builder& k, const AttentionShape& shape, const Visibility& visibility);

  // Whether the weights are their own slopes, so that there is only one set of them.
  [[nodiscard]] bool is_plain() const { return !score_mod_ && !p_.dropout; }

  // Loads the LSE or the delta of each query.
  [[nodiscard]] ir::Value statistic(const ir::SharedTile& row, const ScoreTile& at) const;
  // Recomputes the weights from the products of keys and queries.
  [[nodiscard]] Weights weigh(ir::Value products, ir::Value lse, const ScoreTile& at,
                              bool keeps_exact) const;

 private:
  ir::Builder& k_;
  const AttentionShape& p_;
  const Visibility& visibility_;
  ScoreMod score_mod_;
};

}  // namespace octile::ops::attention
