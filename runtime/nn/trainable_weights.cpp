#include "octile/runtime/nn/layer.h"
#include "octile/runtime/nn/weight_policy.h"

namespace octile {
namespace {

class TrainableWeight final : public LinearWeight {
 public:
  // Checkpoints hold the scaling slots in the order in which they are made here.
  TrainableWeight(const Scope& scope, const WeightPolicy::Request& request)
      : weight_(&request.weight),
        activation_(scope.activation()),
        input_(scope.input_quantizer()),
        gradient_(scope.gradient_quantizer()) {
    if (activation_ != f32) weight_->working_copy.emplace(scope.weight_quantizer(request.groups));
    if (!request.is_shared) weight_gradient_ = scope.weight_gradient_quantizer();
  }

  [[nodiscard]] DType format() const override { return input_.format(); }
  [[nodiscard]] bool has_token_kernels() const override { return false; }
  [[nodiscard]] bool takes_fused_copy() const override {
    return is_fp8(format()) && input_.can_fuse();
  }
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

  [[nodiscard]] QuantizedTensor produce_token(const Context& context,
                                              const Producer& producer) const override {
    const Tensor token = context.empty(activation_, {1, weight_->extents[1]});
    producer(into(token));
    return quantize(context, Mode::evaluation, token);
  }

  void multiply(const Context& context, Mode mode, const QuantizedTensor& x,
                const Epilogue& epilogue, const Destination& y,
                const Tensor& group_ends) const override {
    linear_forward(context, x, working_weight(context, mode), epilogue, y, group_ends);
  }

  void backpropagate(const Context& context, const QuantizedTensor& x, const QuantizedTensor& d_y,
                     const Epilogue& epilogue, const Destination& d_x,
                     const Tensor& group_ends) const override {
    if (!weight_->frozen) add_weight_gradient(context, x, d_y, group_ends);
    // Last, so that the next kernel finds it in L2.
    linear_input_gradient(context, d_y, working_weight(context, Mode::training), epilogue, d_x,
                          group_ends);
  }

 private:
  [[nodiscard]] QuantizedTensor working_weight(const Context& context, Mode mode) const {
    if (!weight_->working_copy) return {.data = weight_->value};
    return weight_->working_copy->get(context, mode, weight_->value);
  }

  void add_weight_gradient(const Context& context, const QuantizedTensor& x,
                           const QuantizedTensor& d_y, const Tensor& group_ends) const {
    if (weight_->gradient || d_y.rows() == 0) {
      linear_weight_gradient(context, d_y, x, into(weight_->gradient_to_add_to(context)), true,
                             group_ends);
      return;
    }
    const Use use = Use::plain_only(Mode::training);
    if (group_ends) {  // a product that is grouped along K cannot cast its result
      const Tensor d_weight = context.empty(f32, weight_->extents);
      linear_weight_gradient(context, d_y, x, into(d_weight), false, group_ends);
      weight_->set_gradient(weight_gradient_.quantize(context, use, d_weight));
      return;
    }
    weight_->set_gradient(weight_gradient_.produce(
        context, use, weight_->extents[0], weight_->extents[1],
        [&](const Destination& to) { linear_weight_gradient(context, d_y, x, to, false); }));
  }

  Parameter* weight_;
  DType activation_;
  Quantizer input_, gradient_;
  Quantizer weight_gradient_{f32};
};

class TrainableWeights final : public WeightPolicy {
 public:
  [[nodiscard]] std::shared_ptr<const LinearWeight> make(const Scope& scope,
                                                         const Request& request) override {
    return std::make_shared<TrainableWeight>(scope, request);
  }
};

}  // namespace

WeightPolicy& trainable_weights() {
  static TrainableWeights policy;
  return policy;
}

}  // namespace octile
