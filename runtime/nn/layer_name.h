#pragma once

#include <array>
#include <span>
#include <string>
#include <string_view>

// Layers have dotted names, such as "blocks.3.mlp.fc1", which users choose among by shell patterns.
namespace octile {

// The name of a part of `layer`, which is empty for a whole model.
std::string qualified(const std::string& layer, std::string_view part);

// A router is not among them, since it is always dense and never FP8.
std::array<std::string, 4> linears_of_block(int block);

// Whether the pattern matches the layer's name, or that of a layer around it.
bool pattern_covers(const std::string& pattern, const std::string& layer);
bool any_pattern_covers(std::span<const std::string> patterns, const std::string& layer);

}  // namespace octile
