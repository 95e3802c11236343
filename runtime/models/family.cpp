#include "octile/runtime/models/family.h"

#include <fmt/format.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "octile/compiler/support/text.h"

namespace octile::models {

// Each is in its own file, under families/.
ModelFamily gpt2_family(), llama_family(), mistral_family(), mixtral_family(), qwen2_family(),
    qwen3_family(), qwen3_moe_family(), gemma2_family(), gemma3_family(), phi3_family(),
    smollm3_family(), olmo2_family(), granite_family();

std::span<const ModelFamily> families() {
  static const std::vector kFamilies = {
      gpt2_family(),    llama_family(),     mistral_family(), mixtral_family(), qwen2_family(),
      qwen3_family(),   qwen3_moe_family(), gemma2_family(),  gemma3_family(),  phi3_family(),
      smollm3_family(), olmo2_family(),     granite_family()};
  return kFamilies;
}

namespace {

// By how its name starts, and by how few of its keys the config lacks. Of equals, the first counts.
int likeness(const ModelFamily& family, const std::string& model_type, const io::JsonView& config) {
  constexpr int kShortestStem = 3, kPerLetter = 4;
  const int stem = std::ranges::mismatch(family.name, model_type).in1 - family.name.begin();
  int score = stem >= kShortestStem ? kPerLetter * stem : 0;
  const io::Json defaults = io::Json::parse(family.defaults);
  for (const auto& item : defaults.items()) score -= config[item.key()].is_null() ? 1 : 0;
  return score;
}

}  // namespace

std::vector<std::string> family_names() {
  std::vector<std::string> names(families().size());
  std::ranges::transform(families(), names.begin(), &ModelFamily::name);
  return names;
}

const ModelFamily& family_named(std::string_view name) {
  return families()[index_of_choice("family", name, family_names())];
}

const ModelFamily& family_of(const io::JsonView& config) {
  const std::string model_type = config["model_type"].text();
  const auto found = std::ranges::find(families(), model_type, &ModelFamily::model_type);
  if (found != families().end()) return *found;

  const ModelFamily& nearest = *std::ranges::max_element(
      families(), {},
      [&](const ModelFamily& family) { return likeness(family, model_type, config); });
  constexpr int kMostQuoted = 60;
  config["model_type"].reject(
      fmt::format("is {}, which Octile does not support; the nearest family that it has is {}",
                  io::to_text(model_type.substr(0, kMostQuoted)), nearest.name));
}

}  // namespace octile::models
