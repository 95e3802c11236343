#include "python/native/adapter.h"

#include "octile/runtime/functional/elementwise.h"

namespace octile::python {
namespace {

Tensor copy_as(const Context& context, DType element, const Tensor& matrix) {
  Tensor copy = context.empty(element, {matrix.extent(0), matrix.extent(1)});
  cast(context, matrix, into(copy));
  return copy;
}

// The weight is frozen, and its value and its working copy have the update in them already.
class AdaptedWeight final : public WrappedWeight {
 public:
  AdaptedWeight(std::shared_ptr<const LinearWeight> merged, Adapter& adapter)
      : WrappedWeight(std::move(merged)), adapter_(&adapter) {}

  void multiply(const Context& context, Mode mode, const QuantizedTensor& x,
                const Epilogue& epilogue, const Destination& y,
                const Groups& groups) const override {
    if (mode == Mode::training) adapter_->forward(context, x);
    inner().multiply(context, mode, x, epilogue, y, groups);
  }

  void backpropagate(const Context& context, const QuantizedTensor& x, const QuantizedTensor& d_y,
                     const Epilogue& epilogue, const Destination& d_x,
                     const Tensor& group_ends) const override {
    adapter_->backward(context, x, d_y);
    inner().backpropagate(context, x, d_y, epilogue, d_x, group_ends);
  }

 private:
  Adapter* adapter_;
};

}  // namespace

Adapter::Adapter(const Context& context, const LowRankUpdate& given, Precision precision,
                 Recipe recipe, const Tensor& sink)
    : scaling_(without_history(recipe)),
      scope_(no_parameters_, scaling_, precision),
      products_(scope_),
      update_{copy_as(context, scope_.activation(), given.down),
              copy_as(context, scope_.activation(), given.up)} {
  const Tensor unused = sink.slice(0, 0, 1);
  scaling_.borrow(std::vector(scaling_.size(), ScalingState::BorrowedSlot{unused, unused}), sink);
}

void Adapter::forward(const Context& context, const QuantizedTensor& x) {
  projected_ = products_.project(context, x, update_.down);
}

void Adapter::backward(const Context& context, const QuantizedTensor& x,
                       const QuantizedTensor& d_y) {
  const std::int64_t rank = update_.down.extent(0);
  gradients_ = {context.empty(f32, {rank, x.columns()}), context.empty(f32, {d_y.columns(), rank})};
  products_.backward(context, x, projected_, update_.up, d_y,
                     {gradients_.down, gradients_.up, /*accumulate=*/false});
}

std::shared_ptr<const LinearWeight> AdaptedWeights::make(const Scope& scope,
                                                         const Request& request) {
  std::shared_ptr<const LinearWeight> weight =
      (has_bf16_gradients ? single_pass_weights() : trainable_weights()).make(scope, request);
  if (adapters.empty()) return weight;
  std::optional<Adapter>& adapter = adapters.at(made_++);
  if (!adapter) return weight;
  return std::make_shared<AdaptedWeight>(std::move(weight), *adapter);
}

}  // namespace octile::python
