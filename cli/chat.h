#pragma once

#include <nlohmann/json.hpp>

#include "cli/python_worker.h"
#include "octile/runtime/io/tokenizer_folder.h"

namespace octile::cli {

// A tokenizer's chat template, which a Python process applies.
class ChatTemplate {
 public:
  // Rejects a tokenizer with no template. `purpose` is as for PythonWorker.
  ChatTemplate(const io::TokenizerFolder& tokenizer, std::string purpose);

  // The prompt for the assistant's next message.
  std::vector<std::int32_t> prompt(const Json& messages);

 private:
  PythonWorker worker_;
};

// A conversation, as the model's chat template spells it.
class Chat {
 public:
  // Rejects a tokenizer with no template. `system` may be empty.
  Chat(const io::TokenizerFolder& tokenizer, const std::string& system);

  // Adds the user's message, and returns the prompt for the assistant's.
  std::vector<std::int32_t> ask(const std::string& message);
  void add_answer(const std::string& answer) { add("assistant", answer); }

 private:
  void add(const std::string& role, const std::string& content);

  ChatTemplate template_;
  Json messages_ = Json::array();
};

}  // namespace octile::cli
