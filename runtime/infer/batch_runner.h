#pragma once

#include <bit>
#include <map>
#include <memory>
#include <span>
#include <vector>

#include "octile/ops/sample.h"
#include "octile/runtime/functional/paged_attention.h"
#include "octile/runtime/infer/batch.h"
#include "octile/runtime/infer/scheduler.h"
#include "octile/runtime/memory/pool.h"

namespace octile::infer {

struct StepInputs;

// The most tokens in a step, unless the options say.
std::int64_t default_step_tokens(const Context& context, const InferenceModel& model);

// Meets every problem that steps of up to that many would: for a DryRun's context.
void dry_run_batches(const Context& context, const InferenceModel& model, int symbols);

// Internal: the device's side of continuous batching. A step is one upload, one pass and one
// download. If it only decodes, the pass is the replay of a graph for about that many sequences.
class BatchRunner {
 public:
  // The context and the model must outlive it, and the model must not change.
  BatchRunner(const Context& context, const InferenceModel& model, const BatchLimits& limits,
              const BatchOptions& options);

  // Of all the blocks together.
  static std::size_t page_bytes(const InferenceModel& model, const BatchOptions& options);

  // Puts the chunks' tokens in the cache, and returns a token for each chunk that is its sequence's
  // last, by `sampling`, which has as many entries. It is -1 for scores that are not finite.
  std::vector<std::int32_t> run(std::span<const Chunk> chunks,
                                std::span<const ops::SampleSettings> sampling);

 private:
  // A pool keeps a block of every size that it has met, and a batch grows by a few rows at a time.
  // Powers of two keep their sum in proportion to the largest.
  class Temporaries final : public Allocator {
   public:
    explicit Temporaries(Pool& pool) : pool_(&pool) {}
    std::shared_ptr<void> allocate(std::size_t bytes) override {
      return pool_->allocate(std::bit_ceil(bytes));
    }

   private:
    Pool* pool_;
  };

  [[nodiscard]] std::int64_t padded(std::int64_t rows) const;
  void update_page_table(const Sequence& sequence);
  StepInputs upload(std::span<const Chunk> chunks, std::span<const ops::SampleSettings> sampling);

  const InferenceModel* model_;
  BatchLimits limits_;
  int symbols_, tile_tokens_;
  Pool pool_;
  Temporaries temporaries_;  // which the graphs share, and which outlive no pass
  Context context_;
  std::vector<KvPages> cache_;
  Tensor page_table_, words_, chosen_;
  std::vector<std::vector<std::int32_t>> table_rows_;      // what the device's page table holds
  std::map<std::int64_t, std::unique_ptr<Graph>> graphs_;  // by rows
};

}  // namespace octile::infer
