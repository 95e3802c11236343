#include "octile/runtime/infer/evaluate.h"

#include <algorithm>
#include <cmath>

#include "octile/runtime/infer/sampler.h"
#include "octile/runtime/io/documents.h"

namespace octile::infer {

void for_each_window(const Context& context, std::span<const std::int32_t> tokens, int length,
                     const TokenProgress& progress,
                     const std::function<void(const Tensor&, const Tensor&)>& visit) {
  const std::int64_t predicted = std::ssize(tokens) - 1;
  require(predicted > 0, "the data is too short: predicting a token takes another before it");
  for (std::int64_t first = 0; first < predicted; first += length) {
    const std::int64_t count = std::min<std::int64_t>(length, predicted - first);
    const Tensor window = context.empty(i32, {1, count + 1});
    context.upload(window, std::as_bytes(tokens.subspan(first, count + 1)));
    visit(window.slice(1, 0, count), window.slice(1, 1, count));
    if (progress) progress(first + count + 1);
  }
}

int window_length(const ModelSpec& model, int wanted) {
  require(wanted <= model.positions, "--seq {} is longer than the model's context of {}", wanted,
          model.positions);
  return wanted > 0 ? wanted : model.positions;
}

double mean_loss(const Context& context, const InferenceModel& model,
                 std::span<const std::int32_t> tokens, int length, const TokenProgress& progress) {
  double sum = 0;
  for_each_window(context, tokens, length, progress,
                  [&](const Tensor& inputs, const Tensor& targets) {
                    const Tensor loss = context.zeros(f32, {1});
                    model.evaluate(context, inputs, targets, loss);
                    sum += double{context.read_floats(loss).front()} * targets.size();
                    if (!std::isfinite(sum)) throw NonFiniteScores();
                  });
  return sum / (tokens.size() - 1);
}

double mean_loss(const Context& context, const InferenceModel& model, const io::Corpus& tokens,
                 int length, const TokenProgress& progress) {
  const std::int64_t predicted = tokens.size() - 1;
  double sum = 0;
  for (std::int64_t first = 0; first < predicted; first += length) {
    const std::int64_t count = std::min<std::int64_t>(length, predicted - first);
    std::vector<std::int32_t> window(count + 1);
    tokens.read(first, window, model.spec().vocabulary);
    sum += mean_loss(context, model, window, length, {}) * count;
    if (progress) progress(first + count + 1);
  }
  return sum / predicted;
}

double mean_loss(const Context& context, const InferenceModel& model, const io::Examples& examples,
                 const TokenProgress& progress) {
  const Tensor one = context.empty(f32, {1});
  context.write(one, std::vector{1.0F});
  double sum = 0;
  std::int64_t scored = 0, done = 0;
  for (const io::Example& example : examples.list) {
    const std::int64_t length = std::ssize(example.tokens) - 1;
    done += length + 1;
    if (length <= 0) continue;
    std::vector<std::int32_t> ids(2 * length);  // the inputs, and then the targets
    for (std::int64_t at = 0; at < length; ++at) {
      ids[at] = io::id_of(example.tokens[at]);
      ids[length + at] = std::max(example.tokens[at + 1], -1);
      scored += ids[length + at] >= 0 ? 1 : 0;
    }
    const Tensor rows = context.empty(i32, {2, length}), loss = context.zeros(f32, {1});
    context.write(rows, ids);
    model.evaluate(context, rows.slice(0, 0, 1), rows.slice(0, 1, 1), loss, 1, one);
    sum += context.read_floats(loss).front();
    if (!std::isfinite(sum)) throw NonFiniteScores();
    if (progress) progress(done);
  }
  require(scored > 0, "the examples have no token to predict");
  return sum / scored;
}

}  // namespace octile::infer
