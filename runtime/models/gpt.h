#pragma once

#include "octile/runtime/models/gpt_config.h"
#include "octile/runtime/models/model.h"

namespace octile {

using GptOptions = TrainingOptions;

// The Model that a GptConfig describes.
class Gpt : public Model {
 public:
  Gpt(const Context& context, const GptConfig& config, const GptOptions& options = {})
      : Model(context, config.spec(), options), config_(config) {}

  [[nodiscard]] const GptConfig& config() const { return config_; }

 private:
  GptConfig config_;
};

}  // namespace octile
