#pragma once

#include "octile/runtime/io/dataset.h"
#include "octile/runtime/io/examples.h"

namespace octile::io {

// Windows of whole examples, padded with tokens that are not scored. The examples must fit.
class ExampleWindows final : public FiniteDataset {
 public:
  // One example in each, or if they are to be packed, as many as best-fit decreasing finds room
  // for. All but a window's first then begin with a document_start().
  ExampleWindows(Examples examples, int length, bool pack);

  [[nodiscard]] std::int64_t size() const override { return std::ssize(starts_) - 1; }
  // Whether any window has several examples.
  [[nodiscard]] bool is_packed() const { return size() < examples_.size(); }
  void read(std::int64_t index, std::span<std::int32_t> window) const override;

 private:
  Examples examples_;                 // in the order of their windows
  std::vector<std::int64_t> starts_;  // of each window among those, and the end of the last
};

}  // namespace octile::io
