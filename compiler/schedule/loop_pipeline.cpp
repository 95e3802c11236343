#include "octile/compiler/schedule/loop_pipeline.h"

#include <algorithm>

#include "octile/compiler/ir/functions.h"
#include "octile/compiler/schedule/ring.h"

namespace octile::schedule {

using namespace ir;

namespace {

class CopyPipeline final : public LoopPipeline {
 public:
  CopyPipeline(Builder& k, Prefetcher prefetcher, Overlap overlap)
      : k_(k), prefetcher_(std::move(prefetcher)), overlap_(overlap) {}

  void open(Value steps) override { prefetcher_.open(steps, /*alone=*/true); }

  std::vector<SharedTile> start_step() override {
    return overlap_ == Overlap::none ? prefetcher_.acquire() : prefetcher_.await();
  }

  void refill() override {
    if (overlap_ == Overlap::across_steps) {
      k_.mma_wait(1);
      k_.sync();
    }
    prefetcher_.refill();
  }

  void end_step() override {}
  void close() override {}

 private:
  Builder& k_;
  Prefetcher prefetcher_;
  Overlap overlap_;
};

class TmaPipeline final : public LoopPipeline {
 public:
  TmaPipeline(Builder& k, const Ring& ring, int stages, Overlap overlap,
              std::function<void(Value)> advance)
      : k_(k),
        producer_(ring),
        consumer_(ring),
        ahead_(stages - 1),
        overlap_(overlap),
        advance_(std::move(advance)) {
    producer_.enter();
    consumer_.enter();
  }

  void open(Value steps) override {
    steps_ = steps;
    step_ = k_.variable(0);
    k_.loop(0, minimum(steps, ahead_), 1, [&](Value step) { fill(step); });
    k_.async_commit();
    k_.async_wait(0);
    k_.sync();
  }

  std::vector<SharedTile> start_step() override {
    if (overlap_ == Overlap::none) refill();
    return consumer_.acquire();
  }

  void refill() override {
    if (overlap_ == Overlap::across_steps) {
      k_.mma_wait(1);
      k_.when(*step_ > 0, [&] { consumer_.release(); });
    }
    const Value later = *step_ + ahead_;
    k_.when(later < steps_, [&] { fill(later); });
  }

  void end_step() override {
    if (overlap_ != Overlap::across_steps) consumer_.release();
    step_->set(*step_ + 1);
  }

  void close() override {
    if (overlap_ == Overlap::across_steps) consumer_.release();
  }

 private:
  void fill(Value step) {
    advance_(step);
    producer_.fill(step, steps_);
  }

  Builder& k_;
  Ring producer_, consumer_;  // two places in one ring
  int ahead_;
  Overlap overlap_;
  std::function<void(Value)> advance_;
  Value steps_;
  std::optional<Variable> step_;
};

}  // namespace

std::unique_ptr<LoopPipeline> make_copy_pipeline(Builder& k, StageBuffers buffers,
                                                 LoopPipeline::Overlap overlap,
                                                 Prefetcher::Fill fill) {
  return std::make_unique<CopyPipeline>(k, Prefetcher(k, std::move(buffers), std::move(fill)),
                                        overlap);
}

std::unique_ptr<LoopPipeline> make_tma_pipeline(Builder& k, const std::string& name,
                                                StageBuffers buffers, LoopPipeline::Overlap overlap,
                                                std::function<void(Value)> advance,
                                                Region& prelude) {
  const int stages = buffers.stages();
  const Ring ring(k, name, std::move(buffers), /*readers=*/1, stages);
  std::unique_ptr<LoopPipeline> pipeline;
  Region cursors = k.capture([&] {
    pipeline = std::make_unique<TmaPipeline>(k, ring, stages, overlap, std::move(advance));
  });
  std::ranges::move(cursors, std::back_inserter(prelude));
  return pipeline;
}

}  // namespace octile::schedule
