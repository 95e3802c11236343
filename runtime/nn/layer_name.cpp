#include "octile/runtime/nn/layer_name.h"

#include <fnmatch.h>

#include <algorithm>

namespace octile {

std::string qualified(const std::string& layer, std::string_view part) {
  return (layer.empty() ? "" : layer + ".").append(part);
}

std::array<std::string, 4> linears_of_block(int block) {
  const std::string layer = qualified("blocks", std::to_string(block));
  return {layer + ".attention.qkv", layer + ".attention.projection", layer + ".mlp.fc1",
          layer + ".mlp.fc2"};
}

bool pattern_covers(const std::string& pattern, const std::string& layer) {
  return fnmatch(pattern.c_str(), layer.c_str(), 0) == 0 ||
         fnmatch((pattern + ".*").c_str(), layer.c_str(), 0) == 0;
}

bool any_pattern_covers(std::span<const std::string> patterns, const std::string& layer) {
  return std::ranges::any_of(
      patterns, [&](const std::string& pattern) { return pattern_covers(pattern, layer); });
}

}  // namespace octile
