#include "octile/runtime/convert/rounding.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "octile/autotune/parallel.h"
#include "octile/compiler/interpreter/number_formats.h"
#include "octile/compiler/support/arithmetic.h"
#include "octile/runtime/functional/matmul.h"
#include "octile/runtime/infer/sampler.h"

namespace octile::convert {
namespace {

// Keeps the weights from fitting the calibration text too closely.
constexpr double kDamping = 0.01;
// Rows are rounded this many at a time, which share each read of the feedback.
constexpr int kRowsAtOnce = 16;

// Picks an element's code, given its nearest one and the value that would make up for the others.
using ChooseCode = float (*)(float nearest, float wanted);

// A zero may be pruned, and the largest code sets the scale, so both stay.
float choose_e4m3(float nearest, float wanted) {
  const bool stays = nearest == 0 || std::abs(nearest) == fp8_max(e4m3);
  return stays ? nearest : interpreter::round_to(e4m3, wanted);
}

// A block's scale may be zero.
float choose_e2m1(float nearest, float wanted) {
  return std::isfinite(wanted) ? models::Fp4Matrix::nearest_element(wanted) : nearest;
}

// How one group of columns is rounded.
class Feedback {
 public:
  Feedback(const float* moments, int size) : size_(size), order_(size), shares_(size * size) {
    // The largest inputs go first, while there are most weights left to make up for them.
    std::iota(order_.begin(), order_.end(), 0);
    std::ranges::sort(order_, {},
                      [&](int i) { return std::pair(-moments[i * kRoundingGroup + i], i); });
    std::vector<double> rest(shares_.size());
    for (int i = 0; i < size; ++i) {
      for (int j = 0; j <= i; ++j)
        rest[i * size + j] = moments[order_[i] * kRoundingGroup + order_[j]];
      rest[i * size + i] *= 1 + kDamping;
    }
    factor(std::move(rest));
  }

  // `codes` has the nearest on entry. A code stands for itself times its element of `scales`.
  void round(ChooseCode choose, const float* exact, const float* scales, float* codes, int rows,
             std::int64_t pitch) const {
    std::vector<float> owed(rows * size_);
    for (int i = 0; i < size_; ++i) {
      for (int row = 0; row < rows; ++row) {
        const std::int64_t at = row * pitch + order_[i];
        float* debts = &owed[row * size_];
        codes[at] = choose(codes[at], (exact[at] + debts[i]) / scales[at]);
        const float error = exact[at] - codes[at] * scales[at];
        const float* shares = &shares_[i * size_];
        for (int j = i + 1; j < size_; ++j) debts[j] += error * shares[j];
      }
    }
  }

 private:
  // Finds U, where `lower` is half of U D U^T, with a diagonal D and ones on U's diagonal.
  void factor(std::vector<double> lower) {
    for (int j = size_ - 1; j >= 0; --j) {
      const double* pivots = &lower[j * size_];
      if (pivots[j] <= 0) continue;  // an input that was always zero
      for (int i = 0; i < j; ++i) {
        const double share = pivots[i] / pivots[j];
        shares_[i * size_ + j] = share;
        for (int k = 0; k <= i; ++k) lower[i * size_ + k] -= share * pivots[k];
      }
    }
  }

  int size_;
  std::vector<int> order_;
  // Row i has, after column i, the share of the i-th weight's error that each later one takes on.
  std::vector<float> shares_;
};

void add_moments(const Context& context, const Tensor& x, const Tensor& moments) {
  for (std::int64_t first = 0; first < x.extent(1); first += kRoundingGroup) {
    const std::int64_t size = std::min<std::int64_t>(kRoundingGroup, x.extent(1) - first);
    const QuantizedTensor group{x.slice(1, first, size)};
    linear_weight_gradient(context, group, group,
                           into(moments.slice(0, first, size).slice(1, 0, size)), true);
  }
}

// `codes` has the nearest on entry.
void improve(ChooseCode choose, std::vector<float>& codes, const std::vector<float>& exact,
             const std::vector<float>& scales, const InputMoments& moments) {
  const std::int64_t columns = std::ssize(moments) / kRoundingGroup,
                     rows = std::ssize(codes) / columns;
  for (std::int64_t first = 0; first < columns; first += kRoundingGroup) {
    const Feedback feedback(&moments[first * kRoundingGroup],
                            std::min<std::int64_t>(kRoundingGroup, columns - first));
    autotune::for_each_in_parallel(ceil_div(rows, kRowsAtOnce), [&](std::size_t part) {
      const std::int64_t row = part * kRowsAtOnce, at = row * columns + first;
      feedback.round(choose, &exact[at], &scales[at], &codes[at],
                     std::min<std::int64_t>(kRowsAtOnce, rows - row), columns);
    });
  }
}

void improve(models::HostTensor& result, const std::vector<float>& exact,
             const std::vector<float>& scales, const InputMoments& moments) {
  std::vector<float> codes(exact.size());
  interpreter::decode(e4m3, result.bytes.data(), codes.data(), codes.size());
  improve(choose_e4m3, codes, exact, scales, moments);
  interpreter::encode(e4m3, codes.data(), result.bytes.data(), codes.size());
}

}  // namespace

std::map<std::string, InputMoments> measure_inputs(const Context& context, InferenceModel& model,
                                                   std::span<const std::int32_t> tokens, int length,
                                                   const infer::TokenProgress& progress) {
  std::map<std::string, Tensor> sums;
  const auto observe = [&](const std::string& linear, const Tensor& x) {
    Tensor& moments = sums[linear];
    if (!moments) moments = context.zeros(f32, {x.extent(1), kRoundingGroup});
    add_moments(context, x, moments);
  };
  infer::for_each_window(
      context, tokens, length, progress,
      [&](const Tensor& inputs, const Tensor&) { model.observe_inputs(context, inputs, observe); });

  std::map<std::string, InputMoments> moments;
  const auto is_finite = [](float sum) { return std::isfinite(sum); };
  for (const auto& [linear, sum] : sums) {
    moments[linear] = context.read_floats(sum);
    if (!std::ranges::all_of(moments[linear], is_finite)) throw infer::NonFiniteScores();
  }
  return moments;
}

models::HostTensor round_with_feedback(const models::HostTensor& weight,
                                       const InputMoments& moments) {
  models::HostTensor result = weight.as(e4m3);
  std::vector<float> exact = weight.values();
  for (float& value : exact) value /= result.inverse_scale;
  improve(result, exact, std::vector(exact.size(), 1.0F), moments);
  return result;
}

models::HostTensor round_with_feedback(const models::HostTensor& weight,
                                       const models::ScaleGrid& grid, const InputMoments& moments) {
  models::HostTensor result = grid.quantize(weight);
  improve(result, weight.values(), grid.expanded(), moments);
  return result;
}

models::Fp4Matrix round_with_feedback(const models::HostTensor& weight, models::Fp4Matrix nearest,
                                      const InputMoments& moments) {
  std::vector<float> codes = nearest.elements();
  improve(choose_e2m1, codes, weight.values(), nearest.element_scales(), moments);
  nearest.set_elements(codes);
  return nearest;
}

}  // namespace octile::convert
