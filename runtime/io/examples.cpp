#include "octile/runtime/io/examples.h"

#include <fmt/format.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "octile/compiler/support/error.h"
#include "octile/runtime/io/json.h"

namespace octile::io {
namespace {

constexpr std::string_view kBlanks = " \t\r\n";

// Removes the first line from `text`.
std::string_view take_line(std::string_view& text) {
  const std::string_view line = text.substr(0, text.find('\n'));
  text.remove_prefix(std::min(line.size() + 1, text.size()));
  return line;
}

std::string_view after_blanks(std::string_view text) {
  return text.substr(std::min(text.find_first_not_of(kBlanks), text.size()));
}

// As a list, or with an object's opening brace alone on its line.
bool is_laid_out_otherwise(std::string_view text) {
  text = after_blanks(text);
  if (text.starts_with('[')) return true;
  return text.starts_with('{') && after_blanks(take_line(text).substr(1)).empty();
}

std::vector<std::string> other_keys(const Json& line) {
  std::vector<std::string> keys;
  if (!line.is_object()) return keys;
  for (const auto& item : line.items()) {
    if (item.key() != "prompt" && item.key() != "completion") keys.push_back(item.key());
  }
  return keys;
}

const std::string& string_at(const Json& line, const char* key, const std::string& source) {
  if (line.contains(key) && line[key].is_string()) return line[key].get_ref<const std::string&>();
  const std::vector<std::string> others = other_keys(line);
  reject(R"({} has no string "{}"{}; each line must be {{"prompt": "...", "completion": "..."}})",
         source, key,
         others.empty() ? "" : fmt::format(R"(, but has "{}")", fmt::join(others, R"(", ")")));
}

}  // namespace

bool holds_examples(const TokenFile& file) {
  if (!file.is_text()) return false;
  if (file.path().ends_with(".jsonl") || file.path().ends_with(".ndjson")) return true;
  std::string_view text = after_blanks(file.text());
  if (text.starts_with('[')) text = after_blanks(text.substr(1));
  if (!text.starts_with('{')) return false;
  const std::string_view first = text.substr(0, text.find('\n', text.find('}')));
  return first.find(R"("prompt")") != std::string_view::npos;
}

std::vector<Example> read_examples(const TokenFile& file, const ExampleEncoder& encode,
                                   std::set<std::string>& unused_keys) {
  require(!is_laid_out_otherwise(file.text()),
          "'{}' is JSON but not JSON Lines; put each example on one line, with no list around them",
          file.path());
  std::vector<Example> examples;
  std::string_view rest = file.text();
  for (std::int64_t number = 1; !rest.empty(); ++number) {
    const std::string_view text = take_line(rest);
    if (text.find_first_not_of(kBlanks) == std::string_view::npos) continue;
    const Json line = parse_json(text, fmt::format("{}:{}", file.path(), number));
    const std::string source = fmt::format("line {} of '{}'", number, file.path());
    const std::string& prompt = string_at(line, "prompt", source);
    const Example& example =
        examples.emplace_back(encode(prompt, string_at(line, "completion", source), source));
    require(std::ssize(example.tokens) > std::max<std::int64_t>(example.prompt_length, 1),
            "{} leaves no token to predict", source);
    for (const std::string& key : other_keys(line)) unused_keys.insert(key);
  }
  require(!examples.empty(), "'{}' has only blank lines", file.path());
  return examples;
}

ExampleWindows::ExampleWindows(std::vector<Example> examples, int length)
    : FiniteDataset(length), examples_(std::move(examples)) {
  for (const Example& example : examples_) {
    require(example.tokens.size() <= length + 1,
            "{} needs a sequence of {} tokens, and the run's have {}; shorten it, or raise --seq",
            example.source, example.tokens.size() - 1, length);
  }
}

void ExampleWindows::read(std::int64_t index, std::span<std::int32_t> window) const {
  const Example& example = examples_.at(index);
  std::ranges::fill(window, ~0);
  std::ranges::copy(example.tokens, window.begin());
  for (std::int32_t& id : window.first(example.prompt_length)) id = ~id;
}

}  // namespace octile::io
