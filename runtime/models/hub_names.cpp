#include "octile/runtime/models/hub_names.h"

#include <fmt/format.h>

#include "octile/compiler/support/error.h"
#include "octile/runtime/nn/layer_name.h"

namespace octile::models {
namespace {

const std::vector<std::string>& names_of(const std::string& layer,
                                         const TensorNames::Layers& layers) {
  const auto found = layers.find(layer);
  invariant(found != layers.end(), "a family has no name for the layer " + layer);
  return found->second;
}

// The rows of each of the `count` tensors that `rows` rows of a layer are made of.
std::vector<std::int64_t> sections_of(const std::string& layer, const BlockSpec& block,
                                      std::int64_t rows, std::size_t count) {
  if (layer != "attention.qkv" || count == 1) return std::vector<std::int64_t>(count, rows / count);
  const AttentionHeads heads = block.attention.heads;
  return {heads.query_columns(), heads.keys * heads.size, heads.keys * heads.size};
}

}  // namespace

Placement place(const ParameterShape& parameter, const ModelSpec& model, const TensorNames& names,
                ExpertLayout layout) {
  const ParameterName name(parameter.name);
  const Extents& extents = parameter.extents;
  if (name.layer == "head") return {{{kHubHead, extents}}};

  const bool is_gain = name.layer.ends_with("norm") && name.kind == "weight";
  Placement placement{.offset = is_gain ? names.gain_offset : 0};
  if (!name.block) {
    placement.parts = {
        {names_of(name.layer, names.outside_blocks).front() + "." + name.kind, extents}};
    return placement;
  }

  const BlockSpec& block = model.blocks[*name.block];
  const TensorNames::Layers& mixture =
      layout == ExpertLayout::stacked ? names.in_stacked_mixture : names.in_mixture;
  const bool is_in_mixture = block.mlp.experts.count > 0 && mixture.contains(name.layer);
  const std::vector<std::string>& theirs =
      names_of(name.layer, is_in_mixture ? mixture : names.in_block);
  const std::string in_block = fmt::format("{}{}.", names.blocks, *name.block);

  const bool is_stack = is_in_mixture && name.layer != "mlp.router";
  const int experts = is_stack ? block.mlp.experts.count : 1;
  if (is_stack && layout == ExpertLayout::stacked) {
    return {{{in_block + theirs.front(), {experts, extents[0] / experts, extents[1]}}}};
  }

  placement.transposed = names.transposed && extents.size() == 2;
  const auto sections = sections_of(name.layer, block, extents[0] / experts, theirs.size());
  for (int expert = 0; expert < experts; ++expert) {
    for (std::size_t i = 0; i < theirs.size(); ++i) {
      Extents part = extents;
      part[0] = sections[i];
      if (placement.transposed) std::swap(part[0], part[1]);
      placement.parts.push_back(
          {in_block + fmt::format(fmt::runtime(theirs[i]), expert) + "." + name.kind, part});
    }
  }
  return placement;
}

}  // namespace octile::models
