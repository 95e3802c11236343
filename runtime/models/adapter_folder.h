#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "octile/runtime/models/model_settings.h"
#include "octile/runtime/nn/lora_options.h"

// The folder in which PEFT keeps a LoRA adapter.
namespace octile::models {

inline constexpr std::string_view kAdapterConfigFile = "adapter_config.json";
inline constexpr std::string_view kAdapterWeightsFile = "adapter_model.safetensors";
inline constexpr std::string_view kAdapterPrefix = "base_model.model.";  // of its tensors' names

bool holds_adapter(const std::string& folder);

// From a model's name on the hub, as OWNER/NAME or OWNER/NAME@REVISION, to a folder that holds it.
// Anything else stays as it is.
using FindModel = std::function<std::string(const std::string& name)>;
// The Hugging Face folder of the model that the adapter's config names.
std::string base_of_adapter(const std::string& folder, const FindModel& find);

// What a run adapts.
struct AdapterBase {
  std::string name;    // for PEFT: its name on the hub, or its folder
  std::string digest;  // of its weights
};
std::string digest_of_weights(const std::string& hub_folder);

// The adapters that a run trains.
struct LoraSettings {
  int rank = 0;                      // 0 for no LoRA
  std::optional<float> alpha;        // an update counts this over the rank
  std::vector<std::string> targets;  // shell patterns; none for all that can be adapted

  explicit operator bool() const { return rank > 0; }
  [[nodiscard]] float alpha_or_default() const { return alpha.value_or(2.0F * rank); }
  // One adapter for each Linear of `transformers`. Throws InputError if a pattern covers none.
  [[nodiscard]] LoraOptions options(const ModelSettings& model) const;
};

// Both take the factors as LoraOptions names and stacks them.
void write_adapter(const std::string& folder, const ModelSettings& model, const LoraSettings& lora,
                   const Weights& factors, const std::string& base_name);
Weights read_adapter_factors(const std::string& folder, const ModelSettings& model,
                             const LoraSettings& lora);

}  // namespace octile::models
