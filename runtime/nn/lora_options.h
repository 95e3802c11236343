#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

namespace octile {

// A Linear may join up to three projections, as "qkv" does, and each can have an adapter of its
// own. Their factors are stacked in two parameters: NAME.lora_down, [sections * rank, inputs], and
// NAME.lora_up, [outputs, sections * rank], which is zero outside its diagonal blocks.
struct LoraOptions {
  static constexpr const char *kDown = "lora_down", *kUp = "lora_up";

  struct Section {
    std::int64_t first_output, outputs;
  };

  int rank = 0;  // 0 for no LoRA
  float scale = 1;
  // For each adapted Linear, by name: its adapted projections, in order.
  std::map<std::string, std::vector<Section>> sections;

  explicit operator bool() const { return rank > 0; }
};

}  // namespace octile
