#include "octile/runtime/io/prepared_data.h"

#include <nlohmann/json.hpp>

#include "octile/autotune/digest.h"
#include "octile/compiler/support/error.h"
#include "octile/runtime/io/checksums.h"
#include "octile/runtime/io/file_watch.h"
#include "octile/runtime/io/json_view.h"
#include "octile/runtime/io/stored_path.h"

namespace octile::io {
namespace {

constexpr int kVersion = 1;
constexpr const char *kTokensFile = "tokens.i32", *kIndexFile = "index.bin";

struct IndexEntry {
  std::int64_t end, line;
  std::uint32_t file;
  std::uint16_t is_row, is_document;
};
static_assert(sizeof(IndexEntry) == 24);

// Of what the ids stand for, which stays the same wherever the tokenizer is saved.
std::string vocabulary_digest(const Tokenizer& tokenizer) {
  std::string spellings;
  for (std::int32_t id = 0; id < tokenizer.size(); ++id) {
    spellings += tokenizer.decode({&id, 1}) + '\n';
  }
  return autotune::digest(spellings);
}

template <class T>
std::span<const T> array_in(const MappedFile& file) {
  return {reinterpret_cast<const T*>(file.bytes().data()), file.bytes().size() / sizeof(T)};
}

std::string checksum_of(const std::string& folder) {
  return autotune::digest(checksum_of_file(file_in(folder, kTokensFile)) +
                          checksum_of_file(file_in(folder, kIndexFile)));
}

struct WatchedFile {
  explicit WatchedFile(const std::string& path) : file(path), watch(file) {}

  MappedFile file;
  FileWatch watch;
};

}  // namespace

bool is_prepared(const std::string& folder) { return exists(file_in(folder, kPreparedFile)); }

bool has_its_checksum(const std::string& folder) {
  try {
    const JsonView wanted = JsonView(file_in(folder, kPreparedFile))["checksum"];
    return wanted.is_null() || wanted.text() == checksum_of(folder);
  } catch (const UnreadableFile&) {
    throw;
  } catch (const InputError&) {
    return false;
  }
}

void write_prepared_summary(const std::string& folder, Json summary,
                            const TokenizerFolder& tokenizer) {
  summary["format_version"] = kVersion;
  summary["checksum"] = checksum_of(folder);
  summary["vocabulary_digest"] = vocabulary_digest(tokenizer.tokenizer());
  summary["chat_template_digest"] = autotune::digest(tokenizer.chat_template());
  write_file(file_in(folder, kPreparedFile), to_text(summary, 2) + "\n");
}

void read_prepared(const std::string& folder, const TokenizerFolder& tokenizer, Examples& examples,
                   std::vector<std::string>& notices) {
  const JsonView summary(file_in(folder, kPreparedFile));
  summary["format_version"].require_one_of({std::to_string(kVersion)});
  require(summary["vocabulary_digest"].text() == vocabulary_digest(tokenizer.tokenizer()),
          "'{}' was prepared for another tokenizer than '{}'; prepare it again", folder,
          tokenizer.path());
  const JsonView made_with = summary["chat_template_digest"];
  if (!made_with.is_null() && made_with.text() != autotune::digest(tokenizer.chat_template())) {
    notices.push_back(fmt::format(
        "'{}' was prepared with another chat template; if it holds chats, prepare it again",
        folder));
  }
  for (const JsonView& line : summary["notices"].items()) notices.push_back(line.text());
  std::vector<const std::string*> files;
  for (const JsonView& name : summary["files"].items()) {
    files.push_back(&examples.keep(from_stored_path(name.text())));
  }

  const auto require_whole = [&](bool holds) {
    require(holds, "the prepared data in '{}' is damaged; remove it, and prepare it again", folder);
  };
  require_whole(has_its_checksum(folder));
  const auto shard = std::make_shared<const WatchedFile>(file_in(folder, kTokensFile));
  examples.storage.push_back(shard);
  const auto tokens = array_in<std::int32_t>(shard->file);
  const MappedFile index(file_in(folder, kIndexFile));
  std::int64_t first = 0;
  for (const IndexEntry& entry : array_in<IndexEntry>(index)) {
    require_whole(first + 1 < entry.end && entry.end <= std::ssize(tokens) &&
                  entry.file < files.size());
    examples.list.push_back({tokens.subspan(first, entry.end - first), files[entry.file],
                             entry.line, entry.is_row != 0, entry.is_document != 0, &shard->watch});
    first = entry.end;
  }
  require_whole(first > 0 && first == std::ssize(tokens));
}

}  // namespace octile::io
