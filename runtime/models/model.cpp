#include "octile/runtime/models/model.h"

#include <algorithm>

#include "octile/compiler/support/error.h"
#include "octile/runtime/device/trace.h"
#include "octile/runtime/models/transformer.h"
#include "octile/runtime/nn/lora_weights.h"

namespace octile {
namespace {

Batch batch_of(const ModelSpec& spec, const Tensor& tokens, const Tensor& targets,
               const Documents& documents) {
  const Sequences sequences = spec.sequences_of(tokens, targets);
  if (!documents.cu_seqlens) return {tokens, sequences};
  require(std::ranges::equal(documents.positions.extents(), tokens.extents()),
          "documents need a position for each token");
  require(spec.same_rope_until(1) >= sequences.length,
          "LongRoPE depends on each document's length, so packed sequences must fit the original "
          "context of {}",
          spec.same_rope_until(1));
  return {tokens, Sequences::packed(sequences.tokens(), documents.cu_seqlens), documents.positions};
}

}  // namespace

Model::Model(const Context& context, ModelSpec spec, const TrainingOptions& options)
    : spec_(std::move(spec)), options_(options), scaling_(options.recipe) {
  spec_.validate();
  for (const std::string& pattern : options.keep_bf16) spec_.require_match(pattern);
  WeightPolicy* policy = options.single_pass ? &single_pass_weights() : &trainable_weights();
  if (options.lora) {
    lora_ = std::make_unique<LoraWeights>(options.lora, options.recipe,
                                          options.recompute || options.memory == Memory::lean);
    policy = lora_.get();
  }
  layers_ = std::make_unique<Transformer>(
      Scope(parameters_, scaling_, options.precision, options.memory, options.keep_bf16)
          .with_weights(*policy),
      spec_, HeadOptions{options.fp8_head, options.logits_at_once, options.masked_targets});
  layers_->allocate(context, spec_);
  const DType activation = activation_type(options.precision);
  if (lora_) lora_->freeze_rest(context, parameters_, activation);
  for (Parameter& parameter : parameters_) {
    if (!options.master_weights && parameter.is_matrix()) parameter.element = activation;
  }
  parameters_.allocate(context);
  scaling_.allocate(context);
}

Model::~Model() = default;

void Model::forward_backward(const Context& context, const Tensor& tokens, const Tensor& targets,
                             const Tensor& loss, float weight, const DoneWith& done_with,
                             const Documents& documents, const LossNormalization& normalization) {
  Batch batch = batch_of(spec_, tokens, targets, documents);
  batch.token_weights = normalization.token_weights;
  const std::vector<TransformerLayer>& blocks = layers_->blocks();
  const auto forward = [&](int block, const Tensor& x) {
    const TraceRange range("forward blocks", block);
    return layers_->forward(context, Mode::training, block, x, batch);
  };
  // Scales change only between steps, so a second run gives the same bits and the same amaxes.
  const auto is_recomputed = [&](int block) {
    return options_.recompute && block + 1 < blocks.size();
  };

  std::vector<Tensor> inputs(blocks.size());
  std::vector<TransformerLayer::Saved> saved(blocks.size());
  Tensor x = layers_->embed(context, batch);
  for (int block = 0; block < blocks.size(); ++block) {
    auto result = forward(block, x);
    if (is_recomputed(block)) {
      inputs[block] = x;
    } else {
      saved[block] = take(result.saved);
    }
    x = result.output;
  }

  Tensor d_x = layers_->head().add_loss(context, Mode::training, take(x), targets, loss, weight,
                                        normalization.target_count);
  if (done_with) done_with("head.");

  const int mixtures = std::ranges::count_if(
      spec_.blocks, [](const BlockSpec& block) { return block.mlp.experts.count > 0; });
  const float d_balance =
      weight * options_.balance_weight / static_cast<float>(std::max(mixtures, 1));
  for (int block = std::ssize(blocks) - 1; block >= 0; --block) {
    if (is_recomputed(block)) saved[block] = forward(block, take(inputs[block])).saved;
    const TraceRange range("backward blocks", block);
    d_x = blocks[block].backward(context, take(saved[block]), take(d_x), d_balance);
    if (done_with) done_with(fmt::format("blocks.{}.", block));
  }
  layers_->add_embedding_gradients(context, batch, d_x);
}

void Model::evaluate(const Context& context, const Tensor& tokens, const Tensor& targets,
                     const Tensor& loss, float weight, const Documents& documents) {
  const Batch batch = batch_of(spec_, tokens, targets, documents);
  layers_->head().add_loss(context, Mode::evaluation, layers_->features(context, batch), targets,
                           loss, weight);
}

Tensor Model::next_logits(const Context& context, const Tensor& tokens) {
  const Sequences sequences = spec_.sequences_of(tokens);
  require(sequences.tokens() > 0, "there is no token to continue from");
  const Tensor x = layers_->features(context, {tokens, sequences});
  return layers_->head().logits(context, last_rows(x, sequences));
}

bool Model::has_delayed_scales() const { return !scaling_.state().empty() && scaling_.is_steady(); }

bool Model::is_steady() const {
  return scaling_.is_steady() && std::ranges::all_of(parameters_, [](const Parameter& parameter) {
           return !parameter.working_copy || parameter.working_copy->is_current();
         });
}

}  // namespace octile
