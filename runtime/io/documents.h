#pragma once

#include <algorithm>
#include <memory>
#include <span>
#include <vector>

#include "octile/runtime/io/dataset.h"

// Windows that hold several documents. A document runs up to an end token, and through any others
// that directly follow it. A window also starts and ends one.
namespace octile::io {

// Room on the device is fixed, so that a step can be captured.
constexpr int most_documents(int length) { return std::min(length, std::max(128, length / 8)); }

// Packed examples hold end tokens of their own, so the start of each is marked in a bit that no id
// has. Such a token is not scored.
inline constexpr std::int32_t kDocumentStartBit = 1 << 30;
constexpr std::int32_t id_of(std::int32_t token) {
  return (token < 0 ? ~token : token) & ~kDocumentStartBit;
}
constexpr std::int32_t document_start(std::int32_t token) {
  return ~(id_of(token) | kDocumentStartBit);
}

// Another dataset, but no token is scored that follows an end token.
class DocumentWindows final : public FiniteDataset {
 public:
  DocumentWindows(std::shared_ptr<const Dataset> windows, std::int64_t size,
                  std::vector<std::int32_t> end_tokens);

  [[nodiscard]] std::int64_t size() const override { return size_; }
  // Documents beyond the most that a window may hold are not scored, and cost one notice.
  void read(std::int64_t index, std::span<std::int32_t> window) const override;

 private:
  std::shared_ptr<const Dataset> windows_;
  std::int64_t size_;
  std::vector<std::int32_t> end_tokens_;
};

// Of the inputs of such windows, taken as one row of tokens.
struct DocumentLayout {
  std::vector<std::int32_t> cu_seqlens;  // filled up with empty documents to the most there can be
  std::vector<std::int32_t> positions;   // of each token in its document
};

DocumentLayout lay_out_documents(std::span<const std::int32_t> windows, int length,
                                 const std::vector<std::int32_t>& end_tokens);

}  // namespace octile::io
