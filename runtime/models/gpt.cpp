#include "octile/runtime/models/gpt.h"

#include <algorithm>

#include "octile/compiler/support/error.h"
#include "octile/runtime/device/trace.h"
#include "octile/runtime/functional/embedding.h"
#include "octile/runtime/nn/language_head.h"
#include "octile/runtime/nn/transformer_layer.h"

namespace octile {
namespace {

std::vector<TransformerLayer> make_blocks(const Context& context, const Scope& scope,
                                          const GptConfig& config) {
  const AttentionHeads heads = config.attention_heads();
  const Tensor frequencies = config.frequencies(context);
  std::vector<TransformerLayer> blocks;
  blocks.reserve(config.layers);
  for (int i = 0; i < config.layers; ++i) {
    const Scope block = scope / std::to_string(i);
    if (frequencies) {
      blocks.emplace_back(block, frequencies, config.width, config.hidden_size(), heads);
    } else {
      blocks.emplace_back(block, config.width, config.hidden_size(), heads,
                          Experts{config.experts, config.top_k});
    }
  }
  return blocks;
}

}  // namespace

struct Gpt::Layers {
  Layers(const Context& context, const Scope& scope, const GptConfig& config,
         const GptOptions& options)
      : token_table(scope.matrix("token_embedding.weight", config.vocabulary, config.width)),
        position_table(config.is_llama() ? nullptr
                                         : &scope.matrix("position_embedding.weight",
                                                         config.positions, config.width)),
        blocks(make_blocks(context, scope / "blocks", config)),
        head(options.fp8_head ? scope : scope.without_fp8(),
             config.tied_head ? token_table
                              : scope.matrix("head.weight", config.vocabulary, config.width),
             options.logits_at_once, options.masked_targets),
        activation(scope.activation()) {}

  [[nodiscard]] Tensor embedded(const Context& context, const Tensor& tokens) const {
    return embed(context, tokens, token_table.value,
                 position_table != nullptr ? position_table->value : Tensor(), activation);
  }

  void add_embedding_gradients(const Context& context, const Tensor& tokens,
                               const Tensor& d_x) const {
    embed_backward(
        context, tokens, d_x, token_table.gradient_to_add_to(context),
        position_table != nullptr ? position_table->gradient_to_add_to(context) : Tensor());
  }

  // The last block's output, with nothing kept.
  [[nodiscard]] Tensor features(const Context& context, const Tensor& tokens,
                                Sequences sequences) const {
    Tensor x = embedded(context, tokens);
    for (const TransformerLayer& block : blocks) {
      x = block.forward(context, Mode::evaluation, x, sequences).output;
    }
    return x;
  }

  Parameter& token_table;
  Parameter* position_table;  // none with rotary positions
  std::vector<TransformerLayer> blocks;
  LanguageHead head;
  DType activation;
};

Gpt::Gpt(const Context& context, const GptConfig& config, const GptOptions& options)
    : config_(config), options_(options), scaling_(options.recipe) {
  config.validate();
  for (const std::string& pattern : options.keep_bf16) config.require_match(pattern);
  const Scope scope(parameters_, scaling_, options.precision, options.memory, options.keep_bf16);
  layers_ = std::make_unique<Layers>(context, scope.with_style(config.style()), config, options);
  parameters_.allocate(context);
  scaling_.allocate(context);
}

Gpt::~Gpt() = default;

void Gpt::forward_backward(const Context& context, const Tensor& tokens, const Tensor& targets,
                           const Tensor& loss, float weight, const DoneWith& done_with) {
  const Sequences sequences = sequences_of(config_, tokens, targets);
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
  if (done_with) done_with("head.");

  const float d_balance = weight * options_.balance_weight / static_cast<float>(config_.layers);
  for (int block = config_.layers - 1; block >= 0; --block) {
    if (is_recomputed(block)) saved[block] = forward(block, take(inputs[block])).saved;
    const TraceRange range("backward blocks", block);
    d_x = blocks[block].backward(context, take(saved[block]), take(d_x), d_balance);
    if (done_with) done_with(fmt::format("blocks.{}.", block));
  }
  layers_->add_embedding_gradients(context, tokens, d_x);
}

void Gpt::evaluate(const Context& context, const Tensor& tokens, const Tensor& targets,
                   const Tensor& loss, float weight) {
  const Sequences sequences = sequences_of(config_, tokens, targets);
  layers_->head.add_loss(context, Mode::evaluation, layers_->features(context, tokens, sequences),
                         targets, loss, weight);
}

Tensor Gpt::next_logits(const Context& context, const Tensor& tokens) {
  const Sequences sequences = sequences_of(config_, tokens);
  require(sequences.tokens() > 0, "there is no token to continue from");
  const Tensor x = layers_->features(context, tokens, sequences);
  return layers_->head.logits(context, last_rows(x, sequences));
}

bool Gpt::has_delayed_scales() const { return !scaling_.state().empty() && scaling_.is_steady(); }

bool Gpt::is_steady() const {
  return scaling_.is_steady() && std::ranges::all_of(parameters_, [](const Parameter& parameter) {
           return !parameter.working_copy || parameter.working_copy->is_current();
         });
}

}  // namespace octile
