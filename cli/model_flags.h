#pragma once

#include <memory>
#include <string>

#include "cli/command.h"
#include "octile/runtime/infer/vocabulary.h"
#include "octile/runtime/models/model_folder.h"

namespace octile::cli {

// The flags that choose a model to run.
class ModelFlags {
 public:
  void declare(Flags& flags);

  [[nodiscard]] bool has_fp8_attention() const { return fp8_attention_; }
  [[nodiscard]] models::StoredModel open() const;
  // Then gives the notices about the device and the model, so check all other input first.
  [[nodiscard]] std::unique_ptr<InferenceModel> load(const Context& context,
                                                     const models::StoredModel& stored) const;

 private:
  std::string folder_, precision_;
  bool fp8_attention_ = false;
};

// Just --model.
void declare_model_folder(Flags& flags, std::string& folder);
models::StoredModel open_model_folder(const std::string& folder);

inline infer::Vocabulary vocabulary_of(const models::StoredModel& stored) {
  return {stored.spec.vocabulary, stored.is_text, stored.tokenizer};
}

}  // namespace octile::cli
