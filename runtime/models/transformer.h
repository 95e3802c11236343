#pragma once

#include <span>
#include <vector>

#include "octile/runtime/models/model_spec.h"
#include "octile/runtime/nn/language_head.h"
#include "octile/runtime/nn/transformer_layer.h"

namespace octile {

struct KvPages;
struct PagedBatch;

struct Batch {
  Tensor tokens;  // i32 [batch, length]
  Sequences sequences;
  Tensor positions;      // of the same shape, where they are not those in the row
  Tensor token_weights;  // as in LossNormalization
};

// The layers of a ModelSpec. The scope's weight policy makes them fit to train, or for inference.
class Transformer {
 public:
  Transformer(const Scope& scope, const ModelSpec& spec, const HeadOptions& head = {});

  // Puts RoPE's frequencies on the device. The parameters are left to their owner.
  void allocate(const Context& context, const ModelSpec& spec);

  // Positions count from `first_position`, i32 [1], if that is given.
  [[nodiscard]] Tensor embed(const Context& context, const Batch& batch,
                             const Tensor& first_position = {}) const;
  void add_embedding_gradients(const Context& context, const Batch& batch, const Tensor& d_x) const;

  // `cache` is that block's own.
  [[nodiscard]] Forward<TransformerLayer::Saved> forward(const Context& context, Mode mode,
                                                         int block, const Tensor& x,
                                                         const Batch& batch,
                                                         const KvCache& cache = {}) const;
  // The last block's output, with nothing kept. `cache` has a leading axis of blocks.
  [[nodiscard]] Tensor features(const Context& context, const Batch& batch,
                                const KvCache& cache = {}) const;
  // The same for `tokens`, i32 [rows], of many sequences. `cache` has each block's pages.
  [[nodiscard]] Tensor features(const Context& context, const Tensor& tokens,
                                const PagedBatch& batch, std::span<const KvPages> cache) const;

  [[nodiscard]] const std::vector<TransformerLayer>& blocks() const { return blocks_; }
  [[nodiscard]] const LanguageHead& head() const { return head_; }

 private:
  Transformer(const ModelSpec& spec, const Scope& scope, const HeadOptions& head);

  struct BlockInputs {
    Rope rope, long_rope;
    int short_positions = 0, cache_columns = 0;
  };

  Parameter* token_table_;
  Parameter* position_table_;  // or null
  std::vector<TransformerLayer> blocks_;
  LanguageHead head_;
  std::vector<BlockInputs> inputs_;
  DType activation_;
  float embedding_scale_;
  std::optional<int> padding_token_;
};

}  // namespace octile
