#pragma once

#include <string>

#include "octile/runtime/models/stored_model.h"

// The folders that hold a model: docs/file-formats.md has their formats.
namespace octile::models {

inline constexpr std::string_view kScalingFile = "scaling.safetensors";

// Takes a run, one of its checkpoints, a converted model, or a Hugging Face folder.
StoredModel open_model(const std::string& folder);

// As a converted model, into a folder that exists.
void save_model(StoredModel model, const std::string& folder);

// Whose names and layouts a checkpoint's weights have. With those of `transformers`, it is also a
// Hugging Face folder.
enum class WeightsFormat : std::uint8_t { octile, transformers };

// Of the files that tell `transformers` what the model is. A checkpoint records it under that key.
std::string hub_files_digest(const std::string& folder);
inline constexpr const char* kHubDigestKey = "hub_files_digest";

Weights read_checkpoint_weights(const std::string& folder, const ModelSettings& settings,
                                WeightsFormat format);
void write_checkpoint_weights(const std::string& folder, const ModelSettings& settings,
                              WeightsFormat format, const Weights& weights,
                              const std::vector<std::int32_t>& end_tokens);

}  // namespace octile::models
