#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "octile/runtime/fp8/scaling_state.h"
#include "octile/runtime/models/model_spec.h"
#include "octile/runtime/nn/lora_options.h"
#include "octile/runtime/nn/parameter.h"
#include "octile/runtime/nn/precision.h"

namespace octile {

// How a model computes. Only LoRA adds parameters, and nothing changes their names or shapes.
struct TrainingOptions {
  Precision precision = Precision::fp8;
  Recipe recipe;
  // Shell patterns for the Linears that stay in BF16. A pattern also covers everything inside what
  // it names: "blocks.0", "*.fc2", "blocks.1?.attention". One that matches nothing is an error.
  std::vector<std::string> keep_bf16;
  bool fp8_head = false;
  Memory memory = Memory::standard;
  bool recompute = false;  // keep only each block's input, and run its forward pass again
  // The weight, in the gradient, of the mean of the mixtures' load-balancing losses.
  float balance_weight = 0.01F;
  std::int64_t logits_at_once = 1 << 28;  // the head takes tokens in chunks that fit this
  // A target of -1 has no loss, and the mean is over the other targets of the same call.
  bool masked_targets = false;
  // Each optimizer step follows one forward_backward(), and nothing else adds to the gradients.
  // That saves time and memory: see docs/memory.md.
  bool single_pass = false;
  // Without them, matrices are in the activation type, and a sharded optimizer has the masters.
  bool master_weights = true;
  LoraOptions lora;
};

// How a batch, taken as one row of tokens, divides into documents. Tokens then attend within their
// own document, and its positions start at 0. Only the device reads these.
struct Documents {
  Tensor cu_seqlens;  // as Sequences::packed() takes it
  Tensor positions;   // i32 [batch, length]: of each token in its document
};

// Makes each loss a mean over the tokens of a whole step, whose batches may count unequal numbers
// of them. Either may be absent. Only the device reads these.
struct LossNormalization {
  // f32 [1]: the mean number of targets in the step's batches. It needs `masked_targets`.
  Tensor target_count;
  // f32 [batch * length], for the load-balancing loss: 0 for padding, and elsewhere one over the
  // mean number of such tokens in the step's batches.
  Tensor token_weights;
};

class LoraWeights;
class Transformer;

// A model that trains. Its Linears are blocks.N.attention.{qkv,projection}, blocks.N.mlp.{fc1,fc2}
// and head.
//
// `tokens` and `targets` are i32 [batch, length], with any row stride and alignment, so both can be
// views of one [batch, length + 1] tensor. The caller checks that ids are within the vocabulary.
class Model {
 public:
  // Hears that backward is done with the parameters whose names start so, such as "blocks.3.".
  using DoneWith = std::function<void(std::string_view prefix)>;

  // The parameters' values are left to parameters().initialize(), or to a file.
  Model(const Context& context, ModelSpec spec, const TrainingOptions& options = {});
  ~Model();

  // Adds `weight` times the mean cross-entropy to `loss`, f32 [1], and the gradient of that to the
  // parameters'. For N micro-batches, call it N times with a weight of 1 / N. The
  // load-balancing loss is in the gradient, but not in `loss`.
  void forward_backward(const Context& context, const Tensor& tokens, const Tensor& targets,
                        const Tensor& loss, float weight = 1, const DoneWith& done_with = {},
                        const Documents& documents = {},
                        const LossNormalization& normalization = {});
  // The same loss, with no change to gradients or scaling state.
  void evaluate(const Context& context, const Tensor& tokens, const Tensor& targets,
                const Tensor& loss, float weight = 1, const Documents& documents = {});
  // f32 [batch, vocabulary]: the scores of the token that follows each sequence.
  [[nodiscard]] Tensor next_logits(const Context& context, const Tensor& tokens);

  // Whether every further step launches the same kernels, so that one can be captured as a graph.
  // False before the first step that is not skipped, and for one step after parameters().changed().
  [[nodiscard]] bool is_steady() const;
  // Whether delayed scaling has found a scale for every FP8 tensor.
  [[nodiscard]] bool has_delayed_scales() const;

  [[nodiscard]] const ModelSpec& spec() const { return spec_; }
  [[nodiscard]] const TrainingOptions& options() const { return options_; }
  [[nodiscard]] Parameters& parameters() { return parameters_; }
  [[nodiscard]] const Parameters& parameters() const { return parameters_; }
  [[nodiscard]] ScalingState& scaling() { return scaling_; }
  [[nodiscard]] const ScalingState& scaling() const { return scaling_; }

 private:
  ModelSpec spec_;
  TrainingOptions options_;
  Parameters parameters_;
  ScalingState scaling_;
  std::unique_ptr<LoraWeights> lora_;
  std::unique_ptr<Transformer> layers_;
};

}  // namespace octile
