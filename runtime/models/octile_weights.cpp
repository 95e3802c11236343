#include "octile/runtime/models/octile_weights.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <memory>

#include "octile/compiler/support/error.h"
#include "octile/runtime/models/sparsity.h"

namespace octile::models {
namespace {

// What follows the name of a weight, and that of a Linear.
constexpr std::string_view kScaleSuffix = "_inverse_scale", kPositionsSuffix = "_positions";
constexpr std::string_view kInputScaleSuffix = ".input_scale";

float read_scale(const io::StoredTensor& stored, const std::string& path) {
  const bool is_number = stored.element == f32 && stored.extents == Extents{1};
  const float scale = is_number ? HostTensor::of(stored).values().front() : 0;
  require(std::isfinite(scale) && scale > 0, "'{}': tensor '{}' must be one positive f32", path,
          stored.name);
  return scale;
}

// `positions` is null for a dense tensor.
Weight stored_weight(const std::shared_ptr<const io::SafetensorsFile>& file,
                     const io::StoredTensor& stored, float scale,
                     const io::StoredTensor* positions) {
  require(is_float(stored.element), "'{}': tensor '{}' is {}, and weights must be floats",
          file->path(), stored.name, stored.type_name());
  require(!stored.bytes.empty(), "'{}': tensor '{}' is empty", file->path(), stored.name);
  const auto read = [file, &stored, scale] {
    HostTensor tensor = HostTensor::of(stored);
    tensor.inverse_scale = scale;
    return tensor;
  };
  if (positions == nullptr) return {stored.element, stored.extents, read};

  const std::string source = fmt::format("'{}': tensor '{}'", file->path(), positions->name);
  const Extents& kept = stored.extents;
  require(kept.size() == 2 && kept[1] % 2 == 0 && positions->element == i32 &&
              positions->extents == Extents{kept[0], position_words(2 * kept[1])},
          "{} does not fit the values that it places", source);
  return {stored.element, {kept[0], 2 * kept[1]}, [=] {
            std::vector<std::uint32_t> words(positions->bytes.size() / sizeof(std::uint32_t));
            std::memcpy(words.data(), positions->bytes.data(), positions->bytes.size());
            return unpack({read(), std::move(words)}, source);
          }};
}

}  // namespace

OctileWeights read_octile_weights(const std::string& path) {
  const auto file = std::make_shared<const io::SafetensorsFile>(path);
  std::map<std::string, const io::StoredTensor*> left;
  for (const io::StoredTensor& stored : file->tensors()) left[stored.name] = &stored;
  const auto take = [&](const std::string& name, std::string_view suffix) {
    const auto node = left.extract(name + std::string(suffix));
    return node ? node.mapped() : nullptr;
  };

  OctileWeights model;
  for (const io::StoredTensor& stored : file->tensors()) {
    const std::string linear = stored.name.substr(0, stored.name.rfind('.'));
    const std::string name = linear + ".weight";
    if (stored.name != name + kPackedSuffix) continue;
    const auto part = [&](const char* suffix) {
      take(name, suffix);
      return hub_tensor(file, file->at(name + suffix), path);
    };
    std::optional<HubTensor> global_scale;
    if (left.contains(name + kGlobalScaleSuffix)) global_scale = part(kGlobalScaleSuffix);
    model.packed[linear] =
        Fp4Weight::stored(part(kPackedSuffix), part(kBlockScaleSuffix), global_scale);
    model.weights[name] = model.packed[linear].widened();
    require(!left.contains(name), "'{}' has the tensor '{}' both packed and not", path, name);
  }
  // A weight's name sorts before those of its companions.
  while (!left.empty()) {
    const io::StoredTensor& stored = *left.extract(left.begin()).mapped();
    const std::string& name = stored.name;
    if (name.ends_with(kInputScaleSuffix)) {
      model.input_scales[name.substr(0, name.rfind('.'))] = read_scale(stored, path);
      continue;
    }
    const io::StoredTensor* scale = take(name, kScaleSuffix);
    model.weights[name] =
        stored_weight(file, stored, scale != nullptr ? read_scale(*scale, path) : 1,
                      take(name, kPositionsSuffix));
  }
  return model;
}

void write_octile_weights(const std::string& path, const OctileWeights& model,
                          const std::vector<std::string>& sparse) {
  using Bytes = std::span<std::byte>;
  std::vector<io::TensorHeader> headers;
  std::vector<std::function<void(Bytes)>> fills;
  const auto add = [&](std::string name, std::string_view suffix, DType element, Extents extents,
                       const auto& contents) {
    headers.push_back({name.append(suffix), element, std::move(extents)});
    fills.emplace_back(
        [contents](Bytes to) { std::memcpy(to.data(), contents().data(), to.size()); });
  };

  for (const auto& [name, weight] : model.weights) {
    const auto packed = model.packed.find(name.substr(0, name.rfind('.')));
    if (packed != model.packed.end() && name.ends_with(".weight")) {
      for (const auto& [suffix, part] : packed->second.tensors())
        add(name, suffix, part.element, part.extents, [read = part.read] { return read().bytes; });
      continue;
    }
    const Extents& extents = weight.extents;
    const auto read = std::cref(weight.read);
    if (is_fp8(weight.element)) {
      add(name, kScaleSuffix, f32, {1}, [read] { return std::vector{read().inverse_scale}; });
    }
    const auto is_its = [&](const std::string& linear) { return name == linear + ".weight"; };
    if (std::ranges::none_of(sparse, is_its)) {
      add(name, "", weight.element, extents, [read] { return read().bytes; });
      continue;
    }
    add(name, "", weight.element, {extents[0], extents[1] / 2},
        [read] { return pack(read()).kept.bytes; });
    add(name, kPositionsSuffix, i32, {extents[0], position_words(extents[1])},
        [read] { return pack(read()).positions; });
  }
  for (const auto& [linear, scale] : model.input_scales) {
    add(linear, kInputScaleSuffix, f32, {1}, [scale] { return std::vector{scale}; });
  }
  io::write_safetensors(path, headers, [&](std::size_t i, Bytes to) { fills[i](to); });
}

}  // namespace octile::models
