#include "octile/runtime/infer/decoder.h"

#include <algorithm>
#include <array>

#include "octile/compiler/support/error.h"
#include "octile/ops/greedy.h"
#include "octile/runtime/infer/sampler.h"

namespace octile::infer {
namespace {

void require_in_vocabulary(std::int32_t id, int vocabulary) {
  require(id >= 0 && id < vocabulary, "token id {} is out of range for a vocabulary of {}", id,
          vocabulary);
}

}  // namespace

// Gives nothing back, since a graph goes on using the temporaries that it was captured with.
class Decoder::Keeper final : public Allocator {
 public:
  explicit Keeper(Allocator& source) : source_(&source) {}
  std::shared_ptr<void> allocate(std::size_t bytes) override {
    return blocks_.emplace_back(source_->allocate(bytes));
  }

 private:
  Allocator* source_;
  std::vector<std::shared_ptr<void>> blocks_;
};

Decoder::Decoder(const Context& context, const InferenceModel& model, std::int64_t capacity,
                 int symbols)
    : context_(context),
      model_(&model),
      cache_(context, model, capacity),
      cursor_(context.empty(i32, {2})),
      chosen_(context.empty(i32, {capacity})),
      scores_(symbols > 0 ? std::min(symbols, model.spec().vocabulary) : model.spec().vocabulary),
      temporaries_(std::make_unique<Keeper>(context.allocator())) {}

Decoder::~Decoder() = default;

std::span<const float> Decoder::start(std::span<const std::int32_t> tokens) {
  for (const std::int32_t id : tokens) require_in_vocabulary(id, model_->spec().vocabulary);
  const Tensor ids = context_.empty(i32, {1, std::ssize(tokens)});
  context_.upload(ids, std::as_bytes(tokens));
  const Tensor logits = cache_.prefill(context_, ids);
  length_ = static_cast<std::int32_t>(tokens.size());
  return fetch(logits);
}

std::span<const float> Decoder::append(std::int32_t token) {
  place(token);
  ++length_;
  return fetch(step_by_graph());
}

std::vector<std::int32_t> Decoder::append_greedily(std::int32_t token, std::int64_t most) {
  // Few enough for the output to flow, and to waste little past a token that ends it.
  const std::int64_t burst = context_.target().is_cpu() ? 1 : 8;
  place(token);
  const std::int64_t count = std::clamp<std::int64_t>(most, 1, std::min(burst, room()));
  for (int i = 0; i < count; ++i) step_by_graph();
  std::vector<std::int32_t> tokens = context_.read_integers(chosen_.slice(0, length_, count));
  tokens.erase(std::ranges::find(tokens, -1), tokens.end());
  if (tokens.empty()) throw NonFiniteScores();
  length_ += static_cast<std::int32_t>(tokens.size());
  return tokens;
}

void Decoder::place(std::int32_t token) {
  require_in_vocabulary(token, model_->spec().vocabulary);
  require(!is_full(), "the cache is full, at {} tokens", length_);
  const std::array cursor = {token, length_};
  context_.upload(cursor_, std::as_bytes(std::span(cursor)));
}

Tensor Decoder::step(const Context& context) const {
  Tensor logits = cache_.decode(context, cursor_.strided({1, 1}, {1, 1}), cursor_.slice(0, 1, 1));
  context.run(ops::GreedyChoice{},
              {{"logits", scored(logits)}, {"cursor", cursor_}, {"chosen", chosen_}});
  return logits;
}

Tensor Decoder::step_by_graph() {
  if (graph_) {
    graph_->replay();
    return logits_;
  }
  // Kernels are chosen, and may be tuned, on a run that is not being captured.
  Tensor logits = step(context_);
  graph_ = context_.stream().capture(
      [&] { logits_ = step({context_.device(), context_.stream(), *temporaries_}); });
  return logits;
}

Tensor Decoder::scored(const Tensor& logits) const {
  return logits.slice(1, 0, std::ssize(scores_));
}

std::span<const float> Decoder::fetch(const Tensor& logits) {
  context_.download(std::as_writable_bytes(std::span(scores_)), scored(logits));
  return scores_;
}

}  // namespace octile::infer
