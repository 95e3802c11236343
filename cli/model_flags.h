#pragma once

#include <memory>
#include <string>

#include "cli/command.h"
#include "octile/runtime/train/stored_model.h"

namespace octile::cli {

// The flags that choose a model to run.
class ModelFlags {
 public:
  void declare(Flags& flags);

  [[nodiscard]] train::StoredModel open() const;
  // Then gives the notices about the device and the model, so check all other input first.
  [[nodiscard]] std::unique_ptr<InferenceGpt> load(const Context& context,
                                                   const train::StoredModel& stored) const;

 private:
  std::string folder_, precision_;
  bool fp8_attention_ = false;
};

// Just --model.
void declare_model_folder(Flags& flags, std::string& folder);
train::StoredModel open_model_folder(const std::string& folder);

}  // namespace octile::cli
