#include "octile/runtime/nn/layer_name.h"

#include <fnmatch.h>

#include <algorithm>

namespace octile {

std::string qualified(const std::string& layer, std::string_view part) {
  return (layer.empty() ? "" : layer + ".").append(part);
}

ParameterName::ParameterName(std::string_view whole) {
  constexpr std::string_view kBlocks = "blocks.";
  if (whole.starts_with(kBlocks)) {
    whole.remove_prefix(kBlocks.size());
    block = std::stoi(std::string(whole));
    whole.remove_prefix(whole.find('.') + 1);
  }
  layer = whole.substr(0, whole.rfind('.'));
  kind = whole.substr(whole.rfind('.') + 1);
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
