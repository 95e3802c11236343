#pragma once

#include <memory>

#include "octile/runtime/fp8/quantizer.h"
#include "octile/runtime/functional/matmul.h"
#include "octile/runtime/nn/parameter.h"

// Layers are the same in training and in inference. Only how their Linears hold a weight differs.
namespace octile {

class Scope;

// A Linear's weight in the form that its products read, and how an input is cast to meet it.
class LinearWeight {
 public:
  using Producer = Quantizer::Producer;

  virtual ~LinearWeight() = default;

  // Of the products' operands.
  [[nodiscard]] virtual DType format() const = 0;
  // Whether so many tokens take the kernels of functional/token.h, which record nothing.
  [[nodiscard]] virtual bool has_token_kernels(std::int64_t rows) const = 0;
  // Whether attention should write the FP8 operand beside its own output.
  [[nodiscard]] virtual bool takes_fused_copy() const { return false; }
  // Whether backpropagate() reads the input.
  [[nodiscard]] virtual bool needs_input() const { return true; }
  // The least alignment of the groups that multiply() takes.
  [[nodiscard]] virtual int least_group_alignment() const { return ops::kGroupAlignment; }

  // Each gives the operand that multiply() takes: from a matrix, from the kernel that writes one,
  // or from one of those of functional/token.h.
  [[nodiscard]] virtual QuantizedTensor quantize(const Context& context, Use use,
                                                 const Tensor& x) const = 0;
  [[nodiscard]] virtual QuantizedTensor produce(const Context& context, Use use, std::int64_t rows,
                                                const Producer& producer) const = 0;
  [[nodiscard]] virtual QuantizedTensor produce_tokens(const Context& context, std::int64_t rows,
                                                       const Producer& producer) const = 0;

  virtual void multiply(const Context& context, Mode mode, const QuantizedTensor& x,
                        const Epilogue& epilogue, const Destination& y,
                        const Groups& groups) const = 0;

  // The rest is for training, and throws InputError if the weight is for inference alone.
  [[nodiscard]] virtual const Quantizer& input_quantizer() const;
  [[nodiscard]] virtual const Quantizer& gradient_quantizer() const;
  // Adds to the weight's gradient, and writes the input's.
  virtual void backpropagate(const Context& context, const QuantizedTensor& x,
                             const QuantizedTensor& d_y, const Epilogue& epilogue,
                             const Destination& d_x, const Tensor& group_ends) const;
};

// Takes its operands as another weight does, and changes only the products.
class WrappedWeight : public LinearWeight {
 public:
  explicit WrappedWeight(std::shared_ptr<const LinearWeight> inner) : inner_(std::move(inner)) {}

  [[nodiscard]] DType format() const override { return inner_->format(); }
  [[nodiscard]] bool has_token_kernels(std::int64_t rows) const override {
    return inner_->has_token_kernels(rows);
  }
  [[nodiscard]] bool takes_fused_copy() const override { return inner_->takes_fused_copy(); }
  [[nodiscard]] QuantizedTensor quantize(const Context& context, Use use,
                                         const Tensor& x) const override {
    return inner_->quantize(context, use, x);
  }
  [[nodiscard]] QuantizedTensor produce(const Context& context, Use use, std::int64_t rows,
                                        const Producer& producer) const override {
    return inner_->produce(context, use, rows, producer);
  }
  [[nodiscard]] QuantizedTensor produce_tokens(const Context& context, std::int64_t rows,
                                               const Producer& producer) const override {
    return inner_->produce_tokens(context, rows, producer);
  }
  [[nodiscard]] const Quantizer& input_quantizer() const override {
    return inner_->input_quantizer();
  }
  [[nodiscard]] const Quantizer& gradient_quantizer() const override {
    return inner_->gradient_quantizer();
  }

 protected:
  [[nodiscard]] const LinearWeight& inner() const { return *inner_; }

 private:
  std::shared_ptr<const LinearWeight> inner_;
};

class WeightPolicy {
 public:
  struct Request {
    Parameter& weight;
    int groups = 1;          // matrices that it is a stack of
    bool is_shared = false;  // something else may read it, and add to its gradient
  };

  virtual ~WeightPolicy() = default;

  // For the Linear of that scope.
  [[nodiscard]] virtual std::shared_ptr<const LinearWeight> make(const Scope& scope,
                                                                 const Request& request) = 0;
};

// Master weights with gradients, and working copies that follow them. A Scope starts with it.
WeightPolicy& trainable_weights();
// The same for steps with one backward pass. A gradient that nothing is added to can be BF16, and a
// transposed FP8 copy that is read once can be made just then.
WeightPolicy& single_pass_weights();

}  // namespace octile
