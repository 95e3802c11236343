#include "cli/prompt_file.h"

#include <chrono>
#include <limits>
#include <map>
#include <memory>

#include "cli/chat.h"
#include "cli/output.h"
#include "cli/stop.h"
#include "octile/compiler/support/error.h"
#include "octile/runtime/infer/engine.h"
#include "octile/runtime/io/json_lines.h"

namespace octile::cli {
namespace {

void turn_into_chat(nlohmann::json& record, const std::string& system) {
  const auto message = [](const char* role, const nlohmann::json& content) {
    return nlohmann::json{{"role", role}, {"content", content}};
  };
  if (!record.is_object()) return;
  nlohmann::json& messages = record["messages"];
  if (messages.is_null() && record["prompt"].is_string()) {
    messages.push_back(message("user", record["prompt"]));
    record.erase("prompt");
  }
  if (system.empty() || !messages.is_array() || messages.empty()) return;
  if (messages[0].is_object() && messages[0]["role"] != "system")
    messages.insert(messages.begin(), message("system", system));
}

}  // namespace

void PromptFile::declare(Flags& flags) {
  constexpr std::int64_t kMostRows = 1 << 20;
  flags.path("--prompts", "FILE", path_,
             "JSON Lines to continue in batches, with a line out for each");
  flags.integer("--batch", 1, kMostRows, options_.sequences, "Prompts that run at once (256)");
  flags.integer("--step-tokens", 1, kMostRows, options_.step_tokens,
                "Tokens in one pass (2048, or 256 in fp32 or on the CPU)");
  flags.integer("--kv-cache-tokens", 1, std::numeric_limits<int>::max(), options_.cache_tokens,
                "What the KV cache holds (as needed, within free memory)");
  flags.toggle("--fp8-kv-cache", options_.fp8_cache, "Hold the KV cache in E4M3");
}

bool PromptFile::is_given() const {
  require(!path_.empty() || options_ == infer::BatchOptions(),
          "--batch, --step-tokens, --kv-cache-tokens and --fp8-kv-cache need --prompts");
  return !path_.empty();
}

infer::PromptRecords PromptFile::read(const models::StoredModel& stored,
                                      const nlohmann::json& defaults,
                                      const std::optional<std::string>& chat_system) const {
  // Python starts only for a file that has a chat.
  const auto chat = std::make_shared<std::optional<ChatTemplate>>();
  infer::PromptRecords records(stored, defaults, options_, [chat, &stored](const Json& messages) {
    if (!*chat) chat->emplace(*stored.tokenizer, "a chat");
    return (*chat)->prompt(messages);
  });
  const std::string path = path_ == "-" ? "/dev/stdin" : path_;
  io::for_each_json_line(path, [&](nlohmann::json record, const std::string& place) {
    if (chat_system) turn_into_chat(record, *chat_system);
    records.add(std::move(record), place);
  });
  chat->reset();
  require(!records.requests().empty(), "'{}' has no prompt", path);
  return records;
}

void print_completions(const Context& context, const InferenceModel& model,
                       const infer::PromptRecords& records) {
  for (const std::string& line : records.notices()) notice(line);
  const auto start = std::chrono::steady_clock::now();
  ProgressBar bar("generating", std::ssize(records.requests()));
  std::map<std::size_t, Json> held;
  std::size_t printed = 0, tokens = 0;
  infer::Engine engine(context, model, records.requests(), records.options());
  stop_on_signals();
  while (!engine.is_done() && !is_stop_requested()) {
    for (const auto& [index, completion] : engine.step()) {
      held.emplace(index, records.result(index, completion));
      for (; held.contains(printed); ++printed) print_json(held.extract(printed).mapped());
      tokens += completion.tokens.size();
      const std::chrono::duration<double> spent = std::chrono::steady_clock::now() - start;
      bar.update(static_cast<std::int64_t>(printed + held.size()),
                 fmt::format("{:.0f} tokens/s", tokens / spent.count()));
    }
  }
  if (engine.is_done()) return;
  throw Error(fmt::format("stopped with answers for the first {} of {} prompts", printed,
                          records.requests().size()));
}

}  // namespace octile::cli
