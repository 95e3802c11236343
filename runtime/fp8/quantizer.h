#pragma once

#include <cstdint>
#include <functional>

#include "octile/runtime/fp8/scaling_state.h"

namespace octile {

// Evaluation saves nothing for a backward pass, and never changes scaling state.
enum class Mode : std::uint8_t { training, evaluation };

// What an FP8 operand is made for.
struct Use {
  // Training needs both orientations: one for the forward product, one for a backward product.
  Use(Mode mode) : Use(true, mode == Mode::training, mode == Mode::training) {}
  // The second records nothing: it is for a backward pass that makes an operand again.
  static Use plain_only(Mode mode) { return {true, false, mode == Mode::training}; }
  static Use transposed_only() { return {false, true, false}; }

  bool plain, transposed;
  bool recorded;  // in the scaling state

 private:
  Use(bool plain, bool transposed, bool recorded)
      : plain(plain), transposed(transposed), recorded(recorded) {}
};

// Turns one of a layer's tensors into a GEMM operand. It alone decides whether the kernel that
// produces the tensor can cast it too, so layers read the same in every precision and recipe.
class Quantizer {
 public:
  // Launches the kernel that writes the tensor.
  using Producer = std::function<void(const Destination&)>;

  // Leaves tensors in `activation`.
  explicit Quantizer(DType activation) : activation_(activation), format_{activation} {}
  // Casts them to `format`, with a new slot of `scaling`. Blocks stay within each of the `groups`
  // matrices that a tensor is a stack of.
  Quantizer(DType activation, const QuantFormat& format, ScalingState& scaling, std::string name,
            int groups = 1);
  // The same, with the recipe's type of block scales.
  Quantizer(DType activation, DType element, ScalingState& scaling, std::string name,
            Granularity block = kPerTensor, int groups = 1);

  // A quantiser that casts `x` as this one does now, however the scales move later.
  [[nodiscard]] Quantizer with_static_scale(const Context& context, const Tensor& x) const;
  // Its name in release 0.1.
  [[nodiscard]] Quantizer frozen_for(const Context& context, const Tensor& x) const {
    return with_static_scale(context, x);
  }

  // Adds to `column_sums` if it is given.
  [[nodiscard]] QuantizedTensor quantize(const Context& context, Use use, const Tensor& x,
                                         const Tensor& column_sums = {}) const;
  [[nodiscard]] QuantizedTensor produce(const Context& context, Use use, std::int64_t rows,
                                        std::int64_t columns, const Producer& producer) const;

  // The same, but for a producer that knows no blocks. What it does not cast goes to `spare`.
  [[nodiscard]] QuantizedTensor produce_over(const Context& context, Use use, const Tensor& spare,
                                             const Producer& producer) const;

  // The same in parts, for a tensor whose storage is kept from step to step.
  [[nodiscard]] QuantizedTensor allocate(const Context& context, Use use, std::int64_t rows,
                                         std::int64_t columns) const;
  void quantize_into(const Context& context, Use use, const Tensor& x,
                     const QuantizedTensor& result, const Tensor& column_sums = {}) const;
  // From the weight's BF16 value. Many weights of a BF16 checkpoint lie on ties between E4M3
  // values, and in FP32 the smallest update would tip them all downhill.
  void quantize_weight_into(const Context& context, Use use, const Tensor& weight,
                            const QuantizedTensor& result) const;
  // Gives `producer` the slot's scale, so it needs can_fuse().
  void produce_into(const Context& context, Use use, const QuantizedTensor& result,
                    const Producer& producer) const;
  // Whether a producer can cast too: blocks find their own scales, and a tensor needs a history.
  [[nodiscard]] bool can_fuse() const;
  // Whether a backward pass finds the scale that its forward pass had, with no pass over the
  // tensor.
  [[nodiscard]] bool holds_its_scale() const;

  [[nodiscard]] DType format() const { return format_.element; }
  [[nodiscard]] bool has_blocks() const { return format_.has_blocks(); }

 private:
  DType activation_;
  QuantFormat format_;
  const ScalingState* scaling_ = nullptr;
  int slot_ = 0;
  int groups_ = 1;
  Tensor static_scale_;
};

}  // namespace octile
