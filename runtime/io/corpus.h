#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "octile/runtime/io/token_file.h"

namespace octile::io {

// Files joined end to end, or a stretch of that.
class Corpus {
 public:
  // Rejects a mixture of text and token ids.
  explicit Corpus(const std::vector<std::string>& paths);
  explicit Corpus(std::vector<std::shared_ptr<const TokenFile>> files);

  [[nodiscard]] std::int64_t size() const { return size_; }
  [[nodiscard]] bool is_text() const { return files_.front()->is_text(); }
  [[nodiscard]] std::string_view encoding() const { return files_.front()->encoding(); }
  // "'a.txt'", or "'a.txt' with 2 more".
  [[nodiscard]] std::string name() const;
  [[nodiscard]] Corpus slice(std::int64_t first, std::int64_t count) const;

  // Both reject an id that is not below `vocabulary`. `check` looks at the first 2^28 tokens, to
  // fail early without reading all of a huge corpus.
  void read(std::int64_t first, std::span<std::int32_t> to, int vocabulary) const;
  void check(int vocabulary) const;

 private:
  std::vector<std::shared_ptr<const TokenFile>> files_;
  std::vector<std::int64_t> ends_;  // of each file, in the whole
  std::int64_t first_ = 0, size_ = 0;
};

}  // namespace octile::io
