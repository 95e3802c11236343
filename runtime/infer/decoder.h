#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "octile/runtime/infer/sequence_cache.h"
#include "octile/runtime/models/inference_model.h"

namespace octile::infer {

// One sequence that grows a token at a time, with its keys and values cached on the device. After
// the first, each appended token is one graph replay.
class Decoder {
 public:
  // The context and the model must outlive it, and the model must not change. Only ids below
  // `symbols` are scored, unless that is 0.
  Decoder(const Context& context, const InferenceModel& model, std::int64_t capacity,
          int symbols = 0);
  ~Decoder();

  // These return the scores of the next token, which last until the next call. The first forgets
  // the sequence, and starts it afresh with one pass over `tokens`.
  std::span<const float> start(std::span<const std::int32_t> tokens);
  std::span<const float> append(std::int32_t token);

  // Appends `token`, and returns from 1 to `most` of the likeliest tokens after it, of which it
  // appends all but the last. The device chooses them, and so need not wait for the host between
  // them. May throw NonFiniteScores.
  std::vector<std::int32_t> append_greedily(std::int32_t token, std::int64_t most);

  [[nodiscard]] std::int64_t capacity() const { return cache_.capacity(); }
  [[nodiscard]] std::int64_t room() const { return capacity() - length_; }
  [[nodiscard]] bool is_full() const { return room() == 0; }

 private:
  class Keeper;

  void place(std::int32_t token);
  // Both return the scores, and move the cursor on.
  [[nodiscard]] Tensor step(const Context& context) const;
  Tensor step_by_graph();
  [[nodiscard]] Tensor scored(const Tensor& logits) const;
  std::span<const float> fetch(const Tensor& logits);

  Context context_;
  const InferenceModel* model_;
  SequenceCache cache_;
  Tensor cursor_, chosen_;  // as ops::GreedyChoice has them
  std::int32_t length_ = 0;
  std::vector<float> scores_;
  std::unique_ptr<Keeper> temporaries_;
  Tensor logits_;  // that the graph writes
  std::unique_ptr<Graph> graph_;
};

}  // namespace octile::infer
