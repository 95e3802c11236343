#include "octile/runtime/io/crlf_text.h"

#include <algorithm>

namespace octile::io {
namespace {

constexpr std::size_t kBlockBytes = 4096;

}  // namespace

CrlfText::CrlfText(std::string_view stored) : stored_(stored) {
  for (std::size_t offset = 0; offset < stored.size(); ++offset) {
    if (offset % kBlockBytes == 0) starts_.push_back(size_);
    if (is_kept(offset)) ++size_;
  }
}

bool CrlfText::is_kept(std::size_t offset) const {
  return stored_[offset] != '\r' || !stored_.substr(offset).starts_with("\r\n");
}

std::string CrlfText::read(std::int64_t first, std::size_t count) const {
  const std::size_t block = std::ranges::upper_bound(starts_, first) - starts_.begin() - 1;
  std::int64_t position = starts_[block];
  std::string text;
  text.reserve(count);
  for (std::size_t offset = block * kBlockBytes; text.size() < count && offset < stored_.size();
       ++offset) {
    if (is_kept(offset) && position++ >= first) text.push_back(stored_[offset]);
  }
  text.resize(count);  // if the file has changed since it was indexed
  return text;
}

}  // namespace octile::io
