#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace octile::io {

// A text in which each CRLF reads as LF. It may be a mapped file, so it is indexed and not copied.
class CrlfText {
 public:
  explicit CrlfText(std::string_view stored);

  [[nodiscard]] std::int64_t size() const { return size_; }
  [[nodiscard]] std::string read(std::int64_t first, std::size_t count) const;

 private:
  [[nodiscard]] bool is_kept(std::size_t offset) const;

  std::string_view stored_;
  std::vector<std::int64_t> starts_;  // of each block of the stored text, in the text as it reads
  std::int64_t size_ = 0;
};

}  // namespace octile::io
