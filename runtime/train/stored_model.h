#pragma once

#include <memory>
#include <string>
#include <vector>

#include "octile/runtime/infer/vocabulary.h"
#include "octile/runtime/models/inference_gpt.h"
#include "octile/runtime/train/checkpoint.h"

namespace octile::train {

// A model on disk. Its weights are read only as they are needed.
struct StoredModel {
  std::string folder;
  // Its shape, its precision, and the defaults for fine-tuning it.
  RunConfig config;
  DataSummary data;
  models::Weights weights;
  models::InputScales input_scales;  // none unless they are fixed
  // Of a Hugging Face folder:
  bool is_imported = false, has_dropout = false;
  std::vector<std::string> notices;

  [[nodiscard]] infer::Vocabulary vocabulary() const {
    return {config.model.vocabulary, data.is_text, data.tokenizer};
  }
  // As it was stored, but in `precision`, or the nearest that the target has.
  [[nodiscard]] InferenceOptions options(Precision precision, const Target& target) const;
  // Rejects weights whose names and shapes are not those of the config. Takes no memory.
  void require_weights_fit(Device& device) const;
  // Rejects those too, and a model that the device cannot hold.
  [[nodiscard]] std::unique_ptr<InferenceGpt> load(const Context& context,
                                                   const InferenceOptions& options) const;
};

// Where a weight waits on the device for InferenceGpt::set().
Tensor staging_for(const Context& context, const models::Weight& weight);

// Takes a run, one of its checkpoints, a converted model, or a Hugging Face folder.
StoredModel open_model(const std::string& folder);

// As a converted model, into a folder that exists.
void save_model(const StoredModel& model, const std::string& folder);

}  // namespace octile::train
