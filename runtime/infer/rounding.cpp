#include "octile/runtime/infer/rounding.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "octile/autotune/parallel.h"
#include "octile/compiler/interpreter/number_formats.h"
#include "octile/compiler/support/arithmetic.h"
#include "octile/runtime/tensor/matmul.h"

namespace octile::infer {
namespace {

// Keeps the weights from fitting the calibration text too closely.
constexpr double kDamping = 0.01;

// Row i has, from column i + 1 on, the share of weight i's error that each later weight takes on.
// This is U, where the moments are U D U^T with a diagonal D and ones on U's diagonal.
std::vector<float> feedback_of(const float* moments, int size) {
  std::vector<double> rest(moments, moments + size * kRoundingGroup);
  const auto at = [&](int i, int j) -> double& { return rest[i * kRoundingGroup + j]; };
  for (int i = 0; i < size; ++i) at(i, i) *= 1 + kDamping;

  std::vector<float> feedback(rest.size());
  for (int j = size - 1; j >= 0; --j) {
    if (at(j, j) <= 0) continue;  // an input that was always zero
    for (int i = 0; i < j; ++i) {
      const double share = at(i, j) / at(j, j);
      feedback[i * kRoundingGroup + j] = share;
      for (int k = 0; k < j; ++k) at(i, k) -= share * at(j, k);
    }
  }
  return feedback;
}

// `codes` has the nearest on entry. A zero may be pruned, and the largest code sets the scale, so
// both stay.
void round_group(const float* exact, const std::vector<float>& feedback, std::span<float> codes) {
  const int size = std::ssize(codes);
  std::array<float, kRoundingGroup> owed{};
  for (int i = 0; i < size; ++i) {
    if (codes[i] != 0 && std::abs(codes[i]) != fp8_max(e4m3)) {
      codes[i] = interpreter::round_to(e4m3, exact[i] + owed[i]);
    }
    const float error = exact[i] - codes[i];
    for (int j = i + 1; j < size; ++j) owed[j] += error * feedback[i * kRoundingGroup + j];
  }
}

void add_moments(const Context& context, const Tensor& x, const Tensor& moments) {
  for (std::int64_t first = 0; first < x.extent(1); first += kRoundingGroup) {
    const std::int64_t size = std::min<std::int64_t>(kRoundingGroup, x.extent(1) - first);
    const QuantizedTensor group{x.slice(1, first, size)};
    linear_weight_gradient(context, group, group,
                           into(moments.slice(0, first, size).slice(1, 0, size)), true);
  }
}

}  // namespace

std::map<std::string, InputMoments> measure_inputs(const Context& context, InferenceGpt& model,
                                                   std::span<const std::int32_t> tokens, int length,
                                                   const TokenProgress& progress) {
  std::map<std::string, Tensor> sums;
  const auto observe = [&](const std::string& linear, const Tensor& x) {
    Tensor& moments = sums[linear];
    if (!moments) moments = context.zeros(f32, {x.extent(1), kRoundingGroup});
    add_moments(context, x, moments);
  };
  for_each_window(context, tokens, length, progress, [&](const Tensor& inputs, const Tensor&) {
    model.observe_inputs(context, inputs, observe);
  });

  std::map<std::string, InputMoments> moments;
  for (const auto& [linear, sum] : sums) moments[linear] = context.read_floats(sum);
  return moments;
}

store::HostTensor round_with_feedback(const store::HostTensor& weight,
                                      const InputMoments& moments) {
  const std::int64_t rows = weight.extents[0], columns = weight.extents[1];
  store::HostTensor result = weight.as(e4m3);
  std::vector<float> exact = weight.values();
  for (float& value : exact) value /= result.inverse_scale;
  std::vector<float> codes(exact.size());
  interpreter::decode(e4m3, result.bytes.data(), codes.data(), codes.size());

  autotune::for_each_in_parallel(ceil_div(columns, kRoundingGroup), [&](std::size_t group) {
    const std::int64_t first = group * kRoundingGroup;
    const int size = std::min<std::int64_t>(kRoundingGroup, columns - first);
    const std::vector<float> feedback = feedback_of(&moments[first * kRoundingGroup], size);
    for (std::int64_t at = first; at < rows * columns; at += columns) {
      round_group(&exact[at], feedback, std::span(codes).subspan(at, size));
    }
  });
  interpreter::encode(e4m3, codes.data(), result.bytes.data(), codes.size());
  return result;
}

}  // namespace octile::infer
