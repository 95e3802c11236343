#include "octile/runtime/models/hub_fp8.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <optional>

#include "octile/compiler/support/error.h"
#include "octile/runtime/models/hub_config.h"

namespace octile::models {
namespace {

using io::JsonView;

constexpr int kWhole = ScaleGrid::kWhole;

// What a quantization_config allows. Which Linears are FP8 is plain from their tensors.
struct Scheme {
  std::vector<BlockShape> blocks;
  bool quantizes_inputs = false, has_static_inputs = false;
};

BlockShape block_of(const JsonView& sides) {
  const std::vector<JsonView> items = sides.items();
  if (items.size() != 2) sides.reject("must be a list of two sizes");
  return {items[0].integer(1, HubConfig::kLargestSize),
          items[1].integer(1, HubConfig::kLargestSize)};
}

void require_e4m3(const JsonView& format) {
  format["type"].require_one_of({R"("float")"});
  format["num_bits"].require_one_of({"null", "8"});
  format["symmetric"].require_one_of({"null", "true"});
}

Scheme compressed_tensors_scheme(const JsonView& config) {
  config["format"].require_one_of(
      {R"("float-quantized")", R"("naive-quantized")", R"("mixed-precision")"});
  config["sparsity_config"]["format"].require_one_of({"null", R"("dense")"});
  config["transform_config"].require_one_of({"null", "{}"});

  Scheme scheme;
  for (const std::string& name : config["config_groups"].keys()) {
    const JsonView group = config["config_groups"][name];
    const JsonView weights = group["weights"], inputs = group["input_activations"];
    group["output_activations"].require_one_of({"null"});
    require_e4m3(weights);
    weights["strategy"].require_one_of({R"("tensor")", R"("channel")", R"("block")"});
    const std::string& strategy = weights["strategy"].text();
    scheme.blocks.push_back(strategy == "block"
                                ? block_of(weights["block_structure"])
                                : BlockShape{strategy == "channel" ? 1 : kWhole, kWhole});
    if (inputs.is_null()) continue;
    require_e4m3(inputs);
    scheme.quantizes_inputs = true;
    scheme.has_static_inputs = scheme.has_static_inputs || !inputs["dynamic"].boolean(false);
  }
  return scheme;
}

Scheme fp8_scheme(const JsonView& config) {
  const JsonView inputs = config["activation_scheme"], sides = config["weight_block_size"];
  inputs.require_one_of({"null", R"("dynamic")", R"("static")"});
  config["fmt"].require_one_of({"null", R"("e4m3")"});
  return {.blocks = {sides.is_null() ? BlockShape{kWhole, kWhole} : block_of(sides)},
          .quantizes_inputs = true,
          .has_static_inputs = !inputs.is_null() && inputs.text() == "static"};
}

// Writers differ in what they call a scale, but every one of them multiplies the codes.
std::optional<HubTensor> take_either(HubTensors& tensors, const std::string& usual,
                                     const std::string& other) {
  if (!tensors.has(usual) && !tensors.has(other)) return std::nullopt;
  return tensors.take(tensors.has(usual) ? usual : other);
}

std::vector<float> read_scales(const HubTensor& tensor) {
  tensor.require_wide();
  std::vector<float> scales = tensor.read().values();
  require(std::ranges::all_of(scales, [](float x) { return std::isfinite(x) && x >= 0; }),
          "'{}' is damaged: {} holds a scale that is negative, infinite or NaN", tensor.folder,
          tensor.name);
  return scales;
}

ScaleGrid read_grid(const HubTensor& scales, const Extents& matrix, const Scheme& scheme) {
  Extents extents = scales.extents;
  extents.resize(std::max<std::size_t>(extents.size(), 2), 1);
  const auto block = std::ranges::find(
      scheme.blocks, extents, [&](BlockShape shape) { return ScaleGrid::extents(matrix, shape); });
  require(block != scheme.blocks.end(),
          "'{}': tensor '{}' is [{}], which {} does not give a weight of [{}]", scales.folder,
          scales.name, fmt::join(scales.extents, ", "), kQuantizationKey, fmt::join(matrix, ", "));
  return {matrix, *block, read_scales(scales)};
}

Fp8Tensor take_scales(HubTensors& tensors, const std::string& name, const Scheme& scheme) {
  const HubTensor& codes = tensors.all().at(name);
  require(name.ends_with(".weight") && codes.extents.size() == 2,
          "'{}': tensor '{}' is in FP8, which Octile reads only for one Linear's weight",
          codes.folder, codes.name);
  const auto scales = take_either(tensors, name + "_scale", name + "_scale_inv");
  require(scales.has_value(), "'{}' has no tensor '{}_scale' or '{}_scale_inv'", codes.folder,
          codes.name, codes.name);
  Fp8Tensor found{static_cast<const Weight&>(codes), read_grid(*scales, codes.extents, scheme)};

  const std::string linear = name.substr(0, name.rfind('.'));
  const auto input = take_either(tensors, linear + ".input_scale", linear + ".activation_scale");
  if (!input || !scheme.has_static_inputs) return found;
  const std::vector<float> scale = read_scales(*input);
  require(scale.size() == 1 && std::isnormal(scale.front()),
          "'{}': tensor '{}' must be one positive number", input->folder, input->name);
  found.input_scale = scale.front();
  return found;
}

}  // namespace

Fp8Checkpoint dequantize(HubTensors& tensors, const JsonView& quantization_config) {
  if (quantization_config.is_null()) return {};
  const JsonView method = quantization_config["quant_method"];
  method.require_one_of({R"("compressed-tensors")", R"("fp8")"});
  const Scheme scheme = method.text() == "fp8" ? fp8_scheme(quantization_config)
                                               : compressed_tensors_scheme(quantization_config);

  std::vector<std::string> names;
  for (const auto& [name, tensor] : tensors.all()) {
    if (tensor.element == e4m3) names.push_back(name);
  }
  Fp8Checkpoint checkpoint{scheme.quantizes_inputs};
  for (const std::string& name : names) {
    const Fp8Tensor& found = checkpoint.tensors[name] = take_scales(tensors, name, scheme);
    HubTensor wide = tensors.take(name);
    wide.element = f32;
    wide.read = [shared = std::make_shared<const Fp8Tensor>(found)] {
      return shared->grid.dequantize(shared->codes.read());
    };
    tensors.put(name, std::move(wide));
  }
  return checkpoint;
}

}  // namespace octile::models
