#pragma once

#include <cstdint>
#include <functional>
#include <set>
#include <string>
#include <vector>

#include "octile/runtime/io/dataset.h"

// Data for fine-tuning, as JSON Lines: {"prompt": "...", "completion": "..."}.
namespace octile::io {

struct Example {
  std::vector<std::int32_t> tokens;
  std::int64_t prompt_length = 0;  // these tokens are not scored
  std::string source;              // "line 3 of 'a.jsonl'"
};

// Whether the file is text that is named as JSON Lines, or whose first object has a prompt.
bool holds_examples(const TokenFile& file);

// Each line but the blank ones, as `encode` gives it. Adds any other keys to `unused_keys`.
using ExampleEncoder = std::function<Example(
    const std::string& prompt, const std::string& completion, const std::string& source)>;
std::vector<Example> read_examples(const TokenFile& file, const ExampleEncoder& encode,
                                   std::set<std::string>& unused_keys);

// A window for each example, padded with tokens that are not scored.
class ExampleWindows final : public FiniteDataset {
 public:
  // Rejects an example that does not fit.
  ExampleWindows(std::vector<Example> examples, int length);

  [[nodiscard]] std::int64_t size() const override { return std::ssize(examples_); }
  void read(std::int64_t index, std::span<std::int32_t> window) const override;

 private:
  std::vector<Example> examples_;
};

}  // namespace octile::io
