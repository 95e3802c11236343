#include "octile/runtime/models/hub_weights.h"

#include <algorithm>

#include "octile/runtime/models/hub_names.h"

namespace octile::models {
namespace {

constexpr const char* kTokenTable = "token_embedding.weight";

Weight gather(HubTensors& tensors, const Placement& placement, const Extents& extents) {
  std::vector<HubTensor> parts;
  for (const Placement::Part& part : placement.parts) {
    const HubTensor& tensor = parts.emplace_back(tensors.take(part.name));
    tensor.require_wide();
    tensor.require_extents(part.extents);
  }
  const auto is_alike = [&](const Weight& part) { return part.element == parts[0].element; };
  const DType element = std::ranges::all_of(parts, is_alike) ? parts[0].element : f32;

  Weight weight{element, extents, [parts, element, extents, transposed = placement.transposed] {
                  if (transposed) return parts[0].read().transposed();
                  HostTensor whole{element, extents};
                  for (const Weight& part : parts) {
                    HostTensor more = part.read();
                    if (more.element != element) more = more.as(element);
                    if (whole.bytes.empty()) {
                      whole.bytes = std::move(more.bytes);
                    } else {
                      whole.bytes.insert(whole.bytes.end(), more.bytes.begin(), more.bytes.end());
                    }
                  }
                  return whole;
                }};
  if (placement.offset != 0) weight.add_to_rows(placement.offset, {1});
  return weight;
}

// Of the ways in which `transformers` saves the parameter, the one that the folder has.
Placement find(const ParameterShape& parameter, const ModelSpec& model, const TensorNames& names,
               const HubTensors& tensors) {
  const auto is_there = [&](const Placement& one) { return tensors.has(one.parts[0].name); };
  Placement usual = place(parameter, model, names);
  if (is_there(usual)) return usual;
  Placement other = model.tied_head && parameter.name == kTokenTable
                        ? Placement{{{kHubHead, parameter.extents}}}
                        : place(parameter, model, names, ExpertLayout::stacked);
  return is_there(other) ? other : usual;
}

// The parameter that was read last, which its parts share.
struct LastRead {
  std::string name;
  HostTensor value;
};

}  // namespace

HubWeights read_hub_weights(HubTensors tensors, const ModelSpec& model, const TensorNames& names) {
  HubWeights found;
  for (const ParameterShape& parameter : model.parameters()) {
    found.weights[parameter.name] =
        gather(tensors, find(parameter, model, names, tensors), parameter.extents);
  }

  if (tensors.has(kHubHead)) {
    const Weight& table = found.weights.at(kTokenTable);
    const Weight head = gather(tensors, {{{kHubHead, table.extents}}}, table.extents);
    if (head.read().as(table.element).bytes != table.read().bytes)
      found.weights["head.weight"] = head;
  }
  for (const auto& [bare, tensor] : tensors.all()) found.unused.push_back(tensor.name);
  return found;
}

std::vector<HubPart> hub_parts(const ModelSpec& model, const TensorNames& names,
                               const Weights& weights) {
  std::vector<HubPart> parts;
  const auto last = std::make_shared<LastRead>();
  for (const ParameterShape& parameter : model.parameters()) {
    const Placement placement = place(parameter, model, names);
    Weight whole = weights.at(parameter.name);
    if (placement.offset != 0) whole.add_to_rows(-placement.offset, {1});
    if (placement.transposed) whole.read = [read = whole.read] { return read().transposed(); };

    std::int64_t first = 0;
    for (const auto& [name, extents] : placement.parts) {
      const std::int64_t bytes =
          extents[0] * (extents.size() == 2 ? extents[1] : 1) * size_of(whole.element);
      const auto read = [=, source = parameter.name] {
        if (last->name != source) *last = {source, whole.read()};
        const auto begin = last->value.bytes.begin() + first;
        return HostTensor{
            whole.element, extents, {begin, begin + bytes}, last->value.inverse_scale};
      };
      parts.push_back({(name == kHubHead ? "" : names.prefix) + name,
                       parameter.name,
                       {whole.element, extents, read}});
      first += bytes;
    }
  }
  return parts;
}

void write_hub_parts(const std::string& path, const std::vector<HubPart>& parts) {
  std::vector<io::TensorHeader> headers;
  headers.reserve(parts.size());
  for (const HubPart& part : parts)
    headers.push_back({part.name, part.weight.element, part.weight.extents});
  io::write_safetensors(path, headers, [&](std::size_t i, std::span<std::byte> to) {
    std::ranges::copy(parts[i].weight.read().bytes, to.begin());
  });
}

}  // namespace octile::models
