#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "octile/runtime/models/model.h"
#include "octile/runtime/nn/inference_options.h"

namespace octile {

class Transformer;

// A Model for inference alone. It holds each weight once, in the form that its product reads.
// Tokens and targets are as Model takes them. Threads may call its const members at once.
class InferenceModel {
 public:
  // The weights' values are left to set(), or to writes into state().
  InferenceModel(const Context& context, ModelSpec spec, const InferenceOptions& options = {});
  // A copy in the same precisions. Delayed scaling's input scales become its calibration.
  InferenceModel(const Context& context, const Model& trained);
  ~InferenceModel();

  // Those of a Model with this spec.
  [[nodiscard]] std::vector<ParameterShape> parameters() const;
  // Casts `value`, of f32, f16 or bf16, and keeps no reference to it. A 2:4 Linear keeps the two
  // largest of each four.
  void set(const Context& context, std::string_view name, const Tensor& value);
  // All that it holds. An FP8 Linear has `weight_inverse_scale`, and `input_scale` if calibrated.
  // A 2:4 one has `weight_positions`, and one that is scaled by channel `weight_channel_scales`.
  [[nodiscard]] std::vector<NamedTensor> state() const;
  // What the weights take of the Linears that the shell pattern covers.
  [[nodiscard]] std::size_t linear_bytes(const std::string& pattern = "*") const;

  // Fixes the input scales at the largest magnitudes of this call and those before it.
  void calibrate(const Context& context, const Tensor& tokens);

  // Shows the input of each of the blocks' Linears, in the type that its product reads.
  void observe_inputs(const Context& context, const Tensor& tokens, const InputObserver& observer);

  // Adds `weight` times the mean cross-entropy to `loss`, f32 [1]. With `count`, f32 [1], targets
  // of -1 have no loss, and the mean is over that many.
  void evaluate(const Context& context, const Tensor& tokens, const Tensor& targets,
                const Tensor& loss, float weight = 1, const Tensor& count = {}) const;

  // Room for the keys and values of one sequence of up to `capacity` tokens. With LongRoPE, the
  // capacity chooses the frequencies.
  [[nodiscard]] Tensor make_cache(const Context& context, std::int64_t capacity) const;
  // f32 [batch, vocabulary]: the scores of the token that follows each sequence. With `cache`,
  // there must be one sequence, and it is left there.
  [[nodiscard]] Tensor next_logits(const Context& context, const Tensor& tokens,
                                   const Tensor& cache = {}) const;
  // The same for `token`, i32 [1, 1], after the cache's first `position` tokens, i32 [1]. Only the
  // device reads those two, so one graph serves every step. The caller keeps within the capacity.
  [[nodiscard]] Tensor decode(const Context& context, const Tensor& token, const Tensor& position,
                              const Tensor& cache) const;

  [[nodiscard]] const ModelSpec& spec() const { return spec_; }
  [[nodiscard]] const InferenceOptions& options() const;
  [[nodiscard]] const Transformer& transformer() const;  // internal

 private:
  struct Layers;

  ModelSpec spec_;
  std::unique_ptr<Layers> layers_;
};

}  // namespace octile
