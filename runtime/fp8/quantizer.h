#pragma once

#include <cstdint>
#include <functional>

#include "octile/runtime/fp8/scaling_state.h"

namespace octile {

// Evaluation saves nothing for a backward pass, and never changes scaling state.
enum class Mode : std::uint8_t { training, evaluation };

// Turns one of a layer's tensors into a GEMM operand. It alone decides whether the kernel that
// produces the tensor can cast it too, so layers read the same in every precision and recipe.
class Quantizer {
 public:
  // Launches the kernel that writes the tensor.
  using Producer = std::function<void(const Destination&)>;

  // Leaves tensors in `activation`.
  explicit Quantizer(DType activation) : activation_(activation), format_(activation) {}
  // Casts them to `format`, with a new slot of `scaling`.
  Quantizer(DType activation, DType format, ScalingState& scaling, std::string name);

  // In training, FP8 results come in both orientations. Adds to `column_sums` if it is given.
  [[nodiscard]] QuantizedTensor quantize(const Context& context, Mode mode, const Tensor& x,
                                         const Tensor& column_sums = {}) const;
  [[nodiscard]] QuantizedTensor produce(const Context& context, Mode mode, std::int64_t rows,
                                        std::int64_t columns, const Producer& producer) const;

  // The same in parts, for a tensor whose storage is kept from step to step.
  [[nodiscard]] QuantizedTensor allocate(const Context& context, Mode mode, std::int64_t rows,
                                         std::int64_t columns) const;
  void quantize_into(const Context& context, Mode mode, const Tensor& x,
                     const QuantizedTensor& result, const Tensor& column_sums = {}) const;
  // Whether the scale is known before the tensor is, as destination() requires.
  [[nodiscard]] bool can_fuse() const;
  [[nodiscard]] Destination destination(Mode mode, const QuantizedTensor& result) const;

  [[nodiscard]] DType format() const { return format_; }

 private:
  DType activation_, format_;
  const ScalingState* scaling_ = nullptr;
  int slot_ = 0;
};

}  // namespace octile
