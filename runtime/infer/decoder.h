#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "octile/runtime/nn/inference_gpt.h"

namespace octile::infer {

// One sequence that grows a token at a time, with its keys and values cached on the device.
// Both functions return the scores of the next token, which last until the next call.
class Decoder {
 public:
  // The context and the model must outlive it, and the model must not change.
  Decoder(const Context& context, const InferenceGpt& model, std::int64_t capacity);
  ~Decoder();

  // Forgets the sequence, and starts it afresh with one pass over `tokens`.
  std::span<const float> start(std::span<const std::int32_t> tokens);
  // After the first call, this is an upload, one graph replay and a download.
  std::span<const float> append(std::int32_t token);

  [[nodiscard]] bool is_full() const { return length_ == cache_.extent(1); }

 private:
  class Keeper;

  [[nodiscard]] Tensor step(const Context& context) const;
  std::span<const float> fetch(const Tensor& logits);

  Context context_;
  const InferenceGpt* model_;
  Tensor cache_;
  Tensor cursor_;  // i32 [2]: the new token and its position
  std::int32_t length_ = 0;
  std::vector<float> scores_;
  std::unique_ptr<Keeper> temporaries_;
  Tensor logits_;  // that the graph writes
  std::unique_ptr<Graph> graph_;
};

}  // namespace octile::infer
