#pragma once

#include <string_view>
#include <unordered_set>

#include "octile/runtime/models/model.h"
#include "octile/runtime/ranks/collective.h"

namespace octile::train {

// What the ranks tell each other in one step. Afterwards they hold the same gradients, amaxes and
// flag for non-finite values, and so their optimizers do the same. The gradients of sharded
// matrices are left to ShardedWeights.
class GradientReducer {
 public:
  GradientReducer(const Context& context, Model& model, ranks::Collective& collective)
      : context_(context), model_(model), collective_(collective) {}

  // Starts summing the gradients of the matrices whose names start with `prefix`.
  void send_gradients(std::string_view prefix);
  // Sends all the rest, and makes the stream wait for it.
  void finish(const Tensor& loss);

 private:
  std::vector<ranks::Reduction> take_gradients(std::string_view prefix);

  const Context& context_;
  Model& model_;
  ranks::Collective& collective_;
  std::unordered_set<const Parameter*> taken_;
};

}  // namespace octile::train
