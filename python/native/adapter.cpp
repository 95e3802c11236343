#include "python/native/adapter.h"

#include "octile/runtime/functional/elementwise.h"

namespace octile::python {
namespace {

// `up` starts at zero and then grows too fast for a history of its amax.
Recipe without_history(Recipe recipe) {
  if (recipe.scaling == Recipe::Scaling::delayed) recipe.scaling = Recipe::Scaling::current;
  return recipe;
}

Tensor copy_as(const Context& context, DType element, const Tensor& matrix) {
  Tensor copy = context.empty(element, {matrix.extent(0), matrix.extent(1)});
  cast(context, matrix, into(copy));
  return copy;
}

// The parameter's value and its working copy have the update in them already.
class AdaptedWeight final : public LinearWeight {
 public:
  AdaptedWeight(std::shared_ptr<const LinearWeight> merged, Parameter& parameter, Adapter& adapter)
      : merged_(std::move(merged)), parameter_(&parameter), adapter_(&adapter) {}

  [[nodiscard]] DType format() const override { return merged_->format(); }
  [[nodiscard]] bool has_token_kernels() const override { return false; }
  [[nodiscard]] bool takes_fused_copy() const override { return merged_->takes_fused_copy(); }
  [[nodiscard]] const Quantizer& input_quantizer() const override {
    return merged_->input_quantizer();
  }
  [[nodiscard]] const Quantizer& gradient_quantizer() const override {
    return merged_->gradient_quantizer();
  }
  [[nodiscard]] QuantizedTensor quantize(const Context& context, Use use,
                                         const Tensor& x) const override {
    return merged_->quantize(context, use, x);
  }
  [[nodiscard]] QuantizedTensor produce(const Context& context, Use use, std::int64_t rows,
                                        const Producer& producer) const override {
    return merged_->produce(context, use, rows, producer);
  }
  [[nodiscard]] QuantizedTensor produce_token(const Context& context,
                                              const Producer& producer) const override {
    return merged_->produce_token(context, producer);
  }

  void multiply(const Context& context, Mode mode, const QuantizedTensor& x,
                const Epilogue& epilogue, const Destination& y,
                const Tensor& group_ends) const override {
    if (mode == Mode::training) adapter_->forward(context, x);
    merged_->multiply(context, mode, x, epilogue, y, group_ends);
  }

  void backpropagate(const Context& context, const QuantizedTensor& x, const QuantizedTensor& d_y,
                     const Epilogue& epilogue, const Destination& d_x,
                     const Tensor& group_ends) const override {
    adapter_->backward(context, x, d_y);
    // Only here, since a Linear with a frozen weight would not save the adapter's input.
    parameter_->frozen = true;
    merged_->backpropagate(context, x, d_y, epilogue, d_x, group_ends);
    parameter_->frozen = false;
  }

 private:
  std::shared_ptr<const LinearWeight> merged_;
  Parameter* parameter_;
  Adapter* adapter_;
};

}  // namespace

Adapter::Adapter(const Context& context, const LowRankUpdate& given, Precision precision,
                 Recipe recipe, const Tensor& sink)
    : scaling_(without_history(recipe)),
      scope_(no_parameters_, scaling_, precision),
      input_(scope_.input_quantizer()),
      factor_(scope_.weight_quantizer(1)),
      gradient_(scope_.gradient_quantizer()),
      update_{copy_as(context, scope_.activation(), given.down),
              copy_as(context, scope_.activation(), given.up)} {
  const Tensor unused = sink.slice(0, 0, 1);
  scaling_.borrow(std::vector(scaling_.size(), ScalingState::BorrowedSlot{unused, unused}), sink);
}

void Adapter::forward(const Context& context, const QuantizedTensor& x) {
  const Tensor projected = context.empty(scope_.activation(), {x.rows(), update_.down.extent(0)});
  linear_forward(context, x, factor_.quantize(context, Mode::evaluation, update_.down), {},
                 into(projected));
  projected_ = input_.quantize(context, Use::transposed_only(), projected);
}

void Adapter::backward(const Context& context, const QuantizedTensor& x,
                       const QuantizedTensor& d_y) {
  const std::int64_t rank = update_.down.extent(0);
  const Use use = Use::transposed_only();
  gradients_ = {context.empty(f32, {rank, x.columns()}), context.empty(f32, {d_y.columns(), rank})};
  linear_weight_gradient(context, d_y, projected_, into(gradients_.up), /*accumulate=*/false);

  const Tensor d_projected = context.empty(scope_.activation(), {d_y.rows(), rank});
  linear_input_gradient(context, d_y, factor_.quantize(context, use, update_.up), {},
                        into(d_projected));
  linear_weight_gradient(context, gradient_.quantize(context, use, d_projected), x,
                         into(gradients_.down), /*accumulate=*/false);
}

std::shared_ptr<const LinearWeight> AdaptedWeights::make(const Scope& scope,
                                                         const Request& request) {
  std::shared_ptr<const LinearWeight> weight = trainable_weights().make(scope, request);
  if (adapters.empty()) return weight;
  std::optional<Adapter>& adapter = adapters.at(made_++);
  if (!adapter) return weight;
  return std::make_shared<AdaptedWeight>(std::move(weight), request.weight, *adapter);
}

}  // namespace octile::python
