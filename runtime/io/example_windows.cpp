#include "octile/runtime/io/example_windows.h"

#include <algorithm>
#include <map>

#include "octile/compiler/support/error.h"
#include "octile/runtime/io/documents.h"
#include "octile/runtime/io/file_watch.h"

namespace octile::io {
namespace {

// Saved runs depend on this exact order.
std::vector<std::vector<Example>> best_fit_decreasing(const std::vector<Example>& examples,
                                                      int length) {
  std::vector<std::pair<std::int64_t, const Example*>> longest_first;
  longest_first.reserve(examples.size());
  for (const Example& example : examples)
    longest_first.emplace_back(-std::ssize(example.tokens), &example);
  std::ranges::sort(longest_first);

  std::vector<std::vector<Example>> windows;
  std::multimap<std::size_t, std::size_t> by_room;
  for (const auto& entry : longest_first) {
    const Example& example = *entry.second;
    auto tightest = by_room.lower_bound(example.tokens.size());
    if (tightest == by_room.end()) {
      tightest = by_room.emplace(length + 1, windows.size());
      windows.emplace_back();
    }
    const auto [room, index] = *tightest;
    by_room.erase(tightest);
    windows[index].push_back(example);
    if (std::ssize(windows[index]) < most_documents(length)) {
      by_room.emplace(room - example.tokens.size(), index);
    }
  }
  return windows;
}

}  // namespace

ExampleWindows::ExampleWindows(Examples examples, int length, bool pack)
    : FiniteDataset(length), examples_(std::move(examples)), starts_{0} {
  for (const Example& example : examples_.list) {
    invariant(std::ssize(example.tokens) <= length + 1, "an example is longer than its window");
  }
  if (!pack) {
    for (std::int64_t end = 1; end <= examples_.size(); ++end) starts_.push_back(end);
    return;
  }
  for (const auto& window : best_fit_decreasing(std::exchange(examples_.list, {}), length)) {
    examples_.list.insert(examples_.list.end(), window.begin(), window.end());
    starts_.push_back(examples_.size());
  }
}

void ExampleWindows::read(std::int64_t index, std::span<std::int32_t> window) const {
  std::ranges::fill(window, ~0);
  for (std::int64_t i = starts_.at(index); i < starts_.at(index + 1); ++i) {
    const Example& example = examples_.list[i];
    const auto copy = [&] { std::ranges::copy(example.tokens, window.begin()); };
    if (example.watch != nullptr) {
      example.watch->read(copy);
    } else {
      copy();
    }
    if (i != starts_[index]) window.front() = document_start(window.front());
    window = window.subspan(example.tokens.size());
  }
}

}  // namespace octile::io
