#pragma once

#include "octile/runtime/models/hub_config.h"
#include "octile/runtime/nn/rope_spec.h"

// RoPE as a config.json describes it.
namespace octile::models {

// Newer files have every setting under `rope_parameters`. Older ones have only the scaling, under
// `rope_scaling`, and the rest beside it.
struct HubRope {
  explicit HubRope(HubConfig& config);

  io::JsonView parameters;  // may be null
  io::JsonView outer_theta, outer_fraction, outer_original_positions;
  int positions;
  bool may_be_partial = false;  // `transformers` has partial RoPE in few families
  std::set<std::string> long_rope_aliases;

  // Rejects one that Octile lacks.
  [[nodiscard]] std::string type() const;
  [[nodiscard]] RopeSpec spec(int head_size) const;
  // The theta, and any scaling of Llama 3's kind.
  [[nodiscard]] Rotary rotary() const;
};

}  // namespace octile::models
