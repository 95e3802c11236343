#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>

// Layers have dotted names, such as "blocks.3.mlp.fc1", which users choose among by shell patterns.
namespace octile {

// The name of a part of `layer`, which is empty for a whole model.
std::string qualified(const std::string& layer, std::string_view part);

// "blocks.3.mlp.fc1.bias" is block 3, the layer "mlp.fc1" and the kind "bias".
struct ParameterName {
  explicit ParameterName(std::string_view whole);

  std::optional<int> block;
  std::string layer, kind;
};

// Whether the pattern matches the layer's name, or that of a layer around it.
bool pattern_covers(const std::string& pattern, const std::string& layer);
bool any_pattern_covers(std::span<const std::string> patterns, const std::string& layer);

}  // namespace octile
