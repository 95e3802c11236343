#include "octile/runtime/io/documents.h"

#include <fmt/format.h>

#include <mutex>

#include "octile/compiler/support/notice.h"

namespace octile::io {
namespace {

bool is_end(std::int32_t token, const std::vector<std::int32_t>& end_tokens) {
  return std::ranges::count(end_tokens, id_of(token)) > 0;
}

bool starts_document(std::span<const std::int32_t> window, int at,
                     const std::vector<std::int32_t>& end_tokens) {
  return at == 0 || window[at] == document_start(window[at]) ||
         (is_end(window[at - 1], end_tokens) && !is_end(window[at], end_tokens));
}

void note_crowded_window(int length, int documents) {
  static std::once_flag once;
  std::call_once(once, [&] {
    print_notice(fmt::format(
        "a window of {} tokens holds {} documents, and only the first {} of such a window are "
        "scored; if many are like it, check the end token or lower --seq",
        length, documents, most_documents(length)));
  });
}

}  // namespace

DocumentWindows::DocumentWindows(std::shared_ptr<const Dataset> windows, std::int64_t size,
                                 std::vector<std::int32_t> end_tokens)
    : FiniteDataset(windows->length()),
      windows_(std::move(windows)),
      size_(size),
      end_tokens_(std::move(end_tokens)) {}

void DocumentWindows::read(std::int64_t index, std::span<std::int32_t> window) const {
  windows_->read(index, window);
  const int most = most_documents(length());
  int documents = 0;
  for (int at = 0; at < length(); ++at) {
    documents += starts_document(window, at, end_tokens_) ? 1 : 0;
    if (is_end(window[at], end_tokens_) || documents > most) window[at + 1] = ~window[at + 1];
  }
  if (documents > most) note_crowded_window(length(), documents);
}

DocumentLayout lay_out_documents(std::span<const std::int32_t> windows, int length,
                                 const std::vector<std::int32_t>& end_tokens) {
  const std::size_t count = windows.size() / (length + 1);
  DocumentLayout layout;
  for (std::size_t i = 0; i < count; ++i) {
    const std::span window = windows.subspan(i * (length + 1), length);
    // What does not fit joins the last document, whose own tokens come first and cannot see it.
    int room = most_documents(length);
    for (int at = 0; at < length; ++at) {
      const auto row = static_cast<std::int32_t>(layout.positions.size());
      if (starts_document(window, at, end_tokens) && room-- > 0) layout.cu_seqlens.push_back(row);
      layout.positions.push_back(row - layout.cu_seqlens.back());
    }
  }
  layout.cu_seqlens.resize(count * most_documents(length) + 1,
                           static_cast<std::int32_t>(layout.positions.size()));
  return layout;
}

}  // namespace octile::io
