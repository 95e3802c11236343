#include "octile/runtime/models/hub_tensors.h"

#include <fmt/format.h>

#include "octile/compiler/support/error.h"
#include "octile/runtime/io/weight_files.h"
#include "octile/runtime/models/hub_names.h"

namespace octile::models {
namespace {

// Older files hold causal masks and RoPE's frequencies, which `transformers` does not read either.
bool is_derived(std::string_view name) {
  return name.ends_with(".attn.bias") || name.ends_with(".attn.masked_bias") ||
         name.ends_with("rotary_emb.inv_freq");
}

}  // namespace

void HubTensor::require_wide() const {
  require(element == f32 || element == f16 || element == bf16,
          "'{}': tensor '{}' is {}, and weights must be f32, f16 or bf16", folder, name, type);
}

void HubTensor::require_extents(const Extents& wanted) const {
  require(extents == wanted, "'{}': tensor '{}' is [{}], but config.json makes it [{}]", folder,
          name, fmt::join(extents, ", "), fmt::join(wanted, ", "));
}

HubTensor hub_tensor(std::shared_ptr<const void> owner, const io::StoredTensor& stored,
                     std::string folder) {
  const std::shared_ptr<const io::StoredTensor> kept(std::move(owner), &stored);
  return {{stored.element, stored.extents, [kept] { return HostTensor::of(*kept); }},
          std::move(folder),
          stored.name,
          std::string(stored.type_name())};
}

HubTensors::HubTensors(const std::string& folder, std::string prefix)
    : folder_(folder), prefix_(std::move(prefix)) {
  const auto files = std::make_shared<const io::WeightFiles>(folder);
  for (const auto& [name, tensor] : files->tensors()) {
    if (is_derived(name)) continue;
    uses_prefix_ = uses_prefix_ || name.starts_with(prefix_);
    const std::string bare = without_prefix(name);
    require(left_.emplace(bare, hub_tensor(files, *tensor, folder)).second,
            "'{}' has the tensor '{}' both with its prefix and without", folder, bare);
  }
}

// A model that also takes images holds the text model under one more name.
std::string HubTensors::without_prefix(std::string_view name) const {
  const std::string_view prefix = prefix_;
  for (const std::string_view next : {prefix, std::string_view("language_model."), prefix}) {
    if (name.starts_with(next)) name.remove_prefix(next.size());
  }
  return std::string(name);
}

HubTensor HubTensors::take(const std::string& name) {
  require(has(name), "'{}' has no tensor '{}{}'", folder_,
          uses_prefix_ && name != kHubHead ? prefix_ : "", name);
  return std::move(left_.extract(name).mapped());
}

void HubTensors::put(const std::string& name, HubTensor tensor) { left_[name] = std::move(tensor); }

}  // namespace octile::models
