#include "octile/runtime/infer/decoder.h"

#include <array>

#include "octile/compiler/support/error.h"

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

Decoder::Decoder(const Context& context, const InferenceGpt& model, std::int64_t capacity)
    : context_(context),
      model_(&model),
      cache_(model.make_cache(context, capacity)),
      cursor_(context.empty(i32, {2})),
      scores_(model.config().vocabulary),
      temporaries_(std::make_unique<Keeper>(context.allocator())) {}

Decoder::~Decoder() = default;

std::span<const float> Decoder::start(std::span<const std::int32_t> tokens) {
  for (const std::int32_t id : tokens) require_in_vocabulary(id, model_->config().vocabulary);
  const Tensor ids = context_.empty(i32, {1, std::ssize(tokens)});
  context_.upload(ids, std::as_bytes(tokens));
  const Tensor logits = model_->next_logits(context_, ids, cache_);
  length_ = static_cast<std::int32_t>(tokens.size());
  return fetch(logits);
}

std::span<const float> Decoder::append(std::int32_t token) {
  require_in_vocabulary(token, model_->config().vocabulary);
  require(!is_full(), "the cache is full, at {} tokens", length_);
  const std::array cursor = {token, length_++};
  context_.upload(cursor_, std::as_bytes(std::span(cursor)));
  if (graph_) {
    graph_->replay();
    return fetch(logits_);
  }
  // Kernels are chosen, and may be tuned, on a run that is not being captured.
  const std::span<const float> scores = fetch(step(context_));
  graph_ = context_.stream().capture(
      [&] { logits_ = step({context_.device(), context_.stream(), *temporaries_}); });
  return scores;
}

Tensor Decoder::step(const Context& context) const {
  return model_->decode(context, cursor_.strided({1, 1}, {1, 1}), cursor_.slice(0, 1, 1), cache_);
}

std::span<const float> Decoder::fetch(const Tensor& logits) {
  context_.download(std::as_writable_bytes(std::span(scores_)), logits);
  return scores_;
}

}  // namespace octile::infer
