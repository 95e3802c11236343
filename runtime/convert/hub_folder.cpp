#include "octile/runtime/convert/hub_folder.h"

#include <fmt/format.h>

#include <numeric>
#include <set>

#include "octile/compiler/support/error.h"
#include "octile/runtime/models/hub_fp4.h"
#include "octile/runtime/models/hub_fp8.h"
#include "octile/runtime/models/hub_model.h"
#include "octile/runtime/models/hub_weights.h"

namespace octile::convert {
namespace {

using io::Json;
using models::Extents;
using models::HostTensor;
using models::HubPart;
using models::ScaleGrid;
using models::StoredModel;

constexpr int kWhole = ScaleGrid::kWhole;

std::string without_last(const std::string& name) { return name.substr(0, name.rfind('.')); }

bool is_linear(const HubPart& part) {
  return part.parameter.starts_with("blocks.") && part.weight.extents.size() == 2;
}

// How the FP8 Linears are stored.
struct Fp8Layout {
  Format format;
  WeightScaling scaling;
  bool has_static_inputs;
  // Loaders need whole blocks. Where 128 does not divide every Linear's sides, each scale is
  // repeated for blocks of this size, which does.
  int side = k128x128.columns;

  [[nodiscard]] BlockShape block(int size) const {
    if (scaling == WeightScaling::block) return {size, size};
    return {scaling == WeightScaling::channel ? 1 : kWhole, kWhole};
  }
  // compressed-tensors loads scales in the model's type, so codes must suit the rounded ones.
  [[nodiscard]] DType scale_type() const { return format == Format::fp8 ? f32 : bf16; }
};

Json compressed_tensors_config(const Fp8Layout& layout, const std::vector<std::string>& ignored) {
  const auto e4m3_by = [](const char* strategy, bool is_dynamic, const Json& more = {}) {
    Json format = {{"num_bits", 8},
                   {"type", "float"},
                   {"symmetric", true},
                   {"strategy", strategy},
                   {"dynamic", is_dynamic}};
    if (!more.is_null()) format.update(more);
    return format;
  };
  Json weights = e4m3_by(layout.scaling == WeightScaling::tensor ? "tensor" : "channel", false);
  Json inputs = layout.has_static_inputs ? e4m3_by("tensor", false) : e4m3_by("token", true);
  if (layout.scaling == WeightScaling::block) {
    weights = e4m3_by("block", false, {{"block_structure", {layout.side, layout.side}}});
    inputs = e4m3_by("group", true, {{"group_size", layout.side}});
  }
  const Json group = {
      {"targets", Json::array({"Linear"})}, {"weights", weights}, {"input_activations", inputs}};
  return {{"quant_method", "compressed-tensors"},
          {"format", "float-quantized"},
          {"quantization_status", "compressed"},
          {"ignore", ignored},
          {"config_groups", {{"group_0", group}}}};
}

// vLLM and `transformers` each have their own key for the Linears that are left out.
Json fp8_config(const Fp8Layout& layout, const std::vector<std::string>& ignored) {
  return {{"quant_method", "fp8"},          {"fmt", "e4m3"},
          {"activation_scheme", "dynamic"}, {"weight_block_size", {layout.side, layout.side}},
          {"ignored_layers", ignored},      {"modules_to_not_convert", ignored}};
}

HubPart in_type(HubPart part, DType type) {
  part.weight.element = type;
  part.weight.read = [read = part.weight.read, type] { return read().as(type); };
  return part;
}

HubPart codes_of(HubPart part, const Fp8Layout& layout, const InputMoments* moments) {
  part.weight.element = e4m3;
  part.weight.read = [read = part.weight.read, layout, moments] {
    const HostTensor wide = read();
    const auto grid =
        ScaleGrid::from_amax(wide, layout.block(k128x128.columns), layout.scale_type());
    return moments != nullptr ? round_with_feedback(wide, grid, *moments) : grid.quantize(wide);
  };
  return part;
}

HubPart scales_of(const HubPart& part, const Fp8Layout& layout) {
  const BlockShape listed = layout.block(layout.side);
  const Extents extents = layout.scaling == WeightScaling::tensor
                              ? Extents{1}
                              : ScaleGrid::extents(part.weight.extents, listed);
  const DType type = layout.scale_type();
  return {part.name + (layout.format == Format::fp8 ? "_scale_inv" : "_scale"),
          part.parameter,
          {type, extents, [=, read = part.weight.read] {
             const auto grid = ScaleGrid::from_amax(read(), layout.block(k128x128.columns), type);
             return HostTensor::of(type, extents, grid.subdivided(listed).scales);
           }}};
}

HubPart input_scale_of(const HubPart& part, DType type, float scale) {
  return {without_last(part.name) + ".input_scale",
          part.parameter,
          {type, {1}, [=] { return HostTensor::of(type, {1}, {1 / scale}); }}};
}

// Puts the model's FP8 Linears in FP8 and the rest in BF16. Returns the quantization_config.
Json quantize(std::vector<HubPart>& parts, const StoredModel& model, const ConvertOptions& options,
              const std::map<std::string, InputMoments>& moments) {
  std::set<std::string> linears;
  for (const auto& linear : model.spec.linears({"*"})) linears.insert(linear.name + ".weight");
  for (const auto& linear : model.spec.linears(model.keep_bf16))
    linears.erase(linear.name + ".weight");

  const WeightScaling usual =
      options.format == Format::fp8 ? WeightScaling::block : WeightScaling::channel;
  Fp8Layout layout{options.format, options.weight_scaling.value_or(usual), options.static_scales};
  for (const HubPart& part : parts) {
    if (!linears.contains(part.parameter)) continue;
    for (const std::int64_t extent : part.weight.extents)
      layout.side = std::gcd(layout.side, extent);
  }

  std::vector<HubPart> stored;
  std::vector<std::string> ignored = {"lm_head"};
  for (const HubPart& part : parts) {
    if (!linears.contains(part.parameter)) {
      stored.push_back(in_type(part, bf16));
      if (is_linear(part)) ignored.push_back(without_last(part.name));
      continue;
    }
    const std::string linear = without_last(part.parameter);
    stored.push_back(scales_of(part, layout));
    stored.push_back(
        codes_of(part, layout, moments.contains(linear) ? &moments.at(linear) : nullptr));
    if (layout.has_static_inputs)
      stored.push_back(input_scale_of(part, layout.scale_type(), model.input_scales.at(linear)));
  }
  parts = std::move(stored);
  return options.format == Format::fp8 ? fp8_config(layout, ignored)
                                       : compressed_tensors_config(layout, ignored);
}

// The same for a model whose Linears are in FP4 already. The parts of one share its tensor scale,
// which servers that join them need.
Json pack(std::vector<HubPart>& parts, const StoredModel& model, const MxFormat& format) {
  std::vector<HubPart> stored;
  std::vector<std::string> ignored = {"lm_head"};
  std::map<std::string, std::int64_t> rows_done;
  for (const HubPart& part : parts) {
    const auto whole = model.packed.find(without_last(part.parameter));
    if (whole == model.packed.end() || !is_linear(part)) {
      stored.push_back(in_type(part, bf16));
      if (is_linear(part)) ignored.push_back(without_last(part.name));
      continue;
    }
    const Extents& extents = part.weight.extents;
    const std::int64_t first =
        std::exchange(rows_done[whole->first], rows_done[whole->first] + extents[0]);
    for (const auto& [suffix, tensor] : whole->second.rows(first, extents[0]).tensors())
      stored.push_back({part.name + suffix, part.parameter, tensor});
  }
  parts = std::move(stored);
  return models::fp4_config(format, ignored);
}

}  // namespace

void require_hub_form(const StoredModel& model, const ConvertOptions& options) {
  require(model.settings.has_hub_form(),
          "transformers has no GPT-2 with experts or with grouped heads; leave out --format");
  require(options.precision.has_value(), "a Hugging Face folder needs a precision");
  const bool to_fp8 = options.precision == Precision::fp8;
  require(!options.fp4 || options.format == Format::compressed_tensors,
          "this --format cannot hold {}; give --format compressed-tensors, or none",
          options.fp4.name);
  if (options.format == Format::transformers) {
    require(!to_fp8,
            "--format transformers holds bf16 or fp32; for fp8, give --format compressed-tensors "
            "or --format fp8");
    return;
  }
  require(to_fp8 || options.fp4,
          "this --format holds fp8; for bf16 or fp32, give --format transformers");
  require(!model.settings.model_family().names.transposed,
          "in transformers, {} has no Linear layers for this --format to quantise; leave out "
          "--format, or give --format transformers and no --precision",
          model.settings.family);
  require(!options.static_scales ||
              (options.format != Format::fp8 && options.weight_scaling != WeightScaling::block),
          "--static-scales does not go with weights that are scaled by block");
}

void write_hub_folder(const StoredModel& model, const ConvertOptions& options,
                      const std::map<std::string, InputMoments>& moments,
                      const std::string& folder) {
  const DType wide = activation_type(model.precision);
  Json config =
      Json::parse(models::hub_config_text(model.settings.to_hub_config(), model.end_tokens));
  config["torch_dtype"] = wide == f32 ? "float32" : "bfloat16";

  std::vector<HubPart> parts = models::hub_parts(model.spec, model.settings.model_family().names,
                                                 model.weights_for(model.precision));
  if (options.fp4) {
    config[models::kQuantizationKey] = pack(parts, model, options.fp4);
  } else if (model.precision == Precision::fp8) {
    config[models::kQuantizationKey] = quantize(parts, model, options, moments);
  } else {
    for (HubPart& part : parts) part = in_type(part, wide);
  }
  models::write_hub_parts(io::file_in(folder, "model.safetensors"), parts);

  io::write_file(io::file_in(folder, models::kConfigFile), io::to_text(config, 2) + "\n");
  const std::string generation = io::file_in(model.settings_folder(), models::kGenerationFile);
  if (io::exists(generation)) {
    io::write_file(io::file_in(folder, models::kGenerationFile), io::MappedFile(generation).text());
  }
  if (model.tokenizer) model.tokenizer->save(folder);
}

}  // namespace octile::convert
