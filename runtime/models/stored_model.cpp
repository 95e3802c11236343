#include "octile/runtime/models/stored_model.h"

#include <algorithm>
#include <set>

#include "octile/compiler/support/error.h"
#include "octile/compiler/support/text.h"
#include "octile/runtime/device/out_of_memory.h"
#include "octile/runtime/functional/mx.h"
#include "octile/runtime/memory/dry_run.h"
#include "octile/runtime/models/sparsity.h"

namespace octile::models {
namespace {

void require_room(Device& device, const ModelSpec& spec, const InferenceOptions& options) {
  DryRun dry(device);
  const InferenceModel model(dry.context(), spec, options);
  if (dry.live_bytes() <= device.available_bytes()) return;
  throw OutOfMemory(
      fmt::format("not enough memory: the model takes {} in {}, and the {} has {} free",
                  format_bytes(dry.live_bytes()), precision_name(options), device.name(),
                  format_bytes(device.available_bytes())));
}

void set_input_scales(const Context& context, const StoredModel& stored, InferenceModel& model) {
  for (const auto& [name, tensor] : model.state()) {
    if (!name.ends_with(".input_scale")) continue;
    const auto scale = stored.input_scales.find(name.substr(0, name.rfind('.')));
    require(scale != stored.input_scales.end(), "'{}' has no tensor '{}'", stored.folder, name);
    context.write(tensor, std::vector{scale->second});
  }
}

void set_packed(const Context& context, const Fp4Matrix& matrix, const std::string& name,
                const std::map<std::string, Tensor>& state) {
  const auto [rows, columns] = std::pair(matrix.extents[0], matrix.extents[1]);
  const Tensor codes = context.empty(u8, {rows, columns});
  const Tensor scales = context.empty(u8, {rows, columns / matrix.format.block});
  context.upload(codes, matrix.codes());
  context.upload(scales, matrix.scales);
  pack(context, codes, scales,
       {matrix.format, state.at(name), state.at(name + "_block_scales"), columns});
  if (!matrix.format.has_tensor_scale()) return;
  std::vector<float> factors = matrix.divisors;
  for (float& factor : factors) factor = 1 / factor;
  context.write(state.at(name + "_channel_scales"), factors);
}

// Returns the names of the parameters that it has set.
std::set<std::string> set_quantized(const Context& context, const StoredModel& stored,
                                    InferenceModel& model) {
  std::map<std::string, Tensor> state;
  for (const auto& [name, tensor] : model.state()) state[name] = tensor;
  std::set<std::string> done;
  for (const auto& [linear, weight] : stored.packed) {
    const std::string name = linear + ".weight";
    if (weight.format.name != model.options().weight_format ||
        !state.contains(name + "_block_scales"))
      continue;
    set_packed(context, *weight.read(), name, state);
    done.insert(name);
  }
  for (const auto& [linear, weight] : stored.quantized) {
    const std::string name = linear + ".weight";
    if (!is_fp8(state.at(name).element())) continue;
    context.upload(state.at(name), weight.codes());
    const Tensor& inverse_scale = state.at(name + "_inverse_scale");
    if (weight.scaling == WeightScaling::channel) {
      context.write(inverse_scale, std::vector{1.0F});
      context.write(state.at(name + "_channel_scales"), weight.inverse_scales());
    } else {
      context.write(inverse_scale, weight.inverse_scales());
    }
    done.insert(name);
  }
  return done;
}

bool names_format(const std::string& name) {
  return index_of_choice("precision", name, precision_choices()) >= precision_names().size();
}

}  // namespace

InferenceOptions StoredModel::options(Precision wanted, const Target& target) const {
  InferenceOptions options{.precision = supported_precision(wanted, target),
                           .keep_bf16 = keep_bf16,
                           .fp8_head = fp8_head};
  options.calibrated = options.precision == Precision::fp8 && !input_scales.empty();
  for (const auto& [linear, weight] : quantized) options.weight_scaling[linear] = weight.scaling;
  if (options.precision == Precision::bf16 && !packed.empty())
    options.weight_format = packed.begin()->second.format.name;
  // Where there is no sparse product, pruned weights run dense, with their zeros.
  if (target.is_cpu() || (target.has_bf16_mma() && options.precision != Precision::fp32)) {
    options.sparse = sparse_linears(spec, sparse);
  }
  return options;
}

InferenceOptions StoredModel::named_options(const std::string& name, const Target& target) const {
  if (name.empty()) return options(precision, target);
  const bool is_format = names_format(name);
  InferenceOptions named = options(is_format ? Precision::bf16 : parse_precision(name), target);
  named.weight_format = is_format ? name : "";
  return named;
}

std::vector<std::string> StoredModel::notices_for(const std::string& name,
                                                  const Target& target) const {
  std::vector<std::string> all = notices;
  if (name.empty() || names_format(name)) return all;
  const Precision wanted = parse_precision(name), given = supported_precision(wanted, target);
  if (given != wanted) {
    all.push_back(fmt::format("{} has no {}, so the model runs in {}", target.name(),
                              name_of(wanted), name_of(given)));
  }
  return all;
}

Weights StoredModel::weights_for(Precision wanted) const {
  if (wanted != Precision::fp8 || !rounds_weights) return weights;
  Weights rounded = weights;
  for (auto& [name, weight] : rounded) {
    if (is_fp8(weight.element) || weight.extents.size() != 2) continue;
    weight.read = [stored = weight] { return stored.read().as(bf16).as(stored.element); };
  }
  return rounded;
}

std::unique_ptr<InferenceModel> StoredModel::load(const Context& context,
                                                  const InferenceOptions& options) const {
  require_fit(weights, spec.parameters(), folder);
  require_room(context.device(), spec, options);
  auto model = std::make_unique<InferenceModel>(context, spec, options);
  const std::set<std::string> done = set_quantized(context, *this, *model);
  for (const auto& [name, weight] : weights_for(options.precision)) {
    if (done.contains(name)) continue;
    const Tensor value = staging_for(context, weight);
    weight.read().upload(context, value);
    model->set(context, name, value);
  }
  if (options.calibrated) set_input_scales(context, *this, *model);
  return model;
}

io::Bindings StoredModel::bind() {
  using namespace io::codec;
  io::Bindings all = settings.bind();
  all.insert(all.end(), {{"sparse", list(sparse, "")},
                         {"precision", choice(precision, precision_names())},
                         {"keep_bf16", list(keep_bf16, "")},
                         {"fp8_head", toggle(fp8_head)}});
  return all;
}

std::vector<std::string> precision_choices() {
  std::vector<std::string> names = precision_names();
  std::ranges::move(MxFormat::names(), std::back_inserter(names));
  return names;
}

std::string precision_name(const InferenceOptions& options) {
  return options.weight_format.empty() ? std::string(name_of(options.precision))
                                       : options.weight_format;
}

// Widened, and then scaled by its own amax again, an FP8 weight gets the codes that it had.
Tensor staging_for(const Context& context, const Weight& weight) {
  return context.empty(is_fp8(weight.element) ? f32 : weight.element, weight.extents);
}

}  // namespace octile::models
