#include "cli/chat.h"

#include "cli/scratch_folder.h"

namespace octile::cli {

ChatTemplate::ChatTemplate(const io::TokenizerFolder& tokenizer, std::string purpose)
    : worker_(std::move(purpose)) {
  // Ctrl-C is how a chat often ends, so the folder goes as soon as it has been read.
  const ScratchFolder saved;
  tokenizer.save(saved.path());
  worker_.call("open_chat", {{"tokenizer", saved.path()}});
}

std::vector<std::int32_t> ChatTemplate::prompt(const Json& messages) {
  return worker_.call("chat_prompt", {{"messages", messages}});
}

Chat::Chat(const io::TokenizerFolder& tokenizer, const std::string& system)
    : template_(tokenizer, "--chat") {
  if (!system.empty()) add("system", system);
}

std::vector<std::int32_t> Chat::ask(const std::string& message) {
  add("user", message);
  return template_.prompt(messages_);
}

void Chat::add(const std::string& role, const std::string& content) {
  messages_.push_back({{"role", role}, {"content", content}});
}

}  // namespace octile::cli
