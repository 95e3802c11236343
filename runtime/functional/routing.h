#pragma once

#include "octile/runtime/tensor/context.h"

namespace octile {

// Which experts each token goes to: see ops/router.h.
struct Routing {
  Tensor logits, ids, probabilities, shares, balance;
  bool normalized = false;
  Tensor weights;  // of the tokens in `shares` and `balance`, if they differ
};

Routing route(const Context& context, const Tensor& logits, int top_k, bool normalize = false,
              const Tensor& weights = {});
// Returns the gradient of the logits, in `element`.
Tensor route_backward(const Context& context, const Routing& routing, const Tensor& d_probabilities,
                      float d_balance, DType element);

}  // namespace octile
