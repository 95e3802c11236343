#pragma once

#include <string>
#include <vector>

#include "octile/runtime/fp8/recipe.h"
#include "octile/runtime/tensor/context.h"
#include "octile/runtime/tensor/named_tensor.h"
#include "octile/runtime/tensor/quantized.h"

namespace octile {

// The shares of an FP8 tensor's elements that lie at the two ends of its format's range.
struct RangeUse {
  float saturated = 0;    // have the largest magnitude
  float underflowed = 0;  // are zero
};

// The scales and amax histories of a model's FP8 tensors, on the device: one slot for each tensor.
// Layers add their slots, and then the owner calls allocate().
class ScalingState {
 public:
  explicit ScalingState(const Recipe& recipe = {});
  ScalingState(const ScalingState&) = delete;
  ScalingState& operator=(const ScalingState&) = delete;

  int add_slot(std::string name, DType format);
  void allocate(const Context& context);

  // In place of allocate(), for a caller that keeps the slots and updates them itself.
  struct BorrowedSlot {
    Tensor scale, amax;  // f32 [1]
    bool has_history = false;
  };
  // `sink`, f32 [2], takes what the casts record besides.
  void borrow(std::vector<BorrowedSlot> slots, const Tensor& sink);

  // Ends a step: moves its amaxes into the histories and derives the next scales. If `skip`,
  // i32 [1], is given and not zero, the amaxes are dropped instead. While a slot lacks a history,
  // this waits for the device to learn whether it has one now.
  void update(const Context& context, const Tensor& skip = {});

  // Whether the slot's scale can be used. Until then, its tensors are scaled from their own amax.
  [[nodiscard]] bool has_history(int slot) const { return slots_[slot].has_history; }
  // Whether every slot has settled on the kernels that it will use from now on.
  [[nodiscard]] bool is_steady() const;

  [[nodiscard]] bool is_borrowed() const { return !borrowed_.empty(); }
  // Whether scales are delayed, and move only in update().
  [[nodiscard]] bool owns_delayed_scales() const { return is_delayed() && !is_borrowed(); }

  // What a checkpoint holds; nothing if there is no delayed slot. Call restored() after writing it.
  [[nodiscard]] std::vector<NamedTensor> state() const;
  void restored(const Context& context);

  // A cast that records nothing leaves the state as it was.
  [[nodiscard]] CastState cast_state(int slot, bool record) const;
  // i32 [1]: raised by a recording cast that meets an infinity or a NaN. Its reader clears it.
  [[nodiscard]] const Tensor& non_finite() const { return non_finite_; }

  // i32 [2], for stochastic rounding, whose draws also depend on the values that it rounds. It is
  // zero until the owner writes it, as a trainer does before each step, or lends its own.
  [[nodiscard]] const Tensor& rounding_seed() const { return rounding_seed_; }
  void borrow_rounding_seed(const Tensor& seed) { rounding_seed_ = seed; }

  // While this is on, each recorded tensor is read once more, for take_range_use(). That allocates
  // nothing and changes no result.
  void set_monitoring(bool on) { monitoring_ = on; }
  void monitor(const Context& context, int slot, const Tensor& quantized) const;
  // For each slot, over the tensors monitored since the last call. Waits for the device.
  [[nodiscard]] std::vector<RangeUse> take_range_use(const Context& context);

  [[nodiscard]] const Recipe& recipe() const { return recipe_; }
  [[nodiscard]] int size() const { return static_cast<int>(slots_.size()); }
  [[nodiscard]] const std::string& name(int slot) const { return slots_[slot].name; }
  // f32 [slots].
  [[nodiscard]] const Tensor& scales() const { return scales_; }
  // f32 [history, slots]. Row 0 collects this step's amaxes; the others run from oldest to newest.
  [[nodiscard]] const Tensor& histories() const { return histories_; }

 private:
  struct Slot {
    std::string name;
    DType format;
    bool has_history = false;
  };

  [[nodiscard]] bool is_delayed() const;

  Recipe recipe_;
  std::vector<Slot> slots_;
  std::vector<BorrowedSlot> borrowed_;
  Tensor scales_, histories_, limits_;
  Tensor lacks_history_;  // i32 [slots]
  Tensor non_finite_, rounding_seed_;
  Tensor unread_amax_, unread_non_finite_;
  Tensor census_;  // f32 [slots, 3]
  bool monitoring_ = false;
};

}  // namespace octile
