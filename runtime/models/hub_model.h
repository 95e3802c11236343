#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "octile/runtime/models/family.h"

// What a Hugging Face folder's config.json says, whatever its family.
namespace octile::models {

inline constexpr std::string_view kConfigFile = "config.json";
inline constexpr std::string_view kGenerationFile = "generation_config.json";

struct HubModel {
  const ModelFamily* family;
  ModelSpec spec;
  Rotary rotary;
  float balance_weight = 0;  // of the load-balancing loss that `transformers` trains with
  bool has_dropout = false;
  std::vector<std::string> unknown_keys;

  // What a user should hear about the file at `path`.
  [[nodiscard]] std::vector<std::string> notices(const std::string& path) const;
};

// Names from a file, for a message: "a, b, c and 5 more".
std::string some_of(const std::vector<std::string>& names);

// Rejects by name another architecture, and any option that Octile lacks and that would change the
// model's results.
HubModel describe_hub_model(const io::JsonView& config);

// The config.json of a text model. Of a model that also takes images, it is that of its text part.
io::Json read_hub_config(const std::string& path);

// The `eos_token_id` of the folder's generation_config.json, or else of its config.json.
std::vector<std::int32_t> read_end_tokens(const std::string& folder);

// The keys of that first file with which `transformers` would not generate greedily, as Octile
// does.
std::vector<std::string> unused_generation_keys(const std::string& folder);

// As it is saved beside weights in f32.
std::string hub_config_text(io::Json config, const std::vector<std::int32_t>& end_tokens);

}  // namespace octile::models
