#pragma once

#include "octile/runtime/models/gpt.h"
#include "octile/runtime/models/inference_model.h"

namespace octile {

// The InferenceModel that a GptConfig describes.
class InferenceGpt : public InferenceModel {
 public:
  InferenceGpt(const Context& context, const GptConfig& config,
               const InferenceOptions& options = {})
      : InferenceModel(context, config.spec(), options), config_(config) {}
  InferenceGpt(const Context& context, const Gpt& trained)
      : InferenceModel(context, trained), config_(trained.config()) {}

  [[nodiscard]] const GptConfig& config() const { return config_; }

 private:
  GptConfig config_;
};

}  // namespace octile
