#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "cli/command.h"
#include "octile/runtime/infer/gpt2_folder.h"
#include "octile/runtime/infer/vocabulary.h"
#include "octile/runtime/train/checkpoint.h"

namespace octile::cli {

// The flags that choose a model to run.
struct ModelFlags {
  std::string folder, precision;

  void declare(Flags& flags);
};

// What --model names: a run of Octile's, or a Hugging Face folder.
class SavedModel {
 public:
  explicit SavedModel(const ModelFlags& flags);

  [[nodiscard]] const GptConfig& config() const {
    return imported_ ? imported_->config() : checkpoint_->config().model;
  }
  [[nodiscard]] bool is_imported() const { return imported_.has_value(); }
  [[nodiscard]] const infer::Vocabulary& vocabulary() const { return *vocabulary_; }
  [[nodiscard]] std::vector<std::int32_t> end_tokens() const;

  // In the precision that was asked for, or the nearest that the device has.
  [[nodiscard]] std::unique_ptr<Gpt> load(const Context& context) const;

 private:
  std::optional<train::Checkpoint> checkpoint_;
  std::optional<infer::Gpt2Folder> imported_;
  std::optional<infer::Vocabulary> vocabulary_;
  GptOptions options_;
};

}  // namespace octile::cli
