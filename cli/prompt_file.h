#pragma once

#include <nlohmann/json.hpp>
#include <optional>
#include <string>

#include "cli/command.h"
#include "octile/runtime/infer/prompt_records.h"

namespace octile::cli {

// The flags of `generate --prompts`.
class PromptFile {
 public:
  void declare(Flags& flags);

  // Rejects the other flags without --prompts.
  [[nodiscard]] bool is_given() const;
  // Checks every line. With `chat_system`, which may be empty, a text prompt is a user's message.
  [[nodiscard]] infer::PromptRecords read(const models::StoredModel& stored,
                                          const nlohmann::json& defaults,
                                          const std::optional<std::string>& chat_system) const;

 private:
  std::string path_;
  infer::BatchOptions options_;
};

// Prints a line for each record, in their order, as soon as all before it are done. A signal stops
// it after a whole line, with an Error that says how far it got.
void print_completions(const Context& context, const InferenceModel& model,
                       const infer::PromptRecords& records);

}  // namespace octile::cli
