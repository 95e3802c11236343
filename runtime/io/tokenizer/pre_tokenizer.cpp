#include "octile/runtime/io/tokenizer/pre_tokenizer.h"

#include <optional>
#include <span>

#include "octile/compiler/support/error.h"
#include "octile/runtime/io/tokenizer/byte_level.h"
#include "octile/runtime/io/tokenizer/pattern.h"
#include "octile/runtime/io/tokenizer/stages.h"
#include "octile/runtime/io/tokenizer/utf8.h"

namespace octile::io {
namespace {

using Stage = PreTokenizer::Stage;
using Visit = PreTokenizer::Visit;

constexpr std::string_view kGpt2Words =
    R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";

// What becomes of a delimiter.
enum class Behavior { isolated, removed, merged_with_previous, merged_with_next, contiguous };

struct Split {
  Pattern delimiter;
  Behavior behavior = Behavior::isolated;
  bool inverts = false;  // the delimiters are what lies between the matches

  [[nodiscard]] bool joins(bool left_is_delimiter, bool right_is_delimiter) const {
    switch (behavior) {
      case Behavior::merged_with_previous: return !left_is_delimiter && right_is_delimiter;
      case Behavior::merged_with_next: return left_is_delimiter && !right_is_delimiter;
      case Behavior::contiguous: return left_is_delimiter == right_is_delimiter;
      default: return false;
    }
  }

  void operator()(std::string_view text, bool /*starts_input*/, const Visit& visit) const {
    std::string_view word;
    bool was_delimiter = false;
    delimiter.split(text, [&](std::string_view piece, bool is_match) {
      const bool is_delimiter = is_match != inverts;
      if (is_delimiter && behavior == Behavior::removed) return;
      if (!word.empty() && joins(was_delimiter, is_delimiter)) {
        word = {word.begin(), piece.end()};
      } else {
        if (!word.empty()) visit(word);
        word = piece;
      }
      was_delimiter = is_delimiter;
    });
    if (!word.empty()) visit(word);
  }
};

Pattern read_pattern(const JsonView& pattern) {
  pattern.require_keys_among({"Regex", "String"});
  const bool is_literal = pattern["Regex"].is_null();
  const std::string text = pattern[is_literal ? "String" : "Regex"].text();
  try {
    return is_literal ? Pattern::literal(text) : Pattern(text);
  } catch (const InputError& error) {
    pattern.reject(fmt::format("cannot be used: {}", error.what()));
  }
}

Behavior read_behavior(const JsonView& value) {
  value.require_one_of({R"("Isolated")", R"("Removed")", R"("MergedWithPrevious")",
                        R"("MergedWithNext")", R"("Contiguous")"});
  if (value.text() == "Removed") return Behavior::removed;
  if (value.text() == "MergedWithPrevious") return Behavior::merged_with_previous;
  if (value.text() == "MergedWithNext") return Behavior::merged_with_next;
  return value.text() == "Contiguous" ? Behavior::contiguous : Behavior::isolated;
}

Stage read_split(const JsonView& stage) {
  stage.require_keys_among({"type", "pattern", "behavior", "invert"});
  return Split{read_pattern(stage["pattern"]), read_behavior(stage["behavior"]),
               stage["invert"].boolean(false)};
}

Stage read_digits(const JsonView& stage) {
  stage.require_keys_among({"type", "individual_digits"});
  return Split{Pattern(stage["individual_digits"].boolean(false) ? R"(\p{N})" : R"(\p{N}+)")};
}

Stage read_metaspace(const JsonView& stage) {
  const Metaspace options(stage);
  const Split words{Pattern::literal(options.replacement), Behavior::merged_with_next};
  return [options, words](std::string_view text, bool starts_input, const Visit& visit) {
    const bool prepends = options.prepend == Metaspace::Prepend::always ||
                          (options.prepend == Metaspace::Prepend::first && starts_input);
    std::string spelt = replace_all(text, " ", options.replacement);
    if (prepends && !spelt.starts_with(options.replacement)) spelt.insert(0, options.replacement);
    options.splits ? words(spelt, starts_input, visit) : visit(spelt);
  };
}

Stage read_byte_level(const JsonView& stage) {
  stage.require_keys_among({"type", "add_prefix_space", "trim_offsets", "use_regex"});
  const bool prepends = stage["add_prefix_space"].boolean(true);
  std::optional<Pattern> words;
  if (stage["use_regex"].boolean(true)) words.emplace(kGpt2Words);
  return [prepends, words](std::string_view text, bool /*starts_input*/, const Visit& visit) {
    std::string spaced;
    if (prepends && !text.starts_with(' ')) text = spaced.append(" ").append(text);
    if (!words) return visit(to_byte_level(text));
    words->split(text, [&](std::string_view word, bool) { visit(to_byte_level(word)); });
  };
}

Stage read_pre_tokenizer(const JsonView& stage) {
  const JsonView type = stage["type"];
  type.require_one_of({R"("ByteLevel")", R"("Digits")", R"("Metaspace")", R"("Split")"});
  if (type.text() == "ByteLevel") return read_byte_level(stage);
  if (type.text() == "Digits") return read_digits(stage);
  return type.text() == "Metaspace" ? read_metaspace(stage) : read_split(stage);
}

// Whether a word is a part of the text other than its start. It may be a respelt copy instead.
bool lies_past_start(std::string_view word, std::string_view text) {
  const std::less<const char*> is_before;
  return is_before(text.data(), word.data()) && is_before(word.data(), text.data() + text.size());
}

// Each stage splits the words of the one before.
void run(std::span<const Stage> stages, std::string_view text, bool starts_input,
         const Visit& visit) {
  if (stages.empty()) return visit(text);
  if (stages.size() == 1) return stages.front()(text, starts_input, visit);
  stages.front()(text, starts_input, [&](std::string_view word) {
    run(stages.subspan(1), word, starts_input && !lies_past_start(word, text), visit);
    starts_input = false;
  });
}

}  // namespace

PreTokenizer::PreTokenizer(const JsonView& section) {
  for (const JsonView& stage : stages_of(section, "pretokenizers")) {
    stages_.push_back(read_pre_tokenizer(stage));
  }
}

void PreTokenizer::split(std::string_view text, bool starts_input, const Visit& visit) const {
  if (!text.empty()) run(stages_, text, starts_input, visit);
}

}  // namespace octile::io
