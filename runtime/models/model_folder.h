#pragma once

#include <string>

#include "octile/runtime/models/adapter_folder.h"
#include "octile/runtime/models/stored_model.h"

// The folders that hold a model: docs/file-formats.md has their formats.
namespace octile::models {

inline constexpr std::string_view kScalingFile = "scaling.safetensors";

// Takes a run, one of its checkpoints, a converted model, a Hugging Face folder, or an adapter,
// which is merged into its base.
StoredModel open_model(const std::string& folder, const FindModel& find = {});
// The base of a LoRA run's checkpoint, which may have moved to the folder `hint`. Rejects one whose
// weights have changed since.
StoredModel open_base(const std::string& run, const std::string& checkpoint, const FindModel& find,
                      const std::string& hint);

// As a converted model, into a folder that exists.
void save_model(StoredModel model, const std::string& folder);

// Whose names and layouts a checkpoint's weights have. With those of `transformers`, it is also a
// Hugging Face folder. With those of PEFT, it holds only an adapter.
enum class WeightsFormat : std::uint8_t { octile, transformers, peft };
std::string_view weights_file(WeightsFormat format);
// A checkpoint's record has an AdapterBase under these keys, if its format is PEFT's.
inline constexpr const char *kBaseNameKey = "base", *kBaseDigestKey = "base_digest";

// Of the files that tell `transformers` what the model is. A checkpoint records it under that key.
std::string hub_files_digest(const std::string& folder);
inline constexpr const char* kHubDigestKey = "hub_files_digest";

// Neither of these is for an adapter.
Weights read_checkpoint_weights(const std::string& folder, const ModelSettings& settings,
                                WeightsFormat format);
void write_checkpoint_weights(const std::string& folder, const ModelSettings& settings,
                              WeightsFormat format, const Weights& weights,
                              const std::vector<std::int32_t>& end_tokens);

}  // namespace octile::models
