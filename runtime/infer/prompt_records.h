#pragma once

#include <functional>
#include <nlohmann/json.hpp>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "octile/runtime/infer/batch.h"
#include "octile/runtime/infer/vocabulary.h"
#include "octile/runtime/io/json_view.h"
#include "octile/runtime/models/stored_model.h"

namespace octile::infer {

// Internal: requests and completions as JSON objects, for the command and the Python package.
// docs/generation.md has their fields.
class PromptRecords {
 public:
  // Gives the ids of the prompt for the answer to a list of messages.
  using ChatTemplate = std::function<std::vector<std::int32_t>(const io::Json& messages)>;

  // `defaults` has the fields of any record that lacks them, but its seed is the first record's,
  // from which the others' follow. The model must outlive this.
  PromptRecords(const models::StoredModel& model, nlohmann::json defaults,
                const BatchOptions& options, ChatTemplate chat_template);

  // Throws InputError, which names `place`.
  void add(nlohmann::json record, const std::string& place);

  [[nodiscard]] const std::vector<Request>& requests() const { return requests_; }
  // Those that it was given, limited to the ids that the model may choose.
  [[nodiscard]] const BatchOptions& options() const { return options_; }
  [[nodiscard]] std::vector<std::string> notices() const;
  [[nodiscard]] io::Json result(std::size_t index, const Completion& completion) const;

 private:
  void read_prompt(const io::JsonView& record, Request& request);

  const models::StoredModel* model_;
  Vocabulary vocabulary_;
  nlohmann::json defaults_;
  BatchOptions options_;
  ChatTemplate chat_template_;
  std::optional<std::vector<std::int32_t>> chat_end_tokens_;
  std::vector<Request> requests_;
  std::vector<io::Json> ids_;
  std::vector<std::string> notices_;
  std::set<std::string> unused_keys_;
};

}  // namespace octile::infer
