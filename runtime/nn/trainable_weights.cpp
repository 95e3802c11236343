#include "octile/compiler/support/error.h"
#include "octile/runtime/fp8/mx_operands.h"
#include "octile/runtime/functional/elementwise.h"
#include "octile/runtime/nn/layer.h"
#include "octile/runtime/nn/weight_policy.h"

namespace octile {
namespace {

// Where its terms agree in sign, a fast sum falls short in proportion to its length.
constexpr std::int64_t kLongestFastSum = 32768;

MxOperands operands_of(const Scope& scope, const WeightPolicy::Request& request) {
  if (!scope.uses_microscaling()) return {};
  const MxOperands operands(scope.scaling(), scope.name());
  const MxFormat format = operands.format();
  const std::int64_t outputs = request.weight.extents[0] / request.groups;
  // No block may cross from one group's weight into the next.
  require(request.groups == 1 || outputs % format.block == 0,
          "in {} a grouped Linear needs a multiple of {} outputs, not {}", format.name,
          format.block, outputs);
  return operands;
}

class TrainableWeight final : public LinearWeight {
 public:
  // Checkpoints hold the scaling slots in the order in which they are made here.
  TrainableWeight(const Scope& scope, const WeightPolicy::Request& request, bool single_pass)
      : weight_(&request.weight),
        activation_(scope.activation()),
        input_(scope.input_quantizer()),
        gradient_(scope.gradient_quantizer()),
        operands_(operands_of(scope, request)),
        // The head's gradient has one large element among many that a short sum would drop.
        accumulation_(scope.recipe().fast_accumulation && !request.is_shared
                          ? Accumulation::fast
                          : Accumulation::promoted) {
    if (activation_ == f32 || weight_->is_constant) return;
    const Quantizer to_copy = scope.weight_quantizer(request.groups);
    const bool keeps_one = single_pass && !request.is_shared && !to_copy.has_blocks();
    weight_->working_copy.emplace(to_copy,
                                  keeps_one ? Use::plain_only(Mode::training) : Mode::training);
    if (request.is_shared) return;
    weight_gradient_ = scope.weight_gradient_quantizer();
    if (single_pass && weight_gradient_.format() == f32) weight_gradient_ = Quantizer(activation_);
  }

  [[nodiscard]] DType format() const override { return input_.format(); }
  [[nodiscard]] bool has_token_kernels(std::int64_t /*rows*/) const override { return false; }
  [[nodiscard]] bool takes_fused_copy() const override {
    return is_fp8(format()) && input_.can_fuse();
  }
  [[nodiscard]] bool needs_input() const override { return !weight_->frozen; }
  [[nodiscard]] const Quantizer& input_quantizer() const override { return input_; }
  [[nodiscard]] const Quantizer& gradient_quantizer() const override { return gradient_; }

  [[nodiscard]] QuantizedTensor quantize(const Context& context, Use use,
                                         const Tensor& x) const override {
    return input_.quantize(context, use, x);
  }

  [[nodiscard]] QuantizedTensor produce(const Context& context, Use use, std::int64_t rows,
                                        const Producer& producer) const override {
    return input_.produce(context, use, rows, weight_->extents[1], producer);
  }

  [[nodiscard]] QuantizedTensor produce_tokens(const Context& context, std::int64_t rows,
                                               const Producer& producer) const override {
    const Tensor tokens = context.empty(activation_, {rows, weight_->extents[1]});
    producer(into(tokens));
    return quantize(context, Mode::evaluation, tokens);
  }

  void multiply(const Context& context, Mode mode, const QuantizedTensor& x,
                const Epilogue& epilogue, const Destination& y,
                const Groups& groups) const override {
    const auto [a, b] = operands_.for_forward(context, x, working_weight(context, mode));
    linear_forward(context, a, b, epilogue, y, groups);
  }

  void backpropagate(const Context& context, const QuantizedTensor& x, const QuantizedTensor& d_y,
                     const Epilogue& epilogue, const Destination& d_x,
                     const Tensor& group_ends) const override {
    if (!weight_->frozen) add_weight_gradient(context, x, d_y, group_ends);
    // Last, so that the next kernel finds it in L2.
    const auto [a, b] = operands_.for_input_gradient(context, d_y, backward_weight(context));
    linear_input_gradient(context, a, b, epilogue, d_x, group_ends, accumulation(d_y.columns()));
  }

 private:
  [[nodiscard]] Accumulation accumulation(std::int64_t terms) const {
    return terms <= kLongestFastSum ? accumulation_ : Accumulation::promoted;
  }

  [[nodiscard]] QuantizedTensor working_weight(const Context& context, Mode mode) const {
    if (!weight_->working_copy) return {.data = weight_->value};
    return weight_->working_copy->get(context, mode, weight_->value);
  }

  [[nodiscard]] QuantizedTensor backward_weight(const Context& context) const {
    QuantizedTensor weight = working_weight(context, Mode::training);
    if (is_fp8(weight.element()) && !weight.transposed) {
      weight.transposed = context.empty(weight.element(), {weight.columns(), weight.rows()});
      transpose(context, weight.data, weight.transposed);
    }
    return weight;
  }

  void add_weight_gradient(const Context& context, const QuantizedTensor& x,
                           const QuantizedTensor& d_y, const Tensor& group_ends) const {
    const std::int64_t tokens = d_y.rows() / (group_ends ? group_ends.size() : 1);
    const auto multiply_into = [&](const Destination& to, bool accumulate) {
      const auto [a, b] = operands_.for_weight_gradient(context, d_y, x);
      linear_weight_gradient(context, a, b, to, accumulate, group_ends, accumulation(tokens));
    };
    if (weight_->gradient || d_y.rows() == 0)
      return multiply_into(into(weight_->gradient_to_add_to(context)), true);

    const Use use = Use::plain_only(Mode::training);
    // A product that is grouped along K cannot scale its result.
    if (group_ends && is_fp8(weight_gradient_.format())) {
      const Tensor d_weight = context.empty(f32, weight_->extents);
      multiply_into(into(d_weight), false);
      return weight_->set_gradient(weight_gradient_.quantize(context, use, d_weight));
    }
    weight_->set_gradient(
        weight_gradient_.produce(context, use, weight_->extents[0], weight_->extents[1],
                                 [&](const Destination& to) { multiply_into(to, false); }));
  }

  Parameter* weight_;
  DType activation_;
  Quantizer input_, gradient_;
  MxOperands operands_;
  Accumulation accumulation_;
  Quantizer weight_gradient_{f32};
};

class TrainableWeights final : public WeightPolicy {
 public:
  explicit TrainableWeights(bool single_pass) : single_pass_(single_pass) {}

  [[nodiscard]] std::shared_ptr<const LinearWeight> make(const Scope& scope,
                                                         const Request& request) override {
    return std::make_shared<TrainableWeight>(scope, request, single_pass_);
  }

 private:
  bool single_pass_;
};

}  // namespace

WeightPolicy& trainable_weights() {
  static TrainableWeights policy(/*single_pass=*/false);
  return policy;
}

WeightPolicy& single_pass_weights() {
  static TrainableWeights policy(/*single_pass=*/true);
  return policy;
}

}  // namespace octile
