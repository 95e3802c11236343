#include "octile/runtime/models/hub_weights.h"

#include <fmt/format.h>

#include <algorithm>

#include "octile/compiler/support/error.h"
#include "octile/runtime/io/weight_files.h"
#include "octile/runtime/models/hub_names.h"

namespace octile::models {
namespace {

constexpr const char* kTokenTable = "token_embedding.weight";

// Older files hold causal masks and RoPE's frequencies, which `transformers` does not read either.
bool is_derived(std::string_view name) {
  return name.ends_with(".attn.bias") || name.ends_with(".attn.masked_bias") ||
         name.ends_with("rotary_emb.inv_freq");
}

// A model that also takes images holds the text model under one more name.
std::string_view without_prefixes(std::string_view name, std::string_view prefix) {
  for (const std::string_view next : {prefix, std::string_view("language_model."), prefix}) {
    if (name.starts_with(next)) name.remove_prefix(next.size());
  }
  return name;
}

// Hands out each of a folder's tensors once, by its name without the prefix.
class Inventory {
 public:
  Inventory(const io::WeightFiles& files, std::string folder, const std::string& prefix)
      : folder_(std::move(folder)) {
    for (const auto& [name, tensor] : files.tensors()) {
      if (is_derived(name)) continue;
      if (name.starts_with(prefix)) prefix_ = prefix;
      const std::string bare(without_prefixes(name, prefix));
      require(left_.emplace(bare, tensor).second,
              "'{}' has the tensor '{}' both with its prefix and without", folder_, bare);
    }
  }

  [[nodiscard]] bool has(const std::string& name) const { return left_.contains(name); }

  const io::StoredTensor* take(const Placement::Part& part) {
    require(has(part.name), "'{}' has no tensor '{}{}'", folder_,
            part.name == kHubHead ? "" : prefix_, part.name);
    const io::StoredTensor* tensor = left_.extract(part.name).mapped();
    require(tensor->element == f32 || tensor->element == f16 || tensor->element == bf16,
            "'{}': tensor '{}' is {}, and weights must be f32, f16 or bf16", folder_, tensor->name,
            tensor->type_name());
    require(tensor->extents == part.extents,
            "'{}': tensor '{}' is [{}], but config.json makes it [{}]", folder_, tensor->name,
            fmt::join(tensor->extents, ", "), fmt::join(part.extents, ", "));
    return tensor;
  }

  [[nodiscard]] std::vector<std::string> left() const {
    std::vector<std::string> names;
    names.reserve(left_.size());
    for (const auto& [bare, tensor] : left_) names.push_back(tensor->name);
    return names;
  }

 private:
  std::string folder_, prefix_;  // empty unless the files use it
  io::WeightFiles::Tensors left_;
};

Weight gather(const std::shared_ptr<const io::WeightFiles>& files, Inventory& inventory,
              const Placement& placement, const Extents& extents) {
  std::vector<const io::StoredTensor*> parts;
  parts.reserve(placement.parts.size());
  for (const Placement::Part& part : placement.parts) parts.push_back(inventory.take(part));
  const auto is_alike = [&](const auto* part) { return part->element == parts[0]->element; };
  const DType element = std::ranges::all_of(parts, is_alike) ? parts[0]->element : f32;

  Weight weight{element, extents,
                [files, parts, element, extents, transposed = placement.transposed] {
                  if (transposed) return HostTensor::of(*parts[0]).transposed();
                  HostTensor whole{element, extents};
                  const auto append = [&](std::span<const std::byte> bytes) {
                    whole.bytes.insert(whole.bytes.end(), bytes.begin(), bytes.end());
                  };
                  for (const io::StoredTensor* part : parts) {
                    part->element == element ? append(part->bytes)
                                             : append(HostTensor::of(*part).as(element).bytes);
                  }
                  return whole;
                }};
  if (placement.offset != 0) weight.add_to_rows(placement.offset, {1});
  return weight;
}

// Of the ways in which `transformers` saves the parameter, the one that the folder has.
Placement find(const ParameterShape& parameter, const ModelSpec& model, const TensorNames& names,
               const Inventory& inventory) {
  const auto is_there = [&](const Placement& one) { return inventory.has(one.parts[0].name); };
  Placement usual = place(parameter, model, names);
  if (is_there(usual)) return usual;
  Placement other = model.tied_head && parameter.name == kTokenTable
                        ? Placement{{{kHubHead, parameter.extents}}}
                        : place(parameter, model, names, ExpertLayout::stacked);
  return is_there(other) ? other : usual;
}

}  // namespace

HubWeights read_hub_weights(const std::string& folder, const ModelSpec& model,
                            const TensorNames& names) {
  const auto files = std::make_shared<const io::WeightFiles>(folder);
  Inventory inventory(*files, folder, names.prefix);
  Weights weights;
  for (const ParameterShape& parameter : model.parameters()) {
    weights[parameter.name] =
        gather(files, inventory, find(parameter, model, names, inventory), parameter.extents);
  }

  if (inventory.has(kHubHead)) {
    const Weight& table = weights.at(kTokenTable);
    const Weight head = gather(files, inventory, {{{kHubHead, table.extents}}}, table.extents);
    if (head.read().as(table.element).bytes != table.read().bytes) weights["head.weight"] = head;
  }
  return {weights, inventory.left()};
}

void write_hub_weights(const std::string& path, const ModelSpec& model, const TensorNames& names,
                       const Weights& weights) {
  std::vector<io::TensorHeader> headers;
  std::vector<std::optional<Weight>> sources;  // with the first of a parameter's parts
  for (const ParameterShape& parameter : model.parameters()) {
    const Placement placement = place(parameter, model, names);
    Weight weight = weights.at(parameter.name);
    if (placement.offset != 0) weight.add_to_rows(-placement.offset, {1});
    if (placement.transposed) weight.read = [read = weight.read] { return read().transposed(); };
    sources.emplace_back(weight);
    for (const auto& [name, extents] : placement.parts) {
      headers.push_back({(name == kHubHead ? "" : names.prefix) + name, weight.element, extents});
    }
    sources.resize(headers.size());
  }

  HostTensor whole;
  std::size_t written = 0;
  io::write_safetensors(path, headers, [&](std::size_t i, std::span<std::byte> to) {
    if (sources[i]) {
      whole = sources[i]->read();
      written = 0;
    }
    std::copy_n(whole.bytes.begin() + written, to.size(), to.begin());
    written += to.size();
  });
}

}  // namespace octile::models
