#include "octile/runtime/models/inference_gpt.h"

#include <algorithm>
#include <bit>
#include <iterator>

#include "octile/compiler/support/error.h"
#include "octile/runtime/functional/embedding.h"
#include "octile/runtime/functional/loss.h"
#include "octile/runtime/functional/reductions.h"
#include "octile/runtime/nn/frozen_block.h"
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

InferenceOptions inference_options(const Gpt& trained) {
  const GptOptions& options = trained.options();
  return {.precision = options.precision,
          .keep_bf16 = options.keep_bf16,
          .fp8_head = options.fp8_head,
          .calibrated = trained.has_delayed_scales()};
}

std::vector<FrozenBlock> make_frozen_blocks(const Context& context, const FrozenScope& scope,
                                            const GptConfig& config) {
  const Tensor frequencies = config.frequencies(context);
  std::vector<FrozenBlock> blocks;
  blocks.reserve(config.layers);
  for (int i = 0; i < config.layers; ++i)
    blocks.emplace_back(scope / std::to_string(i), config, frequencies);
  return blocks;
}

FrozenLinear make_head(const FrozenScope& scope, const GptConfig& config,
                       const FrozenWeight& token_table) {
  const FrozenScope head = scope.owner().options.fp8_head ? scope : scope.without_fp8();
  return {head, config.tied_head ? head.linear(token_table)
                                 : head.linear(config.vocabulary, config.width)};
}

}  // namespace

struct InferenceGpt::Layers {
  Layers(const Context& context, const FrozenScope& scope, const GptConfig& config)
      : token_table((scope / "token_embedding").table(config.vocabulary, config.width)),
        position_table(
            config.is_llama()
                ? Tensor()
                : (scope / "position_embedding").table(config.positions, config.width).dense.data),
        blocks(make_frozen_blocks(context, scope / "blocks", config)),
        final_norm((scope / "final_norm").norm(config.width)),
        head(make_head(scope / "head", config, token_table)) {}

  // The last block's output. `past` has the cache of all the blocks.
  [[nodiscard]] Tensor features(const Context& context, const Tensor& tokens,
                                const Past& past) const {
    Tensor x = embed(context, tokens, token_table.dense.data, position_table, token_table.element,
                     past.position);
    for (int i = 0; i < blocks.size(); ++i) {
      x = blocks[i].forward(context, x,
                            {past.sequences, past.cache ? past.cache[i] : Tensor(), past.position});
    }
    return x;
  }

  [[nodiscard]] Tensor logits(const Context& context, const Tensor& x) const {
    return head.scores(context, head.operand(context, x, final_norm));
  }

  const FrozenWeight& token_table;
  Tensor position_table;
  std::vector<FrozenBlock> blocks;
  Prologue final_norm;
  FrozenLinear head;
};

InferenceGpt::InferenceGpt(const Context& context, const GptConfig& config,
                           const InferenceOptions& options)
    : config_(config), held_{options} {
  config.validate();
  for (const std::string& pattern : options.keep_bf16) config.require_match(pattern);
  for (const std::string& pattern : options.sparse) config.require_match(pattern);
  if (options.fp8_attention) {
    require(options.precision != Precision::fp32,
            "FP8 attention needs fp8 or bf16 precision, not fp32");
    require(context.target().has_fp8(), "FP8 attention needs a GPU that has FP8, and {} has none",
            context.target().name());
    require(config.attention_heads().size % 16 == 0,
            "FP8 attention needs a head size that 16 divides, not {}",
            config.attention_heads().size);
  }
  held_.unread = {.amax = context.zeros(f32, {1}), .non_finite = context.zeros(i32, {1})};
  layers_ = std::make_unique<Layers>(context, FrozenScope(context, held_, config.style()), config);
}

InferenceGpt::InferenceGpt(const Context& context, const Gpt& trained)
    : InferenceGpt(context, trained.config(), inference_options(trained)) {
  for (const Parameter& parameter : trained.parameters())
    set(context, parameter.name, parameter.value);
  if (!options().calibrated) return;
  const ScalingState& scaling = trained.scaling();
  for (int slot = 0; slot < scaling.size(); ++slot) {
    for (const FrozenInput& linear : held_.linears) {
      if (scaling.name(slot) != linear.layer + ".input") continue;
      context.stream().copy(linear.cast.scale.data(), scaling.scales().slice(0, slot, 1).data(),
                            sizeof(float));
    }
  }
}

InferenceGpt::~InferenceGpt() = default;

std::vector<ParameterShape> InferenceGpt::parameters() const {
  std::vector<ParameterShape> shapes;
  for (const FrozenWeight& weight : held_.weights) {
    if (weight.name == weight.source.name) shapes.push_back(weight.source);
  }
  return shapes;
}

void InferenceGpt::set(const Context& context, std::string_view name, const Tensor& value) {
  bool is_known = false;
  for (FrozenWeight& weight : held_.weights) {
    if (weight.source.name != name) continue;
    weight.set(context, value);
    is_known = true;
  }
  require(is_known, "there is no parameter '{}'", name);
}

std::vector<NamedTensor> InferenceGpt::state() const {
  std::vector<NamedTensor> all;
  for (const FrozenWeight& weight : held_.weights)
    std::ranges::move(weight.state(), std::back_inserter(all));
  for (const FrozenInput& linear : held_.linears) {
    if (options().calibrated && linear.cast.scale)
      all.push_back({linear.layer + ".input_scale", linear.cast.scale});
  }
  return all;
}

std::size_t InferenceGpt::linear_bytes(const std::string& pattern) const {
  std::size_t bytes = 0;
  for (const FrozenInput& linear : held_.linears) {
    if (!pattern_covers(pattern, linear.layer)) continue;
    for (const NamedTensor& part : linear.weight->state()) {
      bytes += dense_bytes(part.tensor.view());
    }
  }
  return bytes;
}

void InferenceGpt::calibrate(const Context& context, const Tensor& tokens) {
  const Past past{sequences_of(config_, tokens)};
  require(past.sequences.tokens() > 0, "there is no token to calibrate on");
  const Override calibrating(held_.calibrating, true);
  std::ignore =
      layers_->head.operand(context, layers_->features(context, tokens, past), layers_->final_norm);
  for (const FrozenInput& linear : held_.linears) {
    if (!linear.cast.scale) continue;
    const Tensor amax = linear.cast.amax.strided({1, 1}, {4, 1});
    context.stream().copy(linear.cast.scale.data(),
                          current_scale(context, amax, linear.weight->element).scale.data(),
                          sizeof(float));
  }
  held_.options.calibrated = true;
}

void InferenceGpt::observe_inputs(const Context& context, const Tensor& tokens,
                                  const InputObserver& observer) {
  const Override observing(held_.observer, observer);
  std::ignore = layers_->features(context, tokens, {sequences_of(config_, tokens)});
}

void InferenceGpt::evaluate(const Context& context, const Tensor& tokens, const Tensor& targets,
                            const Tensor& loss, float weight) const {
  constexpr std::int64_t kLogitsAtOnce = 1 << 26;
  const Tensor x = layers_->features(context, tokens, {sequences_of(config_, tokens, targets)});
  const std::int64_t rows = x.extent(0);
  const auto chunk =
      static_cast<std::int64_t>(std::bit_floor<std::uint64_t>(kLogitsAtOnce / config_.vocabulary));
  for (std::int64_t first = 0; first < rows; first += chunk) {
    const Tensor logits =
        layers_->logits(context, x.slice(0, first, std::min(chunk, rows - first)));
    add_cross_entropy(context, logits, targets, loss, {first, weight / static_cast<float>(rows)});
  }
}

Tensor InferenceGpt::make_cache(const Context& context, std::int64_t capacity) const {
  require_within_context(capacity, config_.positions);
  const AttentionHeads heads = config_.attention_heads();
  return context.empty(activation_type(options().precision),
                       {config_.layers, capacity, heads.qkv_columns() - heads.query_columns()});
}

Tensor InferenceGpt::next_logits(const Context& context, const Tensor& tokens,
                                 const Tensor& cache) const {
  const Sequences sequences = sequences_of(config_, tokens);
  require(sequences.tokens() > 0, "there is no token to continue from");
  if (cache) {
    require(sequences.batch == 1 && sequences.length <= cache.extent(1),
            "the cache holds one sequence of {} tokens, not {} of {}", cache.extent(1),
            sequences.batch, sequences.length);
  }
  const Tensor x = layers_->features(context, tokens, {sequences, cache});
  return layers_->logits(context, last_rows(x, sequences));
}

Tensor InferenceGpt::decode(const Context& context, const Tensor& token, const Tensor& position,
                            const Tensor& cache) const {
  const Sequences sequences = sequences_of(config_, token);
  require(sequences.tokens() == 1 && position && cache,
          "decoding takes one token, its position and a cache");
  return layers_->logits(context, layers_->features(context, token, {sequences, cache, position}));
}

}  // namespace octile
