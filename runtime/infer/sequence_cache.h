#pragma once

#include <vector>

#include "octile/runtime/functional/paged_attention.h"
#include "octile/runtime/models/inference_model.h"

namespace octile::infer {

// Internal: the KV cache of one sequence, and the two passes that extend it.
//
// The decoding kernel reads the cache once for each query head. Paged attention reads it once for a
// whole group, but takes two more launches. So a long cache is viewed as consecutive pages.
class SequenceCache {
 public:
  static constexpr std::int64_t kShortestPaged = 1024;

  SequenceCache(const Context& context, const InferenceModel& model, std::int64_t capacity);

  [[nodiscard]] std::int64_t capacity() const { return rows_.extent(1); }
  // As InferenceModel's next_logits() and decode().
  [[nodiscard]] Tensor prefill(const Context& context, const Tensor& tokens) const;
  [[nodiscard]] Tensor decode(const Context& context, const Tensor& token,
                              const Tensor& position) const;

 private:
  void view_as_pages(const Context& context);
  void clear(const Context& context) const;

  const InferenceModel* model_;
  Tensor rows_;
  // If it is paged: the rows of whole pages, each block's view of them, and a batch of one token.
  Tensor padded_;
  std::vector<KvPages> pages_;
  PagedBatch batch_;
};

}  // namespace octile::infer
