#include "octile/runtime/models/hub_fp4.h"

#include <fmt/format.h>

#include "octile/compiler/support/error.h"
#include "octile/runtime/models/hub_model.h"
#include "octile/runtime/models/stored_parts.h"

namespace octile::models {
namespace {

std::string hub_name(const MxFormat& format) {
  return fmt::format("{}-pack-quantized", format.name);
}

MxFormat format_of(const io::JsonView& config) {
  if (config.is_null() || !config["format"].is_text()) return {};
  for (const MxFormat& format : {kNvfp4, kMxfp4}) {
    if (config["format"].text() == hub_name(format)) return format;
  }
  return {};
}

Fp4Weight joined(const std::vector<Fp4Weight>& parts, const Extents& whole) {
  return {parts.front().format, whole, [parts] {
            auto matrix = std::make_shared<Fp4Matrix>(*parts.front().read());
            for (const Fp4Weight& part : std::span(parts).subspan(1)) matrix->append(*part.read());
            return matrix;
          }};
}

}  // namespace

bool is_fp4_checkpoint(const io::JsonView& quantization_config) {
  return static_cast<bool>(format_of(quantization_config));
}

Fp4Checkpoint dequantize_fp4(HubTensors& tensors, const io::JsonView& quantization_config) {
  const io::JsonView& config = quantization_config;
  const MxFormat format = format_of(config);
  if (!format) return {};
  config["quant_method"].require_one_of({R"("compressed-tensors")"});
  config["sparsity_config"]["format"].require_one_of({"null", R"("dense")"});
  config["transform_config"].require_one_of({"null", "{}"});

  Fp4Checkpoint checkpoint;
  for (const std::string& name : config["config_groups"].keys()) {
    const io::JsonView group = config["config_groups"][name], weights = group["weights"];
    group["output_activations"].require_one_of({"null"});
    weights["type"].require_one_of({R"("float")"});
    weights["num_bits"].require_one_of({"4"});
    weights["symmetric"].require_one_of({"null", "true"});
    weights["group_size"].require_one_of({std::to_string(format.block)});
    weights["actorder"].require_one_of({"null", "false", R"("weight")", R"("static")"});
    checkpoint.quantizes_inputs |= !group["input_activations"].is_null();
  }

  std::vector<std::string> linears;
  for (const auto& [name, tensor] : tensors.all()) {
    if (name.ends_with(std::string(".weight") + kPackedSuffix))
      linears.push_back(name.substr(0, name.rfind('.')));
  }
  for (const std::string& linear : linears) {
    const std::string name = linear + ".weight";
    HubTensor tensor = tensors.take(name + kPackedSuffix);
    const HubTensor scales = tensors.take(name + kBlockScaleSuffix);
    std::optional<HubTensor> global_scale;
    if (format.has_tensor_scale()) global_scale = tensors.take(name + kGlobalScaleSuffix);
    if (tensors.has(linear + ".input_global_scale")) tensors.take(linear + ".input_global_scale");

    const Fp4Weight& weight = checkpoint.tensors[name] =
        Fp4Weight::stored(tensor, scales, global_scale);
    static_cast<Weight&>(tensor) = weight.widened();
    tensors.put(name, std::move(tensor));
  }
  return checkpoint;
}

void adopt_fp4(StoredModel& model, const Fp4Checkpoint& checkpoint) {
  if (checkpoint.tensors.empty()) return;
  for (const ModelSpec::BlockLinear& linear : model.spec.linears({"*"})) {
    if (const StoredParts parts(model, linear.name, checkpoint.tensors); parts.are_whole) {
      model.packed[linear.name] =
          joined(parts.found, model.weights.at(linear.name + ".weight").extents);
    } else {
      model.keep_bf16.push_back(linear.name);
    }
  }
  if (!checkpoint.quantizes_inputs) return;
  model.notices.push_back(
      fmt::format("'{}' asks for 4-bit inputs too, but Octile leaves the Linears' inputs in BF16",
                  model.folder));
}

io::Json fp4_config(const MxFormat& format, const std::vector<std::string>& ignored) {
  const bool is_nvfp4 = format.has_tensor_scale();
  const io::Json weights = {{"num_bits", format.element.bits()},
                            {"type", "float"},
                            {"symmetric", true},
                            {"strategy", is_nvfp4 ? "tensor_group" : "group"},
                            {"group_size", format.block},
                            {"dynamic", false},
                            {"scale_dtype", is_nvfp4 ? "torch.float8_e4m3fn" : "torch.uint8"}};
  const io::Json group = {{"targets", io::Json::array({"Linear"})}, {"weights", weights}};
  return {{"quant_method", "compressed-tensors"},
          {"format", hub_name(format)},
          {"quantization_status", "compressed"},
          {"ignore", ignored},
          {"config_groups", {{"group_0", group}}}};
}

}  // namespace octile::models
