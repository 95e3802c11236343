#include "octile/runtime/io/data_files.h"

#include <algorithm>
#include <array>
#include <filesystem>

#include "octile/compiler/support/error.h"
#include "octile/runtime/io/pairs.h"
#include "octile/runtime/io/prepared_data.h"
#include "octile/runtime/io/text_encoding.h"

namespace octile::io {
namespace {

namespace fs = std::filesystem;

// Under any name: JSON whose first object has a key of examples on its first lines.
bool starts_as_records(std::string_view text) {
  constexpr std::array kKeys = {R"("messages")",    R"("conversations")", R"("prompt")",
                                R"("instruction")", R"("question")",      R"("input")",
                                R"("text")"};
  text = text.substr(0, 1 << 16);
  std::string start;
  for (const char letter : text) {
    if (start.size() < 3 && std::isspace(letter & 0xFF) == 0) start += letter;
  }
  if (!start.starts_with(R"({")") && !start.starts_with(R"([{")")) return false;
  text = text.substr(0, text.find('\n', text.find('}')));
  return std::ranges::any_of(kKeys, [&](auto key) { return text.find(key) != text.npos; });
}

void require_known_ids(const Examples& examples, int vocabulary) {
  const auto is_known = [&](std::int32_t token) { return std::max(token, ~token) < vocabulary; };
  for (const Example& example : examples.list) {
    if (std::ranges::all_of(example.tokens, is_known)) continue;
    reject("{} has a token that is out of range for a vocabulary of {}", example.source(),
           vocabulary);
  }
}

}  // namespace

bool is_named_as_records(const std::string& path) {
  constexpr std::array kCompressions = {".gz", ".bz2", ".xz", ".zst"};
  constexpr std::array kFormats = {".json", ".jsonl",   ".ndjson", ".csv",
                                   ".tsv",  ".parquet", ".arrow"};
  std::string lower = path;
  for (char& letter : lower) letter = static_cast<char>(std::tolower(letter & 0xFF));
  fs::path name = lower;
  if (std::ranges::count(kCompressions, name.extension().string()) > 0) name = name.stem();
  return std::ranges::count(kFormats, name.extension().string()) > 0;
}

bool needs_preparing(const std::string& path) {
  std::error_code error;
  if (fs::is_directory(path, error)) return true;
  if (!fs::is_regular_file(path, error)) return false;  // a pipe can be read only once
  const MappedFile file(path);
  const std::string_view text = without_utf8_bom(file.text());
  // A TokenFile has better words for these.
  if (text.empty() || text.starts_with("version https://git-lfs")) return false;
  return (is_named_as_records(path) || starts_as_records(text)) && !starts_with_pair(text);
}

DataFiles::DataFiles(const std::vector<std::string>& paths, bool is_raw, std::int64_t wanted)
    : paths_(paths) {
  for (const std::string& path : paths) {
    const auto& file = files_.emplace_back(
        !is_raw && needs_preparing(path) ? nullptr : std::make_shared<TokenFile>(path, wanted));
    if (first_of_examples_.empty() && !is_raw && (!file || holds_examples(*file))) {
      first_of_examples_ = path;
    }
  }
}

Examples DataFiles::read_examples(const ExampleEncoding& encoding, int vocabulary,
                                  const Preparer& prepare,
                                  std::vector<std::string>& notices) const {
  for (std::size_t i = 0; i < paths_.size(); ++i) {
    require(!files_[i] || holds_examples(*files_[i]),
            "'{}' holds no examples, as the other data does; give one kind", paths_[i]);
    require(files_[i] || encoding.tokenizer,
            "'{}' holds records, which need a model with a tokenizer; for its syntax as plain "
            "text, give --raw-text",
            paths_[i]);
  }

  Examples examples;
  const auto is_unprepared = [&](std::size_t i) {
    return i < paths_.size() && !files_[i] && !is_prepared(paths_[i]);
  };
  std::vector<std::string> waiting;  // neighbours are prepared together
  for (std::size_t i = 0; i < paths_.size(); ++i) {
    if (files_[i]) {
      read_pairs(*files_[i], encoding, examples, notices);
    } else if (!is_unprepared(i)) {
      read_prepared(paths_[i], *encoding.tokenizer, examples, notices);
    } else {
      require(prepare != nullptr, "'{}' must first go through 'octile prepare'", paths_[i]);
      waiting.push_back(paths_[i]);
      if (is_unprepared(i + 1)) continue;
      read_prepared(prepare(std::exchange(waiting, {}), encoding), *encoding.tokenizer, examples,
                    notices);
    }
  }
  require_known_ids(examples, vocabulary);
  return examples;
}

}  // namespace octile::io
