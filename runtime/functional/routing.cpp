#include "octile/runtime/functional/routing.h"

#include "octile/ops/router.h"
#include "octile/runtime/functional/operands.h"

namespace octile {

Routing route(const Context& context, const Tensor& logits, int top_k, bool normalize,
              const Tensor& weights) {
  const std::int64_t tokens = logits.extent(0);
  const ops::RouterShape shape{static_cast<int>(logits.extent(1)), top_k, normalize,
                               static_cast<bool>(weights)};
  validate(shape);
  if (weights) require_rows("the tokens' weights", weights, tokens);
  Routing routing{logits,
                  context.empty(i32, {tokens, top_k}),
                  context.empty(f32, {tokens, top_k}),
                  context.empty(f32, {shape.experts}),
                  context.empty(f32, {1}),
                  normalize,
                  weights};
  context.run(ops::RouterForward{shape}, {{"logits", logits},
                                          {"weights", weights},
                                          {"ids", routing.ids},
                                          {"probabilities", routing.probabilities},
                                          {"shares", routing.shares},
                                          {"balance", routing.balance}});
  return routing;
}

Tensor route_backward(const Context& context, const Routing& routing, const Tensor& d_probabilities,
                      float d_balance, DType element) {
  const ops::RouterShape shape{static_cast<int>(routing.logits.extent(1)),
                               static_cast<int>(routing.ids.extent(1)), routing.normalized,
                               static_cast<bool>(routing.weights)};
  Tensor d_logits = context.empty(element, {routing.logits.extent(0), shape.experts});
  context.run(ops::RouterBackward{shape, element}, {{"logits", routing.logits},
                                                    {"weights", routing.weights},
                                                    {"ids", routing.ids},
                                                    {"shares", routing.shares},
                                                    {"d_probabilities", d_probabilities},
                                                    {"d_balance", d_balance},
                                                    {"d_logits", d_logits}});
  return d_logits;
}

}  // namespace octile
