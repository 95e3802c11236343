#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "octile/runtime/fp8/quantizer.h"

namespace octile {

// A weight in the type that its GEMMs read, kept until the weight changes.
class WorkingCopy {
 public:
  // `use` says which orientations of an FP8 copy are kept.
  explicit WorkingCopy(const Quantizer& quantizer, Use use = Mode::training)
      : quantizer_(quantizer), use_(use) {}

  void allocate(const Context& context, std::int64_t rows, std::int64_t columns);
  // In place of allocate(), for a value that has the copy's type already.
  void alias(const Tensor& value) { copy_ = {value}; }
  // Casts `value` unless the copy is up to date.
  const QuantizedTensor& get(const Context& context, Mode mode, const Tensor& value);
  // Keeps up with `change`, a kernel that changes `value` and can write a copy as it goes.
  void follow(const Context& context, const Tensor& value, const Quantizer::Producer& change);
  // In place of allocate(): takes a copy of the same value that get() has given before.
  void adopt(const QuantizedTensor& copy);
  [[nodiscard]] const Quantizer& quantizer() const { return quantizer_; }
  void invalidate() { made_for_.reset(); }
  [[nodiscard]] bool is_current() const { return made_for_ == Mode::training; }

 private:
  Quantizer quantizer_;
  Use use_;
  QuantizedTensor copy_;
  std::optional<Mode> made_for_;  // a copy for training serves evaluation too
};

struct ParameterShape {
  std::string name;
  std::vector<std::int64_t> extents;
};

// A matrix or a vector. A caller that owns the memory sets `value` and `gradient` itself.
struct Parameter {
  std::string name;
  std::vector<std::int64_t> extents;
  float mean = 0, deviation = 0;  // of the initial values
  DType element = f32;            // of the value

  Tensor value;
  // Backward passes add to it. An undefined gradient stands for zero: a matrix has none between
  // steps, so that it is never zeroed and can take the memory of activations that are done with.
  Tensor gradient;
  // Lean memory has FP8 gradients, with this. Others are f32, or BF16 under single_pass_weights().
  Tensor gradient_inverse_scale;
  std::optional<WorkingCopy> working_copy;
  bool frozen = false;  // a Linear then leaves out the product for its weight's gradient
  // Frozen for good, as a LoRA's base is: it has no optimizer state and is in no checkpoint, and
  // only store() changes it.
  bool is_constant = false;
  bool has_value = true;  // or else it is a constant that lives in its working copy alone
  // Under a sharded optimizer: this rank's rows of the master weight, of which `value` is a copy.
  Tensor master_rows;
  std::int64_t first_master_row = 0;

  [[nodiscard]] bool is_matrix() const { return extents.size() == 2; }
  [[nodiscard]] QuantizedTensor quantized_gradient() const {
    return {gradient, {}, gradient_inverse_scale};
  }
  void set_gradient(const QuantizedTensor& to);
  // The gradient, widened to f32, and made of zeros if there was none.
  const Tensor& gradient_to_add_to(const Context& context);
  // Sets the parameter to what `write` puts into a tensor of its shape.
  void store(const Context& context, const std::function<void(const Tensor&)>& write);
};

// A model's parameters, in the order in which its layers added them.
class Parameters {
 public:
  Parameters() = default;
  Parameters(const Parameters&) = delete;
  Parameters& operator=(const Parameters&) = delete;

  // The reference stays valid.
  Parameter& add(Parameter parameter);
  // Gives memory to whatever has none, once all parameters are added.
  void allocate(const Context& context);
  // The same values for a seed on every device, up to rounding.
  void initialize(const Context& context, std::uint64_t seed, bool constants_too = true);
  // Call this after writing to values.
  void changed();
  void clear_gradients(const Context& context);

  [[nodiscard]] auto begin() { return parameters_.begin(); }
  [[nodiscard]] auto end() { return parameters_.end(); }
  [[nodiscard]] auto begin() const { return parameters_.begin(); }
  [[nodiscard]] auto end() const { return parameters_.end(); }
  [[nodiscard]] Parameter& at(std::string_view name);
  [[nodiscard]] std::int64_t element_count() const;
  [[nodiscard]] std::vector<ParameterShape> shapes() const;
  // The values under their names, but for constants: what a weights file holds.
  [[nodiscard]] std::vector<NamedTensor> state() const;

  // Every vector lies in this one matrix, so that one launch serves them all. It has no value if
  // the caller owns any of them.
  [[nodiscard]] Parameter& packed_vectors() { return packed_vectors_; }

 private:
  std::deque<Parameter> parameters_;
  Parameter packed_vectors_;
};

}  // namespace octile
