#include "octile/runtime/io/pairs.h"

#include <fmt/format.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <set>

#include "octile/compiler/support/error.h"
#include "octile/runtime/io/json.h"
#include "octile/runtime/io/json_lines.h"

namespace octile::io {
namespace {

constexpr std::string_view kBlanks = " \t\r\n";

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

// The two are tokenised apart, as they are when the model is given the prompt alone.
std::vector<std::int32_t> encode_pair(const Json& line, const ExampleEncoding& encoding,
                                      const std::string& source) {
  const std::string& prompt = string_at(line, "prompt", source);
  const std::string& completion = string_at(line, "completion", source);
  std::vector<std::int32_t> tokens;
  std::size_t prompt_length = prompt.size();
  if (encoding.tokenizer) {
    tokens = encoding.tokenizer->tokenizer().encode(prompt, source);
    prompt_length = tokens.size();
    encoding.tokenizer->tokenizer().append(completion, source, tokens);
  } else {
    for (const unsigned char byte : prompt + completion) tokens.push_back(byte);
  }
  const bool has_ended =
      tokens.size() > prompt_length && std::ranges::count(encoding.end_tokens, tokens.back()) > 0;
  if (const auto end = encoding.end_token(); end && !has_ended) tokens.push_back(*end);
  for (std::int32_t& id : std::span(tokens).first(prompt_length)) id = ~id;
  return tokens;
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

bool starts_with_pair(std::string_view text) {
  text = after_blanks(text);
  if (!text.starts_with('{')) return false;
  try {
    const Json line = parse_json(take_line(text), "the first line");
    return line.value("prompt", Json()).is_string() && line.value("completion", Json()).is_string();
  } catch (const InputError&) {
    return false;
  }
}

void read_pairs(const TokenFile& file, const ExampleEncoding& encoding, Examples& examples,
                std::vector<std::string>& notices) {
  require(!is_laid_out_otherwise(file.text()),
          "'{}' is JSON but not JSON Lines; put each example on one line, with no list around them",
          file.path());
  const std::int64_t before = examples.size();
  std::set<std::string> unused_keys;
  RecordTally skipped, unanswered;
  Example example{.file = &examples.keep(file.path())};
  for (std::string_view rest = file.text(); !rest.empty();) {
    const std::string_view text = take_line(rest);
    ++example.line;
    if (after_blanks(text).empty()) continue;
    try {
      const Json line = parse_json(text, fmt::format("{}:{}", file.path(), example.line));
      example.tokens = examples.keep(encode_pair(line, encoding, example.source()));
      require(example.has_target(), "{} leaves no token to predict", example.source());
      examples.list.push_back(example);
      if (after_blanks(string_at(line, "completion", "")).empty())
        unanswered.add(example.source() + " has an empty answer");
      for (const std::string& key : other_keys(line)) unused_keys.insert(key);
    } catch (const InputError& error) {
      require(encoding.bad_records != BadRecords::refuse, "{} (or give --bad-records skip)",
              error.what());
      skipped.add(error.what());
    }
  }
  require(examples.size() > before, "'{}' has only blank lines or bad ones", file.path());
  unanswered.report("kept", "unanswered", notices);
  skipped.report("skipped", "bad", notices);
  if (unused_keys.empty()) return;
  notices.push_back(
      fmt::format("the data's other keys are not used: {}", fmt::join(unused_keys, ", ")));
}

}  // namespace octile::io
