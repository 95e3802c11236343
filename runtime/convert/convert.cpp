#include "octile/runtime/convert/convert.h"

#include <algorithm>
#include <cmath>

#include "octile/compiler/support/error.h"
#include "octile/runtime/convert/hub_folder.h"
#include "octile/runtime/convert/rounding.h"
#include "octile/runtime/io/new_folder.h"
#include "octile/runtime/io/weight_files.h"
#include "octile/runtime/models/model_folder.h"
#include "octile/runtime/models/sparsity.h"
#include "octile/runtime/nn/layer_name.h"

namespace octile::convert {
namespace {

using models::HostTensor;
using models::StoredModel;
using models::Weight;

std::int64_t stored_bytes(const StoredModel& model) {
  const auto bytes_of = [](const Weight& weight) {
    return weight.extents.front() * (weight.extents.size() == 2 ? weight.extents[1] : 1) *
           size_of(weight.element);
  };
  std::int64_t bytes = 0;
  for (const auto& [name, weight] : model.weights) bytes += bytes_of(weight);
  for (const auto& [linear, weight] : model.packed) {
    bytes -= bytes_of(model.weights.at(linear + ".weight"));
    for (const auto& [suffix, tensor] : weight.tensors()) bytes += bytes_of(tensor);
  }
  for (const std::string& linear : models::sparse_linears(model.spec, model.sparse)) {
    const Weight& weight = model.weights.at(linear + ".weight");
    bytes += weight.extents[0] * models::position_words(weight.extents[1]) * size_of(i32) -
             bytes_of(weight) / 2;
  }
  return bytes;
}

std::int64_t bytes_in(const std::string& hub_folder) {
  const io::WeightFiles files(hub_folder);
  std::int64_t bytes = 0;
  for (const auto& [name, tensor] : files.tensors()) bytes += std::ssize(tensor->bytes);
  return bytes;
}

// Each weight is converted once, however often it is then read.
void hold(Weight& weight, HostTensor value) {
  weight.element = value.element;
  weight.read = [held = std::make_shared<const HostTensor>(std::move(value))] { return *held; };
}

void append_new(std::vector<std::string>& patterns, const std::vector<std::string>& more) {
  for (const std::string& pattern : more) {
    if (std::ranges::count(patterns, pattern) == 0) patterns.push_back(pattern);
  }
}

// For whatever changes the weights' values, or rounds them anew.
void forget_codes(StoredModel& model) {
  model.quantized.clear();
  model.packed.clear();
  model.input_scales.clear();
}

void prune(StoredModel& model, const std::vector<std::string>& patterns) {
  for (const std::string& linear : models::sparse_linears(model.spec, patterns)) {
    Weight& weight = model.weights.at(linear + ".weight");
    weight.read = [read = weight.read] { return models::pruned(read()); };
  }
  append_new(model.sparse, patterns);
  forget_codes(model);
}

void narrow(StoredModel& model, Precision precision, const std::vector<std::string>& keep_bf16) {
  model.precision = precision;
  model.weights = model.weights_for(precision);
  forget_codes(model);
  append_new(model.keep_bf16, keep_bf16);

  std::map<std::string, DType> linears;
  for (const auto& linear : model.spec.linears({"*"})) {
    linears[linear.name + ".weight"] =
        precision == Precision::fp8 ? e4m3 : activation_type(precision);
  }
  for (const auto& linear : model.spec.linears(model.keep_bf16))
    linears.erase(linear.name + ".weight");
  for (auto& [name, weight] : model.weights) {
    if (weight.extents.size() != 2) continue;
    const DType type = linears.contains(name) ? linears[name] : activation_type(precision);
    if (type != weight.element) hold(weight, weight.read().as(type));
  }
}

// Rejects those that the format cannot hold.
std::vector<std::string> fp4_linears(const StoredModel& model, const ConvertOptions& options) {
  const MxFormat& format = options.fp4;
  require(options.sparse.empty() && model.sparse.empty(), "a model cannot be both 2:4 and in {}",
          format.name);
  std::vector<std::string> names;
  for (const auto& linear : model.spec.linears({"*"})) {
    if (any_pattern_covers(model.keep_bf16, linear.name) ||
        any_pattern_covers(options.keep_bf16, linear.name))
      continue;
    const models::Extents& extents = model.weights.at(linear.name + ".weight").extents;
    const std::int64_t inputs = extents[1];
    require(linear.experts <= 1 || extents[0] / linear.experts % 4 == 0,
            "in {} an expert needs a multiple of 4 outputs; leave {} out with --keep-bf16",
            format.name, linear.name);
    require(inputs % format.block == 0,
            "{} needs a multiple of {} inputs, and {} has {}; leave it out with --keep-bf16",
            format.name, format.block, linear.name, inputs);
    names.push_back(linear.name);
  }
  require(!names.empty(), "every Linear is kept in BF16, which leaves none for {}", format.name);
  return names;
}

void hold(StoredModel& model, const std::string& linear, models::Fp4Matrix value) {
  const auto& packed = model.packed[linear] = models::Fp4Weight::holding(std::move(value));
  model.weights.at(linear + ".weight") = packed.widened();
}

class Conversion {
 public:
  Conversion(const Context& context, std::span<const std::int32_t> tokens, int length,
             ConvertObserver& observer)
      : context_(context), tokens_(tokens), length_(length), observer_(observer) {}

  void measure(const std::string& name, const StoredModel& model) {
    measure(name, model, model.quantized.empty() ? stored_bytes(model) : bytes_in(model.folder));
  }

  void measure(const std::string& name, const StoredModel& model, std::int64_t bytes) {
    ConvertStep& step = steps_.emplace_back(ConvertStep{name, bytes});
    if (!tokens_.empty()) {
      step.perplexity =
          std::exp(infer::mean_loss(context_, *load(model), tokens_, length_, progress(name)));
    }
    observer_.on_step(step);
  }

  [[nodiscard]] std::map<std::string, InputMoments> input_moments(const StoredModel& wide) const {
    const auto observed = wide.load(context_, wide.options(Precision::bf16, context_.target()));
    return measure_inputs(context_, *observed, tokens_, length_, progress("calibrating"));
  }

  // `wide` is the model as it was before it was narrowed.
  void calibrate(StoredModel& model, const StoredModel& wide) const {
    const models::Weights sources = wide.weights_for(Precision::fp8);
    for (const auto& [linear, moments] : input_moments(wide)) {
      const std::string name = linear + ".weight";
      Weight& weight = model.weights.at(name);
      if (weight.element != e4m3) continue;
      hold(weight, round_with_feedback(sources.at(name).read(), moments));
    }
  }

  void round_to_fp4(StoredModel& model, const ConvertOptions& options) {
    const StoredModel wide = model;
    const auto source = [&](const std::string& linear) {
      return wide.weights.at(linear + ".weight").read();
    };
    narrow(model, Precision::bf16, options.keep_bf16);
    for (const std::string& linear : fp4_linears(wide, options))
      hold(model, linear, models::Fp4Matrix::of(context_, source(linear), options.fp4));
    measure(std::string(options.fp4.name), model);
    if (tokens_.empty()) return;
    for (const auto& [linear, moments] : input_moments(wide)) {
      if (!model.packed.contains(linear)) continue;
      hold(model, linear,
           round_with_feedback(source(linear), *model.packed.at(linear).read(), moments));
    }
    measure("calibrated", model);
  }

  void fix_input_scales(StoredModel& model) const {
    const std::unique_ptr<InferenceModel> loaded = load(model);
    infer::for_each_window(
        context_, tokens_, length_, progress("finding scales"),
        [&](const Tensor& inputs, const Tensor&) { loaded->calibrate(context_, inputs); });
    for (const auto& [name, tensor] : loaded->state()) {
      if (!name.ends_with(".input_scale")) continue;
      model.input_scales[name.substr(0, name.rfind('.'))] = context_.read_floats(tensor).front();
    }
  }

  [[nodiscard]] const std::vector<ConvertStep>& steps() const { return steps_; }

 private:
  [[nodiscard]] std::unique_ptr<InferenceModel> load(const StoredModel& model) const {
    return model.load(context_, model.options(model.precision, context_.target()));
  }
  [[nodiscard]] infer::TokenProgress progress(const std::string& pass) const {
    return [this, pass](std::int64_t done) { observer_.on_progress(pass, done); };
  }

  const Context& context_;
  std::span<const std::int32_t> tokens_;
  int length_;
  ConvertObserver& observer_;
  std::vector<ConvertStep> steps_;
};

// The one step that is measured is the folder, as it loads once it is written.
void export_model(Conversion& conversion, StoredModel model, const ConvertOptions& options,
                  const io::NewFolder& folder) {
  const Precision precision = *options.precision;
  const bool calibrates = precision == Precision::fp8 && !options.tokens.empty();
  std::map<std::string, InputMoments> moments;
  if (calibrates) moments = conversion.input_moments(model);

  model.precision = precision;
  model.fp8_head = false;
  forget_codes(model);
  append_new(model.keep_bf16, options.keep_bf16);
  if (options.static_scales) conversion.fix_input_scales(model);

  folder.publish([&](const std::string& aside) {
    write_hub_folder(model, options, moments, aside);
    StoredModel written = models::open_model(aside);
    written.precision = precision;
    conversion.measure(std::string(name_of(precision)), written, bytes_in(aside));
  });
}

}  // namespace

std::vector<ConvertStep> shrink(const Context& context, StoredModel model,
                                const ConvertOptions& options, const std::string& out,
                                ConvertObserver& observer) {
  const bool to_fp8 = options.precision == Precision::fp8;
  const bool calibrates = to_fp8 && !options.tokens.empty();
  require(to_fp8 || options.fp4 || options.keep_bf16.empty(),
          "--keep-bf16 needs --precision fp8, nvfp4 or mxfp4");
  require(calibrates || !options.static_scales, "--static-scales needs --precision fp8 and --data");
  require(!calibrates || context.target().has_fp8(),
          "calibration needs FP8, which {} lacks; leave out --data, or give --device cpu",
          context.target().name());
  require(!options.weight_scaling || options.format == Format::compressed_tensors,
          "--weight-scales needs --format compressed-tensors");
  require(!options.weight_scaling || !options.fp4, "--weight-scales needs --precision fp8");
  if (options.format != Format::octile) require_hub_form(model, options);
  for (const std::string& pattern : options.keep_bf16) model.spec.require_match(pattern);
  models::sparse_linears(model.spec, options.sparse);
  const int length = infer::window_length(model.spec, options.length);
  models::require_fit(model.weights, model.spec.parameters(), model.folder);
  if (options.fp4) fp4_linears(model, options);
  const io::NewFolder folder(out);
  observer.on_start();

  // A run that was trained in FP8 still has wide weights, and those are what FP8 is measured
  // against.
  const auto is_narrow = [](const auto& entry) { return is_fp8(entry.second.element); };
  Precision& precision = model.precision;
  if ((to_fp8 || options.fp4) && precision == Precision::fp8 && model.quantized.empty() &&
      std::ranges::none_of(model.weights, is_narrow)) {
    precision = Precision::bf16;
  }

  Conversion conversion(context, options.tokens, length, observer);
  conversion.measure("original", model);
  if (options.fp4) {
    conversion.round_to_fp4(model, options);
    folder.publish([&](const std::string& aside) {
      if (options.format == Format::octile) return models::save_model(model, aside);
      write_hub_folder(model, options, {}, aside);
    });
    return conversion.steps();
  }
  if (!options.sparse.empty()) {
    prune(model, options.sparse);
    conversion.measure("2:4", model);
  }
  if (options.format != Format::octile) {
    export_model(conversion, std::move(model), options, folder);
    return conversion.steps();
  }
  const StoredModel wide = model;
  if (options.precision) {
    narrow(model, *options.precision, options.keep_bf16);
    conversion.measure(std::string(name_of(*options.precision)), model);
  }
  if (calibrates) {
    conversion.calibrate(model, wide);
    conversion.measure("calibrated", model);
  }
  if (options.static_scales) {
    conversion.fix_input_scales(model);
    conversion.measure("static", model);
  }
  folder.publish([&](const std::string& aside) { models::save_model(model, aside); });
  return conversion.steps();
}

}  // namespace octile::convert
