#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

namespace octile {

// A Linear may join up to three projections, as "qkv" does, and each gets an adapter of its own.
// Their factors are stacked in two parameters: NAME.lora_down, [sections * rank, inputs], and
// NAME.lora_up, [outputs, sections * rank], which is zero outside its diagonal blocks.
struct LoraOptions {
  static constexpr const char *kDown = "lora_down", *kUp = "lora_up";

  int rank = 0;  // 0 for no LoRA
  float scale = 1;
  // For each adapted Linear, by name: how many of its outputs each projection has.
  std::map<std::string, std::vector<std::int64_t>> sections;

  explicit operator bool() const { return rank > 0; }
};

}  // namespace octile
