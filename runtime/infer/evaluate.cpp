#include "octile/runtime/infer/evaluate.h"

#include <algorithm>
#include <cmath>

#include "octile/runtime/infer/sampler.h"

namespace octile::infer {

double mean_loss(const Context& context, Gpt& model, std::span<const std::int32_t> tokens,
                 const std::function<void(std::int64_t)>& progress) {
  const std::int64_t predicted = std::ssize(tokens) - 1;
  const std::int64_t positions = model.config().positions;
  invariant(predicted > 0, "there is no token to predict");
  double sum = 0;
  for (std::int64_t first = 0; first < predicted; first += positions) {
    const std::int64_t length = std::min(positions, predicted - first);
    const Tensor window = context.empty(i32, {1, length + 1});
    context.upload(window, std::as_bytes(tokens.subspan(first, length + 1)));
    const Tensor loss = context.zeros(f32, {1});
    model.evaluate(context, window.slice(1, 0, length), window.slice(1, 1, length), loss);
    sum += double{context.read_floats(loss).front()} * length;
    if (!std::isfinite(sum)) throw NonFiniteScores();
    progress(first + length + 1);
  }
  return sum / predicted;
}

}  // namespace octile::infer
