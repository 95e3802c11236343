#include "octile/runtime/io/corpus.h"

#include <algorithm>

#include "octile/compiler/support/error.h"

namespace octile::io {
namespace {

std::vector<std::shared_ptr<const TokenFile>> open_all(const std::vector<std::string>& paths) {
  std::vector<std::shared_ptr<const TokenFile>> files;
  files.reserve(paths.size());
  for (const std::string& path : paths) files.push_back(std::make_shared<TokenFile>(path));
  return files;
}

}  // namespace

Corpus::Corpus(const std::vector<std::string>& paths) : Corpus(open_all(paths)) {}

Corpus::Corpus(std::vector<std::shared_ptr<const TokenFile>> files) : files_(std::move(files)) {
  invariant(!files_.empty(), "a corpus has no files");
  for (const auto& file : files_) {
    require(file->is_text() == is_text(), "'{}' holds {} but '{}' holds {}; give one kind",
            file->path(), file->encoding(), files_.front()->path(), encoding());
    ends_.push_back(size_ += file->size());
  }
}

std::string Corpus::name() const {
  const std::string& first = files_.front()->path();
  if (files_.size() == 1) return fmt::format("'{}'", first);
  return fmt::format("'{}' with {} more", first, files_.size() - 1);
}

Corpus Corpus::slice(std::int64_t first, std::int64_t count) const {
  invariant(first >= 0 && count >= 0 && first + count <= size_, "a slice passes the corpus's end");
  Corpus part = *this;
  part.first_ += first;
  part.size_ = count;
  return part;
}

void Corpus::read(std::int64_t first, std::span<std::int32_t> to, int vocabulary) const {
  invariant(first >= 0 && first + std::ssize(to) <= size_, "a read passes the corpus's end");
  for (std::int64_t position = first_ + first; !to.empty();) {
    const auto end = std::ranges::upper_bound(ends_, position);
    const TokenFile& file = *files_[end - ends_.begin()];
    const std::int64_t count = std::min(*end - position, std::ssize(to));
    file.read(position - (*end - file.size()), to.first(count), vocabulary);
    to = to.subspan(count);
    position += count;
  }
}

void Corpus::check(int vocabulary) const {
  const std::int64_t end = std::min<std::int64_t>(size_, 1 << 28);
  std::vector<std::int32_t> chunk(1 << 16);
  for (std::int64_t first = 0; first < end; first += std::ssize(chunk)) {
    read(first, std::span(chunk).first(std::min(std::ssize(chunk), end - first)), vocabulary);
  }
}

}  // namespace octile::io
