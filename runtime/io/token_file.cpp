#include "octile/runtime/io/token_file.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "octile/compiler/support/error.h"
#include "octile/compiler/support/notice.h"
#include "octile/runtime/io/text_encoding.h"
#include "octile/runtime/io/tokenizer.h"
#include "octile/runtime/io/tokenizer/utf8.h"

namespace octile::io {
namespace {

using namespace std::string_view_literals;

// An llm.c shard starts with 256 int32s: one of these, a version, and the number of tokens.
constexpr std::uint32_t kShard16Magic = 20240520, kShard32Magic = 20240801;
constexpr std::size_t kShardHeaderBytes = 1024;

constexpr std::size_t kSampleBytes = 1 << 16, kMostPaddingBytes = 1 << 24;

template <class T>
T element(std::string_view bytes, std::size_t index) {
  T value;
  std::memcpy(&value, bytes.data() + index * sizeof(T), sizeof(T));
  return value;
}

// Formats that people have at hand, and that would otherwise train as noise.
void reject_foreign_formats(std::string_view contents, const std::string& path) {
  constexpr std::array<std::pair<std::string_view, std::string_view>, 9> kSignatures = {{
      {"\x93NUMPY", "a NumPy array; write the ids with tofile() instead"},
      {"\x1F\x8B\x08", "compressed with gzip; unpack it first"},
      {"\x28\xB5\x2F\xFD", "compressed with zstd; unpack it first"},
      {"\xFD\x37\x7A\x58\x5A", "compressed with xz; unpack it first"},
      {"PK\x03\x04", "a zip archive or a workbook; unpack it first, or save its sheet as CSV"},
      {"PAR1\x15", "a Parquet table; export its text first"},
      {"%PDF-", "a PDF; export its text first"},
      {"version https://git-lfs", "a Git LFS pointer; run 'git lfs pull'"},
      {"\xFF\xFE\0\0"sv, "UTF-32 text; save it as UTF-8"},
  }};
  for (const auto& [signature, what] : kSignatures) {
    require(!contents.starts_with(signature), "'{}' is {}", path, what);
  }
}

// NumPy's default type. Zeros say nothing of the width, and may be padding.
bool holds_int64(std::string_view sample) {
  constexpr std::uint64_t kLargestVocabulary = 1 << 24;
  std::size_t nonzero = 0, ids = 0;
  for (std::size_t i = 0; i < sample.size() / 8; ++i) {
    const auto value = element<std::uint64_t>(sample, i);
    nonzero += value != 0 ? 1 : 0;
    ids += value != 0 && value < kLargestVocabulary ? 1 : 0;
  }
  return ids >= 8 && 4 * ids >= 3 * nonzero;
}

// Raw ids have no header. In uint32, nearly every second half is zero; in uint16 it is a token
// like any other. Larger vocabularies leave small values there too.
int guess_token_bytes(std::string_view ids) {
  ids = ids.substr(0, kMostPaddingBytes + kSampleBytes);
  const std::size_t padding = std::min(ids.find_first_not_of('\0'), ids.size()) / 8 * 8;
  const std::string_view sample = ids.substr(padding, kSampleBytes);
  if (holds_int64(sample)) return 8;
  const std::size_t pairs = sample.size() / 4;
  std::array<std::size_t, 2> small{}, large{};
  for (std::size_t i = 0; i < 2 * pairs; ++i) {
    const int half = element<std::uint16_t>(sample, i);
    small[i % 2] += half == 0 ? 2 : half < 4 ? 1 : 0;
    large[i % 2] += half >= 256 ? 1 : 0;
  }
  if (large[1] == 0 && large[0] >= 64) return 4;
  return small[1] > small[0] + pairs / 4 && small[1] >= pairs ? 4 : 2;
}

std::string_view name_of_ids(int token_bytes) {
  return token_bytes == 2 ? "uint16" : token_bytes == 4 ? "uint32" : "int64";
}

// The name has the last word, since it is how a user overrules a wrong guess.
int named_token_bytes(int named, std::string_view ids, const std::string& path) {
  if (const int guess = guess_token_bytes(ids); guess > named && ids.size() % guess == 0) {
    print_notice(fmt::format(
        "'{}' is read as {}, as its name says, but seems to hold {} ids; if so, end its name "
        "with .bin",
        path, name_of_ids(named), name_of_ids(guess)));
  }
  return named;
}

// At least so many bytes. How white space is split may depend on where it ends, so none is cut.
std::string_view start_of(std::string_view text, std::size_t bytes) {
  bytes = std::min(text.find_first_not_of(" \t\r\n", bytes), text.size() - 1) + 1;
  while (bytes < text.size() && is_continuation(text[bytes])) ++bytes;
  return text.substr(0, bytes);
}

template <class Id>
std::uint32_t widen(std::string_view ids, std::int64_t first, std::span<std::int32_t> to) {
  std::uint32_t largest = 0;
  for (std::size_t i = 0; i < to.size(); ++i) {
    const std::uint32_t id = std::min<std::uint64_t>(element<Id>(ids, first + i), UINT32_MAX);
    largest = std::max(largest, id);
    to[i] = static_cast<std::int32_t>(id);
  }
  return largest;
}

}  // namespace

TokenFile::TokenFile(std::string path, std::int64_t wanted)
    : file_(std::move(path)), wanted_(wanted), tokens_(file_.text()) {
  const std::string& name = file_.path();
  const std::string_view sample = tokens_.substr(0, kSampleBytes);
  const std::uint32_t magic = sample.size() < 4 ? 0 : element<std::uint32_t>(sample, 0);
  reject_foreign_formats(sample, name);

  if (magic == kShard16Magic || magic == kShard32Magic) {
    open_shard(magic == kShard16Magic ? 2 : 4);
  } else if (name.ends_with(".u16") || name.ends_with(".uint16")) {
    open_raw(named_token_bytes(2, tokens_, name));
  } else if (name.ends_with(".u32") || name.ends_with(".uint32")) {
    open_raw(named_token_bytes(4, tokens_, name));
  } else if (name.ends_with(".bin")) {
    open_raw(guess_token_bytes(tokens_));
  } else {
    open_text(sample);
  }
  require(size() > 0, "'{}' is empty", name);
}

void TokenFile::open_text(std::string_view sample) {
  require(!sample.starts_with("\xFF\xFE") && !sample.starts_with("\xFE\xFF"),
          "'{}' is UTF-16 text; save it as UTF-8", path());
  require(sample.find('\0') == std::string_view::npos,
          "'{}' has zero bytes; if it is UTF-16 text, save it as UTF-8, and if it holds token "
          "ids, end its name with .u16 or .u32 for those widths, or with .bin for int64 or to have "
          "the width inferred",
          path());
  tokens_ = without_utf8_bom(tokens_);
  if (sample.find("\r\n") == std::string_view::npos) return;
  crlf_.emplace(wanted_ < std::ssize(tokens_) ? tokens_.substr(0, 2 * wanted_ + 2) : tokens_);
}

void TokenFile::open_shard(int token_bytes) {
  require(tokens_.size() >= kShardHeaderBytes, "'{}' is cut short, inside its header", path());
  const auto version = element<std::uint32_t>(tokens_, 1);
  const auto count = element<std::uint32_t>(tokens_, 2);
  require(version == (token_bytes == 2 ? 1 : 7), "'{}' is an llm.c shard of the unknown version {}",
          path(), version);
  tokens_.remove_prefix(kShardHeaderBytes);
  open_raw(token_bytes);
  require(count == size(), "the header of '{}' promises {} tokens, but the file holds {}", path(),
          count, size());
}

void TokenFile::open_raw(int token_bytes) {
  token_bytes_ = token_bytes;
  require(tokens_.size() % token_bytes == 0, "'{}' ends in the middle of a {} token", path(),
          encoding());
}

std::vector<std::int32_t> TokenFile::encode(const Tokenizer& tokenizer,
                                            std::string_view stored) const {
  const std::string source = fmt::format("'{}'", path());
  return crlf_ ? tokenizer.encode(replace_all(stored, "\r\n", "\n"), source)
               : tokenizer.encode(stored, source);
}

void TokenFile::tokenize(const Tokenizer& tokenizer) {
  invariant(is_text(), "token ids are given to a tokenizer");
  // Cutting a text may change its last few tokens.
  constexpr std::int64_t kSpareTokens = 1024, kUsualTokenBytes = 6;
  std::size_t bytes = (std::min(wanted_, std::ssize(tokens_)) + kSpareTokens) * kUsualTokenBytes;
  for (bool has_enough = false; !has_enough;) {
    const std::string_view start = start_of(tokens_, bytes);
    tokenized_ = encode(tokenizer, start);
    has_enough = start.size() == tokens_.size() || std::ssize(tokenized_) - kSpareTokens >= wanted_;
    bytes = 2 * start.size();
  }
  crlf_.reset();
  token_bytes_ = sizeof(std::int32_t);
  tokens_ = {reinterpret_cast<const char*>(tokenized_.data()), tokenized_.size() * token_bytes_};
}

std::string_view TokenFile::encoding() const {
  return is_text() ? "text" : name_of_ids(token_bytes_);
}

void TokenFile::read(std::int64_t first, std::span<std::int32_t> to, int vocabulary) const {
  invariant(first >= 0 && first + std::ssize(to) <= size(), "a read passes the file's end");
  const auto widen_all = [&] {
    if (crlf_) return widen<std::uint8_t>(crlf_->read(first, to.size()), 0, to);
    if (is_text()) return widen<std::uint8_t>(tokens_, first, to);
    if (token_bytes_ == 8) return widen<std::uint64_t>(tokens_, first, to);
    return token_bytes_ == 2 ? widen<std::uint16_t>(tokens_, first, to)
                             : widen<std::uint32_t>(tokens_, first, to);
  };
  std::uint32_t largest = 0;
  const auto read_all = [&] { largest = widen_all(); };
  tokenized_.empty() ? watch_.read(read_all) : read_all();
  if (largest < static_cast<std::uint32_t>(vocabulary)) return;
  const auto position = std::ranges::find(to, static_cast<std::int32_t>(largest)) - to.begin();
  std::int64_t id = largest;
  if (token_bytes_ == 8)
    watch_.read([&] { id = element<std::int64_t>(tokens_, first + position); });
  // Labels for PyTorch mark what is not scored with -100.
  const std::int64_t as_signed = token_bytes_ == 4 ? static_cast<std::int32_t>(largest) : id;
  const bool is_label = as_signed < 0 && (token_bytes_ == 8 || as_signed >= -100);
  reject(
      "token id {} at position {} of '{}' (read as {}) is out of range for a vocabulary of {}; {}",
      id, first + position, path(), encoding(), vocabulary,
      is_label ? fmt::format("{} is negative, so give the input ids and not labels", as_signed)
               : "choose a preset or a config with a larger one");
}

}  // namespace octile::io
