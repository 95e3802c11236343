#pragma once

#include <memory>

#include "octile/compiler/schedule/prefetcher.h"

namespace octile::schedule {

// Internal: a stream that one logical thread both fills and reads, a stage for each step of a loop.
// The calls come in the order of these declarations.
class LoopPipeline {
 public:
  // What the tensor cores are doing as a step starts its copies.
  enum class Overlap : std::uint8_t {
    none,
    within_step,   // a product of this step is running
    across_steps,  // its first product is, and those of the step before may be too
  };

  virtual ~LoopPipeline() = default;

  // Before the loop. Copies and shared stores that come earlier are complete by the first step.
  virtual void open(ir::Value steps) = 0;
  virtual std::vector<ir::SharedTile> start_step() = 0;
  // With an overlap, once in each step.
  virtual void refill() = 0;
  // Unless they overlap the next step, the products have ended.
  virtual void end_step() = 0;
  // After the loop, when all products have ended.
  virtual void close() = 0;
};

// With cp.async. The warps meet at the start of each step.
std::unique_ptr<LoopPipeline> make_copy_pipeline(ir::Builder& k, StageBuffers buffers,
                                                 LoopPipeline::Overlap overlap,
                                                 Prefetcher::Fill fill);

// With TMA, which lets the warps drift apart. `advance` runs before the feeds' origins are asked
// for. The barriers' phases outlast the loop, so `prelude` gets what must stand at the kernel's
// start.
std::unique_ptr<LoopPipeline> make_tma_pipeline(ir::Builder& k, const std::string& name,
                                                StageBuffers buffers, LoopPipeline::Overlap overlap,
                                                std::function<void(ir::Value step)> advance,
                                                ir::Region& prelude);

}  // namespace octile::schedule
