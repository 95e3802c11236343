#include "octile/runtime/fp8/scaling_state.h"

#include <algorithm>
#include <cmath>

#include "octile/compiler/support/error.h"
#include "octile/ops/scales.h"
#include "octile/runtime/fp8/padding.h"

namespace octile {

ScalingState::ScalingState(const Recipe& recipe) : recipe_(recipe) {
  constexpr int kLargestMargin = 64;
  require(recipe.history >= 1, "an amax history needs a length of at least 1, not {}",
          recipe.history);
  require(recipe.margin >= 0 && recipe.margin <= kLargestMargin,
          "the scaling margin must be from 0 to {}, not {}", kLargestMargin, recipe.margin);
}

int ScalingState::add_slot(std::string name, DType format) {
  require(!non_finite_, "the scaling slot '{}' was added after allocate()", name);
  slots_.push_back({std::move(name), format});
  return size() - 1;
}

void ScalingState::allocate(const Context& context) {
  non_finite_ = context.zeros(i32, {1});
  unread_non_finite_ = context.zeros(i32, {1});
  unread_amax_ = context.zeros(f32, {1});
  if (recipe_.scaling == Recipe::Scaling::nvfp4) rounding_seed_ = context.zeros(i32, {2});
  histories_ = context.zeros(f32, {recipe_.history, size()});
  census_ = context.zeros(f32, {size(), 3});
  scales_ = context.empty(f32, {size()});
  limits_ = context.empty(f32, {size()});
  lacks_history_ = context.empty(i32, {size()});

  std::vector<float> limits;
  limits.reserve(slots_.size());
  for (const Slot& slot : slots_)
    limits.push_back(std::ldexp(fp8_max(slot.format), -recipe_.margin));
  context.write(limits_, limits);
  context.write(scales_, std::vector<float>(slots_.size(), 1));
  context.write(lacks_history_, std::vector<std::int32_t>(slots_.size(), 1));
}

void ScalingState::borrow(std::vector<BorrowedSlot> slots, const Tensor& sink) {
  require(slots.size() == slots_.size(), "{} scaling slots were lent where {} are needed",
          slots.size(), slots_.size());
  borrowed_ = std::move(slots);
  for (int slot = 0; slot < size(); ++slot) slots_[slot].has_history = borrowed_[slot].has_history;
  unread_amax_ = sink.slice(0, 0, 1);
  ir::TensorView flag = sink.slice(0, 1, 1).view();
  flag.element = i32;
  non_finite_ = unread_non_finite_ = Tensor(flag, nullptr);
}

void ScalingState::update(const Context& context, const Tensor& skip) {
  if (!is_delayed()) return;
  const Tensor skips = skip ? skip : context.zeros(i32, {1});
  context.run(ops::ScaleUpdate{recipe_.amax == Recipe::Amax::most_recent},
              {{"histories", histories_},
               {"scales", scales_},
               {"limits", limits_},
               {"lacks_history", lacks_history_},
               {"skip", skips}});
  // A graph that is captured too early keeps scaling from the current amax: slow, but right.
  if (!is_steady() && !context.stream().is_capturing()) restored(context);
}

bool ScalingState::is_steady() const {
  return !is_delayed() || std::ranges::all_of(slots_, &Slot::has_history);
}

std::vector<NamedTensor> ScalingState::state() const {
  if (!is_delayed()) return {};
  return {{"scaling.scales", scales_},
          {"scaling.histories", histories_},
          {"scaling.lacks_history", lacks_history_}};
}

void ScalingState::restored(const Context& context) {
  if (!is_delayed()) return;
  const std::vector<std::int32_t> lacks_history = context.read_integers(lacks_history_);
  for (int slot = 0; slot < size(); ++slot) slots_[slot].has_history = lacks_history[slot] == 0;
}

CastState ScalingState::cast_state(int slot, bool record) const {
  require(static_cast<bool>(non_finite_), "the scaling state is used before allocate()");
  if (!borrowed_.empty()) {
    return {borrowed_[slot].scale, record ? borrowed_[slot].amax : unread_amax_, non_finite_};
  }
  return {.scale = scales_.slice(0, slot, 1),
          .amax = record && is_delayed() ? histories_[0].slice(0, slot, 1) : unread_amax_,
          .non_finite = record ? non_finite_ : unread_non_finite_};
}

void ScalingState::monitor(const Context& context, int slot, const Tensor& quantized) const {
  if (!monitoring_) return;
  const auto count = [&](const Tensor& rows) {
    context.run(ops::RangeCensus{rows.element()}, {{"x", rows}, {"counts", census_[slot]}});
  };
  // A weight's rows are not tokens, and a capture cannot wait to learn where the padding is.
  const bool is_weight = name(slot).ends_with("weight") || name(slot).ends_with("weight_gradient");
  if (is_weight || context.stream().is_capturing()) return count(quantized);
  const PaddingScope::Mask padding = PaddingScope::mask();
  if (std::ssize(padding) != quantized.extent(0)) return count(quantized);
  for (auto end = padding.begin(); end != padding.end();) {
    const auto begin = std::find(end, padding.end(), false);
    end = std::find(begin, padding.end(), true);
    if (begin != end) count(quantized.slice(0, begin - padding.begin(), end - begin));
  }
}

std::vector<RangeUse> ScalingState::take_range_use(const Context& context) {
  const std::vector<float> counts = context.read_floats(census_);
  context.stream().zero(census_.data(), census_.span_bytes());
  std::vector<RangeUse> uses(slots_.size());
  for (int slot = 0; slot < size(); ++slot) {
    const float total = std::max(counts[3 * slot + 2], 1.0F);
    uses[slot] = {counts[3 * slot] / total, counts[3 * slot + 1] / total};
  }
  return uses;
}

bool ScalingState::is_delayed() const {
  return recipe_.scaling == Recipe::Scaling::delayed && !slots_.empty();
}

}  // namespace octile
