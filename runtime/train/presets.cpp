#include "octile/runtime/train/presets.h"

#include <algorithm>
#include <array>

#include "octile/compiler/support/text.h"

namespace octile::train {
namespace {

struct Preset {
  std::string_view name;
  models::ModelSettings model;
  int batch;
  float rate;
  bool fp8_head = false;
};

models::ModelSettings gated(const char* family, models::ModelSettings model, int kv_heads,
                            int hidden) {
  model.family = family;
  model.kv_heads = kv_heads;
  model.hidden = hidden;
  return model;
}

// The first members are the vocabulary, positions, width, heads, layers and a tied head.
const std::array<Preset, 7> kPresets = {{
    {"tiny", {96, 32, 64, 2, 2, false}, 16, 3e-3F},
    {"tutorial", {96, 256, 768, 12, 4, false}, 16, 3e-4F},
    {"gpt2", {50257, 1024, 768, 12, 12, true}, 32, 3e-4F},
    {"wide", {50257, 2048, 2048, 16, 12, true}, 8, 3e-4F},
    {"llama-1b", gated("llama", {128256, 2048, 2048, 32, 16, true}, 8, 8192), 8, 3e-4F, true},
    {"llama-8b-quarter", gated("llama", {32000, 8192, 4096, 32, 8, false}, 8, 14336), 2, 3e-4F,
     true},
    {"moe", gated("mixtral", {32000, 4096, 2048, 16, 6, false, 64, 8}, 4, 768), 4, 3e-4F, true},
}};

}  // namespace

std::vector<std::string> preset_names() {
  std::vector<std::string> names;
  names.reserve(kPresets.size());
  for (const Preset& preset : kPresets) names.emplace_back(preset.name);
  return names;
}

RunConfig preset(std::string_view name, bool with_data) {
  const Preset& chosen = kPresets[index_of_choice("preset", name, preset_names())];
  return {.preset = std::string(chosen.name),
          .model = chosen.model,
          .options = {.recipe = {.fast_accumulation = true},
                      .fp8_head = chosen.fp8_head,
                      .single_pass = true},
          .optimizer = {.clip = with_data ? 1.0F : 0.0F},
          .schedule = {.rate = chosen.rate},
          .steps = with_data ? 1000 : 400,
          .batch = chosen.batch,
          .length = chosen.model.positions};
}

}  // namespace octile::train
