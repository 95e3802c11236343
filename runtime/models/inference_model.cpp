#include "octile/runtime/models/inference_model.h"

#include <algorithm>
#include <bit>

#include "octile/compiler/support/error.h"
#include "octile/ops/tensor_layout.h"
#include "octile/runtime/functional/embedding.h"
#include "octile/runtime/functional/loss.h"
#include "octile/runtime/functional/reductions.h"
#include "octile/runtime/models/transformer.h"
#include "octile/runtime/nn/inference_weights.h"
#include "octile/runtime/nn/layer_name.h"

namespace octile {
namespace {

// Gives a variable another value for as long as this lives.
template <class T>
class Override {
 public:
  Override(T& variable, T value)
      : variable_(variable), before_(std::exchange(variable, std::move(value))) {}
  Override(const Override&) = delete;
  Override& operator=(const Override&) = delete;
  ~Override() { variable_ = std::move(before_); }

 private:
  T& variable_;
  T before_;
};

InferenceOptions inference_options(const Model& trained) {
  const TrainingOptions& options = trained.options();
  return {.precision = options.precision,
          .keep_bf16 = options.keep_bf16,
          .fp8_head = options.fp8_head,
          .calibrated = trained.has_delayed_scales()};
}

std::vector<std::string> sparse_names(const ModelSpec& spec, const InferenceOptions& options) {
  std::vector<std::string> names;
  for (const auto& linear : spec.linears(options.sparse)) names.push_back(linear.name);
  if (any_pattern_covers(options.sparse, "head")) names.emplace_back("head");
  return names;
}

std::vector<std::string> rounded_names(const ModelSpec& spec, const InferenceOptions& options) {
  std::vector<std::string> names;
  if (options.weight_format.empty()) return names;
  for (const auto& linear : spec.linears({"*"})) {
    if (!any_pattern_covers(options.keep_bf16, linear.name)) names.push_back(linear.name);
  }
  return names;
}

ModelSpec with_fp8_attention(ModelSpec spec, Precision precision, const Target& target) {
  require(precision != Precision::fp32, "FP8 attention needs fp8 or bf16 precision, not fp32");
  require(target.has_fp8(), "FP8 attention needs a GPU that has FP8, and {} has none",
          target.name());
  for (BlockSpec& block : spec.blocks) {
    const int size = block.attention.heads.size;
    require(size % 16 == 0, "FP8 attention needs a head size that 16 divides, not {}", size);
    block.attention.fp8 = true;
  }
  return spec;
}

}  // namespace

struct InferenceModel::Layers {
  Layers(const Context& context, const ModelSpec& spec, const InferenceOptions& options)
      : held(context, options, sparse_names(spec, options), rounded_names(spec, options)),
        transformer(
            Scope(parameters, no_scaling, options.precision, Memory::standard, options.keep_bf16)
                .with_weights(held),
            spec, {.fp8 = options.fp8_head}) {
    held.hold_rest(parameters);
    transformer.allocate(context, spec);
  }

  Parameters parameters;
  ScalingState no_scaling;
  InferenceWeights held;
  Transformer transformer;
};

InferenceModel::InferenceModel(const Context& context, ModelSpec spec,
                               const InferenceOptions& options)
    : spec_(std::move(spec)) {
  spec_.validate();
  for (const std::string& pattern : options.keep_bf16) spec_.require_match(pattern);
  for (const std::string& pattern : options.sparse) spec_.require_match(pattern);
  layers_ = std::make_unique<Layers>(
      context,
      options.fp8_attention ? with_fp8_attention(spec_, options.precision, context.target())
                            : spec_,
      options);
}

InferenceModel::InferenceModel(const Context& context, const Model& trained)
    : InferenceModel(context, trained.spec(), inference_options(trained)) {
  require(!trained.options().lora,
          "a model with LoRA must be saved, and opened again, to merge it");
  for (const Parameter& parameter : trained.parameters())
    set(context, parameter.name, parameter.value);
  if (!options().calibrated) return;
  const ScalingState& scaling = trained.scaling();
  for (int slot = 0; slot < scaling.size(); ++slot) {
    for (const auto& linear : layers_->held.linears) {
      if (scaling.name(slot) != linear.name + ".input") continue;
      context.stream().copy(linear.input.scale.data(), scaling.scales().slice(0, slot, 1).data(),
                            sizeof(float));
    }
  }
}

InferenceModel::~InferenceModel() = default;

const InferenceOptions& InferenceModel::options() const { return layers_->held.options; }

const Transformer& InferenceModel::transformer() const { return layers_->transformer; }

std::vector<ParameterShape> InferenceModel::parameters() const {
  return layers_->parameters.shapes();
}

void InferenceModel::set(const Context& context, std::string_view name, const Tensor& value) {
  bool is_known = false;
  for (const HeldWeight& weight : layers_->held.weights) {
    if (weight.source->name != name) continue;
    weight.set(context, value);
    is_known = true;
  }
  require(is_known, "there is no parameter '{}'", name);
}

std::vector<NamedTensor> InferenceModel::state() const {
  std::vector<NamedTensor> all;
  for (const HeldWeight& weight : layers_->held.weights)
    std::ranges::move(weight.state(), std::back_inserter(all));
  for (const auto& linear : layers_->held.linears) {
    if (options().calibrated && linear.input.scale)
      all.push_back({linear.name + ".input_scale", linear.input.scale});
  }
  return all;
}

std::size_t InferenceModel::linear_bytes(const std::string& pattern) const {
  std::size_t bytes = 0;
  for (const auto& linear : layers_->held.linears) {
    if (!pattern_covers(pattern, linear.name)) continue;
    for (const NamedTensor& part : linear.weight->state()) {
      bytes += dense_bytes(part.tensor.view());
    }
  }
  return bytes;
}

void InferenceModel::calibrate(const Context& context, const Tensor& tokens) {
  const Sequences sequences = spec_.sequences_of(tokens);
  require(sequences.tokens() > 0, "there is no token to calibrate on");
  const Override calibrating(layers_->held.calibrating, true);
  std::ignore = layers_->transformer.head().operand(
      context, layers_->transformer.features(context, {tokens, sequences}));
  for (const auto& linear : layers_->held.linears) {
    if (!linear.input.scale) continue;
    const Tensor amax = linear.input.amax.strided({1, 1}, {4, 1});
    context.stream().copy(linear.input.scale.data(),
                          current_scale(context, amax, linear.weight->element).scale.data(),
                          sizeof(float));
  }
  layers_->held.options.calibrated = true;
}

void InferenceModel::observe_inputs(const Context& context, const Tensor& tokens,
                                    const InputObserver& observer) {
  const Override observing(layers_->held.observer, observer);
  std::ignore = layers_->transformer.features(context, {tokens, spec_.sequences_of(tokens)});
}

void InferenceModel::evaluate(const Context& context, const Tensor& tokens, const Tensor& targets,
                              const Tensor& loss, float weight, const Tensor& count) const {
  constexpr std::int64_t kLogitsAtOnce = 1 << 26;
  const Tensor x =
      layers_->transformer.features(context, {tokens, spec_.sequences_of(tokens, targets)});
  const std::int64_t rows = x.extent(0);
  const auto chunk =
      static_cast<std::int64_t>(std::bit_floor<std::uint64_t>(kLogitsAtOnce / spec_.vocabulary));
  for (std::int64_t first = 0; first < rows; first += chunk) {
    const Tensor logits = layers_->transformer.head().logits(
        context, x.slice(0, first, std::min(chunk, rows - first)));
    add_cross_entropy(context, logits, targets, loss,
                      {.first = first,
                       .weight = count ? weight : weight / static_cast<float>(rows),
                       .masked = static_cast<bool>(count),
                       .count = count});
  }
}

Tensor InferenceModel::make_cache(const Context& context, std::int64_t capacity) const {
  require_within_context(capacity, spec_.positions);
  int widest = 0;
  for (const BlockSpec& block : spec_.blocks)
    widest = std::max(widest, block.attention.cache_columns());
  return context.empty(activation_type(options().precision),
                       {std::ssize(spec_.blocks), capacity, widest});
}

Tensor InferenceModel::next_logits(const Context& context, const Tensor& tokens,
                                   const Tensor& cache) const {
  const Sequences sequences = spec_.sequences_of(tokens);
  require(sequences.tokens() > 0, "there is no token to continue from");
  if (cache) {
    require(sequences.batch == 1 && sequences.length <= cache.extent(1),
            "the cache holds one sequence of {} tokens, not {} of {}", cache.extent(1),
            sequences.batch, sequences.length);
  }
  const Tensor x = layers_->transformer.features(context, {tokens, sequences}, {cache});
  return layers_->transformer.head().logits(context, last_rows(x, sequences));
}

Tensor InferenceModel::decode(const Context& context, const Tensor& token, const Tensor& position,
                              const Tensor& cache) const {
  const Sequences sequences = spec_.sequences_of(token);
  require(sequences.tokens() == 1 && position && cache,
          "decoding takes one token, its position and a cache");
  return layers_->transformer.head().logits(
      context, layers_->transformer.features(context, {token, sequences}, {cache, position}));
}

}  // namespace octile
