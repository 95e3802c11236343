#include "octile/runtime/nn/gpt.h"

#include <algorithm>

#include "octile/compiler/support/error.h"
#include "octile/ops/router.h"
#include "octile/runtime/device/trace.h"
#include "octile/runtime/nn/language_head.h"
#include "octile/runtime/nn/transformer_layer.h"

namespace octile {
namespace {

constexpr int kMlpRatio = 4;

void require_match(const std::string& pattern, int layers) {
  if (pattern_covers(pattern, "head")) return;
  for (int layer = 0; layer < layers; ++layer) {
    for (const char* linear : {"attention.qkv", "attention.projection", "mlp.fc1", "mlp.fc2"}) {
      if (pattern_covers(pattern, fmt::format("blocks.{}.{}", layer, linear))) return;
    }
  }
  reject(
      "the pattern '{}' matches no layer; the names are blocks.N.attention.qkv, "
      "blocks.N.attention.projection, blocks.N.mlp.fc1, blocks.N.mlp.fc2 and head, with N below {}",
      pattern, layers);
}

Sequences sequences_of(const Tensor& tokens) {
  require(tokens.rank() == 2 && tokens.element() == i32, "tokens must be i32 [batch, length]");
  return {tokens.extent(0), tokens.extent(1)};
}

void require_targets(const Tensor& tokens, const Tensor& targets) {
  require(std::ranges::equal(tokens.extents(), targets.extents()),
          "there must be one target for each token");
}

std::vector<TransformerLayer> make_blocks(const Scope& scope, const GptConfig& config) {
  std::vector<TransformerLayer> blocks;
  blocks.reserve(config.layers);
  for (int i = 0; i < config.layers; ++i) {
    blocks.emplace_back(scope / std::to_string(i), config.width, kMlpRatio * config.width,
                        config.heads, Experts{config.experts, config.top_k});
  }
  return blocks;
}

}  // namespace

void GptConfig::validate() const {
  constexpr int kLargest = 1 << 24;  // keeps every extent within 32 bits
  for (const auto& [name, value] : {std::pair{"vocabulary", vocabulary},
                                    {"sequence length", positions},
                                    {"width", width},
                                    {"number of heads", heads},
                                    {"number of layers", layers}}) {
    require(value >= 1 && value <= kLargest, "the model's {} must be from 1 to {}, not {}", name,
            kLargest, value);
  }
  require_valid_heads(width, heads);
  if (experts != 0) ops::validate({experts, top_k});
  const double block_weights =
      (4.0 + 2 * kMlpRatio * std::max(experts, 1)) * width * width * layers;
  require(block_weights < 0x1p56, "a model of width {} with {} layers is too large for any memory",
          width, layers);
}

std::int64_t GptConfig::parameter_count() const {
  const std::int64_t w = width;
  const std::int64_t attention = 2 * w + (w + 1) * 3 * w + (w + 1) * w;
  const std::int64_t expert = (w + 1) * kMlpRatio * w + (kMlpRatio * w + 1) * w;
  const std::int64_t mlp = 2 * w + (experts == 0 ? expert : experts * (w + expert));
  return w * vocabulary * (tied_head ? 1 : 2) + w * positions + layers * (attention + mlp) + 2 * w;
}

struct Gpt::Layers {
  Layers(const Scope& scope, const GptConfig& config, const GptOptions& options)
      : token_table(scope.matrix("token_embedding.weight", config.vocabulary, config.width)),
        position_table(scope.matrix("position_embedding.weight", config.positions, config.width)),
        blocks(make_blocks(scope / "blocks", config)),
        head(options.fp8_head ? scope : scope.without_fp8(),
             config.tied_head ? token_table
                              : scope.matrix("head.weight", config.vocabulary, config.width),
             options.logits_at_once),
        activation(scope.activation()) {}

  [[nodiscard]] Tensor embedded(const Context& context, const Tensor& tokens) const {
    return embed(context, tokens, token_table.value, position_table.value, activation);
  }

  // The last block's output, with nothing kept.
  [[nodiscard]] Tensor features(const Context& context, const Tensor& tokens) const {
    const Sequences sequences = sequences_of(tokens);
    Tensor x = embedded(context, tokens);
    for (const TransformerLayer& block : blocks) {
      x = block.forward(context, Mode::evaluation, x, sequences).output;
    }
    return x;
  }

  Parameter& token_table;
  Parameter& position_table;
  std::vector<TransformerLayer> blocks;
  LanguageHead head;
  DType activation;
};

Gpt::Gpt(const Context& context, const GptConfig& config, const GptOptions& options)
    : config_(config), options_(options), scaling_(options.recipe) {
  config.validate();
  for (const std::string& pattern : options.keep_bf16) require_match(pattern, config.layers);
  layers_ = std::make_unique<Layers>(
      Scope(parameters_, scaling_, options.precision, options.memory, options.keep_bf16), config,
      options);
  parameters_.allocate(context);
  scaling_.allocate(context);
}

Gpt::~Gpt() = default;

void Gpt::forward_backward(const Context& context, const Tensor& tokens, const Tensor& targets,
                           const Tensor& loss, float weight) {
  const Sequences sequences = sequences_of(tokens);
  require_targets(tokens, targets);
  const std::vector<TransformerLayer>& blocks = layers_->blocks;
  const auto forward = [&](int block, const Tensor& x) {
    const TraceRange range("forward blocks", block);
    return blocks[block].forward(context, Mode::training, x, sequences);
  };
  // Scales change only between steps, so a second run gives the same bits and the same amaxes.
  const auto is_recomputed = [&](int block) {
    return options_.recompute && block + 1 < blocks.size();
  };

  std::vector<Tensor> inputs(blocks.size());
  std::vector<TransformerLayer::Saved> saved(blocks.size());
  Tensor x = layers_->embedded(context, tokens);
  for (int block = 0; block < blocks.size(); ++block) {
    auto result = forward(block, x);
    if (is_recomputed(block)) {
      inputs[block] = x;
    } else {
      saved[block] = take(result.saved);
    }
    x = result.output;
  }

  Tensor d_x = layers_->head.add_loss(context, Mode::training, take(x), targets, loss, weight);

  const float d_balance = weight * options_.balance_weight / static_cast<float>(config_.layers);
  for (int block = config_.layers - 1; block >= 0; --block) {
    if (is_recomputed(block)) saved[block] = forward(block, take(inputs[block])).saved;
    const TraceRange range("backward blocks", block);
    d_x = blocks[block].backward(context, take(saved[block]), take(d_x), d_balance);
  }
  embed_backward(context, tokens, d_x, layers_->token_table.gradient_to_add_to(context),
                 layers_->position_table.gradient_to_add_to(context));
}

void Gpt::evaluate(const Context& context, const Tensor& tokens, const Tensor& targets,
                   const Tensor& loss, float weight) {
  require_targets(tokens, targets);
  layers_->head.add_loss(context, Mode::evaluation, layers_->features(context, tokens), targets,
                         loss, weight);
}

Tensor Gpt::next_logits(const Context& context, const Tensor& tokens) {
  const auto [batch, length] = sequences_of(tokens);
  require(batch > 0 && length > 0, "there is no token to continue from");
  const Tensor x = layers_->features(context, tokens);
  const std::int64_t pitch = x.stride(0);
  return layers_->head.logits(
      context, x.strided({batch, x.extent(1)}, {length * pitch, 1}, (length - 1) * pitch));
}

bool Gpt::is_steady() const {
  return scaling_.is_steady() && std::ranges::all_of(parameters_, [](const Parameter& parameter) {
           return !parameter.working_copy || parameter.working_copy->is_current();
         });
}

}  // namespace octile
