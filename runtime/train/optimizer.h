#pragma once

#include <functional>
#include <vector>

#include "octile/runtime/fp8/scaling_state.h"
#include "octile/runtime/nn/parameter.h"

namespace octile {

struct AdamWOptions {
  float beta1 = 0.9F, beta2 = 0.999F, epsilon = 1e-8F;
  float weight_decay = 0.01F;  // of matrices; gains and biases do not decay
  float clip = 1;              // the largest global gradient norm; 0 for no limit
};

struct OptimizerStatus {
  int applied_steps = 0, skipped_steps = 0;
  float gradient_norm = 0;  // of the latest step, before clipping
};

// AdamW with gradient clipping. Whatever varies from step to step lives on the device, so a graph
// of forward_backward() and step() can be replayed. An f16 matrix gets narrow moments as well.
class AdamW {
 public:
  AdamW(const Context& context, Parameters& parameters, ScalingState& scaling,
        const AdamWOptions& options = {});

  // Gives the matrix a mask, bool and of its shape, for the caller to fill before the first step.
  // Where it is clear, a weight of zero stays zero. Clipping still sees the whole gradient.
  Tensor add_mask(const Context& context, const Parameter& matrix);

  // Holds for the steps that follow, replayed ones too. An upload, so it cannot be captured.
  void set_learning_rate(const Context& context, float rate);

  // Updates the scales, the weights that are not frozen and their working copies, and clears the
  // gradients. If a gradient or an FP8 cast's input was not finite, the step is counted as skipped,
  // and weights, moments, scales and histories stay as they were.
  void step(const Context& context);
  // The same for a rank that holds some of the gradients. `sum_of_squares` takes those, the
  // vectors' last, and returns an f32 matrix whose elements add up to the sum over all ranks.
  using SumOfSquares = std::function<Tensor(const Context&, const std::vector<QuantizedTensor>&)>;
  void step(const Context& context, const SumOfSquares& sum_of_squares);

  // f32 [1], on the device: that of OptimizerStatus.
  [[nodiscard]] const Tensor& gradient_norm() const { return gradient_norm_; }
  // Waits for the device.
  [[nodiscard]] OptimizerStatus status(const Context& context) const;
  // What a checkpoint holds: the moments, any masks, and the counts of steps, which are i32.
  [[nodiscard]] std::vector<NamedTensor> state() const;

 private:
  struct Group {
    Parameter* parameter;
    float weight_decay;
    Tensor first_moment, second_moment, mask;
  };

  // What to do with a step's gradients: see ops::GradientClip.
  struct Verdict {
    Tensor factor, skip;
  };

  Verdict judge_gradients(const Context& context, const SumOfSquares& sum_of_squares);
  void update(const Context& context, const Group& group, const Verdict& verdict,
              const Destination& copy) const;

  Parameters* parameters_;
  ScalingState* scaling_;
  AdamWOptions options_;
  std::vector<Group> groups_;
  Tensor learning_rate_, counts_, gradient_norm_;
};

}  // namespace octile
