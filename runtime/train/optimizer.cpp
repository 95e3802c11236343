#include "octile/runtime/train/optimizer.h"

#include <algorithm>
#include <cmath>

#include "octile/compiler/support/error.h"
#include "octile/ops/adamw.h"
#include "octile/ops/gradient_norm.h"
#include "octile/runtime/functional/blocks.h"
#include "octile/runtime/functional/operands.h"
#include "octile/runtime/functional/reductions.h"

namespace octile {
namespace {

bool is_lean(const Parameter& parameter) { return parameter.element != f32; }

void require_non_negative(std::string_view name, float value) {
  require(std::isfinite(value) && value >= 0, "{} must be finite and not negative, not {}", name,
          value);
}

void validate(const AdamWOptions& options) {
  for (const float beta : {options.beta1, options.beta2}) {
    require(beta >= 0 && beta < 1, "AdamW's betas must be from 0 to just under 1, not {}", beta);
  }
  require(options.epsilon > 0, "AdamW's epsilon must be positive, not {}", options.epsilon);
  require_non_negative("the weight decay", options.weight_decay);
  require_non_negative("the clipping norm", options.clip);
}

}  // namespace

AdamW::AdamW(const Context& context, Parameters& parameters, ScalingState& scaling,
             const AdamWOptions& options)
    : parameters_(&parameters),
      scaling_(&scaling),
      options_(options),
      learning_rate_(context.zeros(f32, {1})),
      counts_(context.zeros(i32, {2})),
      gradient_norm_(context.zeros(f32, {1})) {
  validate(options);
  require(static_cast<bool>(parameters.packed_vectors().value),
          "AdamW needs parameters whose vectors were placed by Parameters::allocate()");
  const auto add_group = [&](Parameter& parameter, float weight_decay) {
    const ops::AdamWTypes types =
        is_lean(parameter) ? ops::lean_adamw_types(context.target()) : ops::AdamWTypes{};
    groups_.push_back({&parameter, weight_decay,
                       context.zeros(types.first_moment, parameter.extents),
                       context.zeros(types.second_moment, parameter.extents)});
  };
  for (Parameter& parameter : parameters) {
    if (parameter.is_matrix() && !parameter.is_constant) add_group(parameter, options.weight_decay);
  }
  if (!parameters.packed_vectors().frozen) add_group(parameters.packed_vectors(), 0);
}

Tensor AdamW::add_mask(const Context& context, const Parameter& matrix) {
  const auto group = std::ranges::find(groups_, &matrix, &Group::parameter);
  require(group != groups_.end(), "'{}' is not one of the optimizer's matrices", matrix.name);
  return group->mask = context.zeros(boolean, matrix.extents);
}

void AdamW::set_learning_rate(const Context& context, float rate) {
  require_non_negative("the learning rate", rate);
  context.write(learning_rate_, std::vector{rate});
}

void AdamW::step(const Context& context) { step(context, partial_sums_of_squares); }

void AdamW::step(const Context& context, const SumOfSquares& sum_of_squares) {
  const Verdict verdict = judge_gradients(context, sum_of_squares);
  // Before the weights, whose new copies belong to the next step and take its scales.
  scaling_->update(context, verdict.skip);
  for (const Group& group : groups_) {
    Parameter& parameter = *group.parameter;
    if (parameter.frozen) continue;
    const auto change = [&](const Destination& copy) { update(context, group, verdict, copy); };
    if (parameter.working_copy) {
      parameter.working_copy->follow(context, parameter.value, change);
    } else {
      change({});
    }
  }
  parameters_->clear_gradients(context);
}

AdamW::Verdict AdamW::judge_gradients(const Context& context, const SumOfSquares& sum_of_squares) {
  std::vector<QuantizedTensor> gradients;
  gradients.reserve(groups_.size());
  // Vectors share one launch. With no gradient, one that was always frozen stays as it is.
  for (const Parameter& parameter : *parameters_) {
    if (parameter.frozen && !parameter.is_matrix() && !parameters_->packed_vectors().frozen)
      context.stream().zero(parameter.gradient.data(), parameter.gradient.span_bytes());
  }
  for (const Group& group : groups_) {
    if (group.parameter->frozen) continue;
    if (!group.parameter->gradient) group.parameter->gradient_to_add_to(context);
    gradients.push_back(group.parameter->quantized_gradient());
  }
  const Tensor partials = sum_of_squares(context, gradients);
  Verdict verdict{context.empty(f32, {1}), context.empty(i32, {1})};
  context.run(ops::GradientClip{}, {{"partials", partials},
                                    {"limit", options_.clip},
                                    {"non_finite", scaling_->non_finite()},
                                    {"norm", gradient_norm_},
                                    {"factor", verdict.factor},
                                    {"skip", verdict.skip},
                                    {"counts", counts_}});
  return verdict;
}

void AdamW::update(const Context& context, const Group& group, const Verdict& verdict,
                   const Destination& copy) const {
  const Parameter& parameter = *group.parameter;
  // A program takes a whole block, so a small matrix would leave multiprocessors idle.
  const auto fills_the_device = [&](BlockShape block) {
    constexpr int kBlocksEach = 4;
    return parameter.value.size() / (std::int64_t{block.rows} * block.columns) >=
           std::int64_t{kBlocksEach} * context.target().multiprocessors;
  };
  if (copy.has_blocks() &&
      !(fills_the_device(copy.tensor.granularity) && blocks_tile_the_stack(copy.tensor))) {
    update(context, group, verdict, {});
    return block_cast(context, parameter.value, copy);
  }
  context.run(ops::AdamWUpdate{.rows = static_cast<int>(parameter.extents[0]),
                               .columns = static_cast<int>(parameter.extents[1]),
                               .copy = copy.tensor.data ? copy.tensor.element() : f32,
                               .transposed_copy = static_cast<bool>(copy.tensor.transposed),
                               .lean = is_lean(parameter),
                               .gradient = parameter.gradient.element(),
                               .masked = static_cast<bool>(group.mask),
                               .blocks = block_scaling(copy)},
              with_output({{"weight", parameter.value},
                           {"gradient", parameter.gradient},
                           {"gradient_inverse_scale", parameter.gradient_inverse_scale},
                           {"first_moment", group.first_moment},
                           {"second_moment", group.second_moment},
                           {"mask", group.mask},
                           {"learning_rate", learning_rate_},
                           {"factor", verdict.factor},
                           {"skip", verdict.skip},
                           {"counts", counts_},
                           {"beta1", options_.beta1},
                           {"beta2", options_.beta2},
                           {"epsilon", options_.epsilon},
                           {"weight_decay", group.weight_decay},
                           {"seed", &group - groups_.data()}},
                          copy));
}

OptimizerStatus AdamW::status(const Context& context) const {
  const std::vector<std::int32_t> counts = context.read_integers(counts_);
  return {counts[0], counts[1], context.read_floats(gradient_norm_)[0]};
}

std::vector<NamedTensor> AdamW::state() const {
  std::vector<NamedTensor> state = {{"optimizer.counts", counts_}};
  for (const Group& group : groups_) {
    state.push_back({"optimizer.first_moment." + group.parameter->name, group.first_moment});
    state.push_back({"optimizer.second_moment." + group.parameter->name, group.second_moment});
    if (group.mask) state.push_back({"optimizer.mask." + group.parameter->name, group.mask});
  }
  return state;
}

}  // namespace octile
