#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "octile/runtime/io/json_view.h"
#include "octile/runtime/models/gpt.h"

// The config.json of Hugging Face's `transformers`, for GPT-2 and for Llama.
namespace octile::models {

inline constexpr std::string_view kConfigFile = "config.json";

struct TransformersConfig {
  GptConfig model;
  bool has_dropout = false;
  std::vector<std::string> unknown_keys;
};

// Rejects by name another architecture, and any option that would change the model's results. A key
// that is absent has the value that `transformers` gives it.
TransformersConfig read_transformers_config(const io::JsonView& file);

// The `eos_token_id` of the folder's generation_config.json, or else of its config.json.
std::vector<std::int32_t> read_end_tokens(const std::string& folder);

// Whether `transformers` has this architecture.
bool has_transformers_form(const GptConfig& config);
std::string transformers_config_text(const GptConfig& config,
                                     const std::vector<std::int32_t>& end_tokens);

}  // namespace octile::models
