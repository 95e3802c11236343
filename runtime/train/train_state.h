#pragma once

#include <cstdint>
#include <vector>

#include "octile/runtime/ranks/collective.h"
#include "octile/runtime/train/run_config.h"
#include "octile/runtime/train/sharded_weights.h"

namespace octile::train {

// A model, its optimizer and its input: all that lasts from step to step. It works on any context,
// a dry run's included, and takes temporaries from whichever it is handed.
class TrainState {
 public:
  // The weights are left to initialize(), or to a checkpoint. With a collective, a step is the mean
  // over all ranks' tokens.
  TrainState(const Context& context, const RunConfig& config,
             ranks::Collective* collective = nullptr);
  void initialize(const Context& context, std::uint64_t seed);
  // Prunes the sparse Linears, and has the optimizer keep them so. A checkpoint has its own masks.
  void prune(const Context& context);

  // Uploads the next step's io::read_batch() and learning rate. Returns how many tokens the step
  // has on all of the world's ranks, without padding.
  std::int64_t feed(const Context& context, const std::vector<std::int32_t>& windows, float rate,
                    const ranks::World& world = {});
  // Forward, backward and update, leaving the mean loss in loss(). Once the model is steady, this
  // never waits for the device and can be captured.
  void step(const Context& context);
  // The mean loss on at most a batch of windows.
  [[nodiscard]] float evaluate(const Context& context, const std::vector<std::int32_t>& windows);

  [[nodiscard]] const Tensor& loss() const { return loss_; }
  [[nodiscard]] Model& model() { return model_; }
  [[nodiscard]] AdamW& optimizer() { return optimizer_; }
  // The model's, or this rank's shards of them.
  [[nodiscard]] Parameters& optimized_parameters() {
    return shards_ ? shards_->parameters() : model_.parameters();
  }

 private:
  void upload(const Context& context, const std::vector<std::int32_t>& windows);
  void upload_documents(const Context& context, std::span<const std::int32_t> windows);
  // These take a whole step's windows. The second returns what feed() does.
  void upload_target_count(const Context& context, std::span<const std::int32_t> windows,
                           const ranks::World& world);
  std::int64_t upload_token_weights(const Context& context, std::span<const std::int32_t> windows,
                                    const ranks::World& world);
  [[nodiscard]] LossNormalization normalization(int batch) const;
  // For each token of that batch, whether it is padding.
  [[nodiscard]] std::vector<bool> padding(int batch) const;
  // Shifted by 0 they are inputs, and by 1 targets.
  [[nodiscard]] Tensor rows(std::int64_t first, std::int64_t count, int shift) const;
  // Of `count` windows in that batch, if the run has documents.
  [[nodiscard]] Documents documents(int batch, std::int64_t count) const;

  int batch_, accumulate_, length_;
  bool is_padded_;
  ranks::Collective* collective_;
  Model model_;
  std::unique_ptr<ShardedWeights> shards_;  // or null
  AdamW optimizer_;
  std::vector<NamedTensor> masks_;
  // One axis, so that no row is padded and one upload fills it. The targets are the same memory,
  // unless some are masked.
  Tensor windows_, targets_;
  std::vector<std::int32_t> document_ends_;
  Tensor cu_seqlens_, positions_;    // each batch's, one after another
  LossNormalization normalization_;  // with each batch's weights, one after another
  std::vector<std::int64_t>
      lengths_;  // of the step's windows without their padding, if they have any
  Tensor loss_;
};

}  // namespace octile::train
