#pragma once

#include <cmath>
#include <functional>
#include <numbers>

#include "octile/compiler/ir/functions.h"
#include "octile/ops/activation.h"
#include "octile/ops/epilogue/built_in.h"
#include "octile/ops/epilogue/rope.h"
#include "octile/ops/epilogue/step_list.h"
#include "tests/ops/fp8_fixture.h"

namespace octile {

// An activation, and its definition in FP64.
struct ReferenceActivation {
  ops::Activation value;
  std::function<double(double)> function;

  [[nodiscard]] ReferenceActivation gated() const { return {value.gated(), function}; }
  // Leans left, as ReLU's does at zero.
  [[nodiscard]] double slope(double x) const { return (function(x) - function(x - 1e-8)) / 1e-8; }
};

inline ReferenceActivation reference_gelu_tanh() {
  return {ops::Activation::gelu_tanh(), [](double x) {
            const double inner = std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x);
            return x / 2 * (1 + std::tanh(inner));
          }};
}

inline ReferenceActivation reference_silu() {
  return {ops::Activation::silu(), [](double x) { return x / (1 + std::exp(-x)); }};
}

// Builds a list of steps, and takes a matrix through each of them in FP64 as it goes.
class ReferenceEpilogue {
 public:
  using Formula = std::function<double(int row, int column)>;
  // A step's operand, in the order of StepList::parameters.
  struct Operand {
    DType element;
    std::vector<std::int64_t> extents;  // none for a number
    std::vector<float> before;
    std::vector<double> after;  // of an output
  };

  // `ends` are those of the groups of rows, if there are any.
  ReferenceEpilogue(std::vector<double> x, int columns, DType matrices, std::vector<int> ends)
      : x_(std::move(x)),
        rows_(static_cast<int>(x_.size()) / columns),
        columns_(columns),
        matrices_(matrices),
        ends_(std::move(ends)) {}

  ReferenceEpilogue& bias() {
    const Formula bias = per_column();
    return then(ops::built_in::bias(), [&](int r, int c) { return at(r, c) + bias(r, c); });
  }
  ReferenceEpilogue& scale(float factor) {
    operands_.push_back({f32, {}, {factor}});
    return then(ops::built_in::scale(), [&](int r, int c) { return at(r, c) * factor; });
  }
  ReferenceEpilogue& soft_cap(float cap) {
    operands_.push_back({f32, {}, {cap}});
    return then(ops::built_in::soft_cap(),
                [&](int r, int c) { return cap * std::tanh(at(r, c) / cap); });
  }
  ReferenceEpilogue& residual() {
    const Formula residual = matrix(columns_, matrices_);
    return then(ops::built_in::residual(), [&](int r, int c) { return at(r, c) + residual(r, c); });
  }
  ReferenceEpilogue& keep() {
    write_matrix(matrices_, unchanged());
    return then(ops::built_in::keep(), unchanged());
  }
  ReferenceEpilogue& column_sums() {
    write_sums(unchanged());
    return then(ops::built_in::column_sums(), unchanged());
  }

  ReferenceEpilogue& activate(const ReferenceActivation& f) {
    const int hidden = columns_ / f.value.parts();
    return then(f.value.step(), hidden, [&](int r, int c) {
      return f.function(at(r, c)) * (f.value.is_gated() ? at(r, hidden + c) : 1);
    });
  }
  ReferenceEpilogue& keep_derivative(const ReferenceActivation& f) {
    write_matrix(matrices_, derivative(f, unchanged(), columns_ / f.value.parts()));
    return then(f.value.keep_derivative_step(), unchanged());
  }
  ReferenceEpilogue& gradient(const ReferenceActivation& f) {
    const int wide = columns_ * f.value.parts();
    const Formula slope = derivative(f, matrix(wide, matrices_), columns_);
    return then(f.value.gradient_step(), wide,
                [&](int r, int c) { return at(r, c % columns_) * slope(r, c); });
  }
  ReferenceEpilogue& times_derivative(int parts) {
    const Formula slope = matrix(columns_ * parts, matrices_);
    return then(ops::built_in::times_derivative(parts), columns_ * parts,
                [&](int r, int c) { return at(r, c % columns_) * slope(r, c); });
  }

  // On all heads but the last.
  ReferenceEpilogue& rope(int head_size, int pairs, bool inverse = false) {
    constexpr float kScale = 1.25;
    std::vector<float> positions(rows_), frequencies(pairs);
    for (int r = 0; r < rows_; ++r) positions[r] = static_cast<float>(r * 7 % 101);
    for (int i = 0; i < pairs; ++i) frequencies[i] = std::pow(0.8F, i);
    const int rotated = columns_ - head_size;
    operands_.insert(operands_.end(), {{f32, {rows_}, positions},
                                       {f32, {pairs}, frequencies},
                                       {f32, {}, {kScale}},
                                       {f32, {}, {static_cast<float>(rotated)}}});
    return then(ops::built_in::rope({head_size, pairs}, inverse), [&](int r, int c) {
      const int i = c % head_size;
      if (c >= rotated || i >= 2 * pairs) return at(r, c);
      const double angle = (inverse ? -1.0 : 1.0) * positions[r] * frequencies[i % pairs];
      const double other = i < pairs ? -at(r, c + pairs) : at(r, c - pairs);
      return kScale * (at(r, c) * std::cos(angle) + other * std::sin(angle));
    });
  }

  // A user's step, with an operand of every kind. It is far from zero past the matrix's edges.
  ReferenceEpilogue& custom() {
    using enum ops::SideOperand::Kind;
    static const ops::Step step(
        {.name = "custom",
         .inputs = {{"gain", per_row},
                    {"shift", per_column},
                    {"other", matrix, 1, f16},
                    {"ramp", scalar}},
         .outputs = {{"copy", matrix, 1, f16}, {"squares", per_column}}},
        [](ir::Value x, const ops::StepSite& site) {
          const ir::Value ramp = ir::cast(f32, site.rows() - site.columns()) * site.input("ramp");
          const ir::Value y =
              x * site.input("gain") + site.input("shift") + site.input("other") + ramp;
          site.output("copy", y);
          site.output("squares", y * y);
          return y + 100.0F * ir::cast(f32, site.input("other") == 0.0F);
        });
    constexpr float kRamp = 0.0078125F;
    const std::vector<float> gain = input(f32, {rows_});
    const Formula shift = this->per_column(), other = this->matrix(columns_, f16);
    operands_.push_back({f32, {}, {kRamp}});
    const Formula y = [&](int r, int c) {
      return at(r, c) * gain[r] + shift(r, c) + other(r, c) + (r - c) * kRamp;
    };
    write_matrix(f16, y);
    write_sums([&](int r, int c) { return y(r, c) * y(r, c); });
    return then(step, [&](int r, int c) { return y(r, c) + (other(r, c) == 0 ? 100 : 0); });
  }

  [[nodiscard]] const ops::StepList& steps() const { return steps_; }
  [[nodiscard]] const std::vector<Operand>& operands() const { return operands_; }
  [[nodiscard]] const std::vector<double>& result() const { return x_; }
  [[nodiscard]] int rows() const { return rows_; }
  [[nodiscard]] int columns() const { return columns_; }

 private:
  [[nodiscard]] double at(int row, int column) const { return x_[row * columns_ + column]; }
  [[nodiscard]] Formula unchanged() const {
    return [this](int r, int c) { return at(r, c); };
  }
  [[nodiscard]] int groups() const { return std::max<int>(ends_.size(), 1); }
  [[nodiscard]] int group_of(int row) const {
    return static_cast<int>(std::ranges::upper_bound(ends_, row) - ends_.begin());
  }
  [[nodiscard]] std::vector<double> tabulate(int columns, const Formula& formula) const {
    std::vector<double> values(rows_ * columns);
    for (int i = 0; i < rows_ * columns; ++i) values[i] = formula(i / columns, i % columns);
    return values;
  }

  static Formula derivative(const ReferenceActivation& f, const Formula& x, int hidden) {
    return [=](int r, int c) {
      if (!f.value.is_gated()) return f.slope(x(r, c));
      return c < hidden ? f.slope(x(r, c)) * x(r, hidden + c) : f.function(x(r, c - hidden));
    };
  }

  std::vector<float> input(DType element, std::vector<std::int64_t> extents) {
    const std::size_t count = extents[0] * (extents.size() == 2 ? extents[1] : 1);
    operands_.push_back(
        {element, std::move(extents), representable_floats(element, count, 10 + operands_.size())});
    return operands_.back().before;
  }
  Formula matrix(int columns, DType element) {
    return [columns, values = input(element, {rows_, columns})](int r, int c) {
      return values[r * columns + c];
    };
  }
  Formula per_column() {
    return [this, values = input(f32, {groups() * columns_})](int r, int c) {
      return values[group_of(r) * columns_ + c];
    };
  }
  void write_matrix(DType element, const Formula& formula) {
    input(element, {rows_, columns_});
    operands_.back().after = tabulate(columns_, formula);
  }
  void write_sums(const Formula& formula) {
    const std::vector<float> before = input(f32, {groups() * columns_});
    std::vector<double>& sums = operands_.back().after;
    sums.assign(before.begin(), before.end());
    for (int r = 0; r < rows_; ++r) {
      for (int c = 0; c < columns_; ++c) sums[group_of(r) * columns_ + c] += formula(r, c);
    }
  }

  ReferenceEpilogue& then(const ops::Step& step, const Formula& formula) {
    return then(step, columns_, formula);
  }
  ReferenceEpilogue& then(const ops::Step& step, int columns, const Formula& formula) {
    steps_.append(step);
    x_ = tabulate(columns, formula);
    columns_ = columns;
    return *this;
  }

  std::vector<double> x_;
  int rows_, columns_;
  DType matrices_;
  std::vector<int> ends_;
  ops::StepList steps_;
  std::vector<Operand> operands_;
};

}  // namespace octile
