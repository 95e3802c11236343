#include "octile/runtime/train/run_plans.h"

#include <gtest/gtest.h>

#include <nlohmann/json.hpp>

#include "octile/runtime/device/ahead_device.h"

namespace octile::train {
namespace {

// What each rank allocates on an H100 for Llama 3 8B at 2048 tokens, in GiB.
double planned_memory(const io::Json& more) {
  io::Json settings = {{"preset", "llama-8b-quarter"},
                       {"layers", 32},
                       {"vocabulary", 128256},
                       {"seq", 2048},
                       {"batch", 1},
                       {"fp8_head", false}};
  settings.update(more);
  const std::unique_ptr<Device> device = make_ahead_device(Target::gpu(90), "", {});
  DryRun dry(*device);
  const RunPlans plans =
      plan_run(dry, prepare({parse_assignments(settings, "settings")}, device->info()));
  return static_cast<double>(plans.resident_bytes + plans.arena_bytes()) / (1 << 30);
}

TEST(RunPlans, LoraHoldsItsBaseOnlyInFp8) {
  // The blocks have 6.98e9 weights, and the embedding and the head 1.05e9 in BF16.
  const double weights = (6.98e9 + 2 * 1.05e9) / (1 << 30);
  const double planned = planned_memory({{"lora", 16}, {"recompute", true}});
  EXPECT_GT(planned, weights);
  EXPECT_LT(planned, 11);
}

}  // namespace
}  // namespace octile::train
