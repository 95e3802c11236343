#include "octile/autotune/cache.h"

#include <fmt/format.h>

#include <algorithm>
#include <filesystem>

#include "octile/autotune/digest.h"
#include "octile/autotune/files.h"
#include "octile/compiler/support/error.h"
#include "octile/compiler/support/notice.h"

// An entry is the file "<digest of the key>.octile":
//
//   <digest of all that follows>
//   <kind>=<subject>
//   <part>=<value>, a line each
//   <an empty line>
//   <contents>
namespace octile::autotune {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kExtension = ".octile";

std::string header_of(const CacheKey& key) {
  std::string header = fmt::format("{}={}\n", key.kind, key.subject);
  for (const auto& [name, value] : key.parts) header += fmt::format("{}={}\n", name, value);
  return header + '\n';
}

std::string file_name_of(const CacheKey& key) {
  return digest(header_of(key)) + std::string(kExtension);
}

// What follows the checksum, if that holds.
std::optional<std::string> read_checked(const std::string& path) {
  std::optional<std::string> text = read_file(path);
  if (!text || text->size() <= kDigestLength) return std::nullopt;
  const std::string checksum = text->substr(0, kDigestLength + 1);
  text->erase(0, checksum.size());
  return checksum == digest(*text) + '\n' ? text : std::nullopt;
}

std::optional<CacheKey> read_key(const fs::path& path) {
  const std::optional<std::string> text = read_checked(path);
  if (!text) return std::nullopt;
  std::vector<CacheKey::Part> lines;
  for (std::string_view rest = *text; !rest.starts_with('\n');) {
    const std::size_t equals = rest.find('='), end = rest.find('\n');
    if (end == std::string_view::npos || equals > end) return std::nullopt;
    lines.push_back({std::string(rest.substr(0, equals)),
                     std::string(rest.substr(equals + 1, end - equals - 1))});
    rest.remove_prefix(end + 1);
  }
  if (lines.empty()) return std::nullopt;
  CacheKey key{lines[0].name, lines[0].value, {lines.begin() + 1, lines.end()}};
  if (file_name_of(key) != path.filename()) return std::nullopt;
  return key;
}

struct OwnFile {
  fs::path path;
  std::uint64_t bytes;
  fs::file_time_type used;

  // Still being written, or left by a process that was killed.
  [[nodiscard]] bool is_partial() const { return path.extension() != kExtension; }
};

bool is_own_name(std::string_view name) {
  if (name.find_first_not_of("0123456789abcdef") != kDigestLength) return false;
  name.remove_prefix(kDigestLength);
  return name == kExtension || (name.starts_with(kExtension) && name.ends_with(".partial"));
}

// Another process may remove any of them at any time.
std::vector<OwnFile> own_files(const std::string& directory) {
  std::vector<OwnFile> files;
  std::error_code error;
  for (fs::directory_iterator it(directory, error), end; it != end; it.increment(error)) {
    if (!is_own_name(it->path().filename().native())) continue;
    const std::uint64_t bytes = it->file_size(error);
    if (!error) files.push_back({it->path(), bytes, it->last_write_time(error)});
  }
  return files;
}

Cache::Usage usage_of(const std::vector<OwnFile>& files) {
  Cache::Usage usage{.files = files.size()};
  for (const OwnFile& file : files) usage.bytes += file.bytes;
  return usage;
}

std::vector<std::string> differences(const CacheKey& wanted, const CacheKey& held) {
  std::vector<std::string> found;
  for (const auto& [name, value] : wanted.parts) {
    if (held.part(name) == value) continue;
    found.push_back(fmt::format("{} {} (wanted {})", name, held.part(name), value));
  }
  return found;
}

}  // namespace

std::string CacheKey::part(std::string_view name) const {
  const auto found = std::ranges::find(parts, name, &Part::name);
  return found == parts.end() ? "" : found->value;
}

std::string Cache::path_of(const CacheKey& key) const {
  return fs::path(settings_.directory) / file_name_of(key);
}

std::optional<std::string> Cache::find(const CacheKey& key) const {
  if (settings_.directory.empty()) return std::nullopt;
  const std::string path = path_of(key), header = header_of(key);
  const std::optional<std::string> text = read_checked(path);
  if (!text || !text->starts_with(header)) return std::nullopt;
  std::error_code ignored;  // on a read-only disk nothing is evicted either
  if (!settings_.frozen) fs::last_write_time(path, fs::file_time_type::clock::now(), ignored);
  return text->substr(header.size());
}

void Cache::store(const CacheKey& key, std::string_view contents) {
  if (settings_.directory.empty() || settings_.frozen) return;
  const std::string text = header_of(key).append(contents);
  const std::string entry = digest(text) + '\n' + text;
  try {
    fs::create_directories(settings_.directory);
    publish_file(path_of(key), entry);
    evict_if_due(entry.size());
  } catch (const std::system_error& error) {
    if (warned_.exchange(true)) return;
    print_notice(fmt::format("cannot write to the cache in {} ({}); going on without saving to it",
                             settings_.directory, error.code().message()));
  }
}

void Cache::evict_if_due(std::uint64_t written) {
  const std::scoped_lock lock(eviction_mutex_);
  if (written <= headroom_) {
    headroom_ -= written;
    return;
  }
  // Other processes write too, so this one counts on no more than a slice of the limit.
  const std::uint64_t slice = settings_.limit_bytes / 16;
  std::vector<OwnFile> files = own_files(settings_.directory);
  std::ranges::sort(files, {}, &OwnFile::used);
  std::uint64_t bytes = usage_of(files).bytes;
  for (const OwnFile& file : files) {
    if (bytes + slice <= settings_.limit_bytes) break;
    std::error_code ignored;
    fs::remove(file.path, ignored);
    bytes -= file.bytes;
  }
  headroom_ = slice;
}

std::string Cache::explain_miss(const CacheKey& key) const {
  std::error_code ignored;
  if (fs::exists(path_of(key), ignored)) return "its entry is damaged";
  std::optional<std::vector<std::string>> nearest;
  for (const CacheEntry& entry : entries()) {
    if (!entry.key || entry.key->kind != key.kind || entry.key->subject != key.subject) continue;
    std::vector<std::string> found = differences(key, *entry.key);
    if (!nearest || found.size() < nearest->size()) nearest = std::move(found);
  }
  if (!nearest) return "no entry has that name";
  return fmt::format("the nearest entry has {}", fmt::join(*nearest, " and "));
}

std::vector<CacheEntry> Cache::entries() const {
  std::vector<CacheEntry> entries;
  for (const OwnFile& file : own_files(settings_.directory)) {
    if (file.is_partial()) continue;
    entries.push_back({file.path.filename(), file.bytes, read_key(file.path)});
  }
  std::ranges::sort(entries, {}, &CacheEntry::file);
  return entries;
}

Cache::Usage Cache::usage() const { return usage_of(own_files(settings_.directory)); }

Cache::Usage Cache::clear() {
  require(!settings_.frozen, "the cache is frozen; unset OCTILE_CACHE_FROZEN to clear it");
  const std::vector<OwnFile> files = own_files(settings_.directory);
  for (const OwnFile& file : files) {
    std::error_code error;
    fs::remove(file.path, error);
    if (error)
      throw Error(fmt::format("cannot remove {}: {}", file.path.string(), error.message()));
  }
  return usage_of(files);
}

}  // namespace octile::autotune
