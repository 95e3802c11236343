#include "tests/support/trial.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>
#include <random>

#include "octile/compiler/interpreter/number_formats.h"
#include "octile/compiler/schedule/dot_loops.h"
#include "tests/support/device_fixture.h"

namespace octile {
namespace {

void put(DType type, Number value, std::byte* to) {
  if (is_float(type)) {
    const auto real = static_cast<float>(value);
    interpreter::pack(type, &real, to, 1);
  } else {
    const auto integer = static_cast<std::int64_t>(value);
    std::memcpy(to, &integer, size_of(type));
  }
}

Number get(DType type, const std::byte* from) {
  std::int64_t bits = 0;
  std::memcpy(&bits, from, size_of(type));
  if (is_float(type)) return interpreter::decode(type, static_cast<std::uint32_t>(bits));
  const int spare = is_signed(type) ? 64 - bits_of(type) : 0;
  return bits << spare >> spare;
}

bool is_aligned(Rows rows) { return rows == Rows::aligned || rows == Rows::aligned_pointer; }

// Where an array's elements lie in memory that has a margin around each of its rows.
class Placement {
 public:
  Placement(const Array& array, Rows rows)
      : view_{.element = array.type, .rank = static_cast<int>(array.extents.size())},
        columns_(array.extents.back()),
        pitch_(is_aligned(rows) ? (columns_ / 16 + 2) * 16 : (columns_ + 1) | 1),
        margin_(pitch_),
        size_(2 * margin_ + array.values.size() / columns_ * pitch_) {
    std::int64_t stride = 1;
    for (int axis = view_.rank - 1; axis >= 0; --axis) {
      view_.extents[axis] = array.extents[axis];
      view_.strides[axis] = stride;
      stride *= axis == view_.rank - 1 ? pitch_ : array.extents[axis];
    }
  }

  [[nodiscard]] std::vector<Number> memory_of(const Array& array) const {
    std::vector<Number> memory(size_, kUntouched);
    for (std::size_t i = 0; i < array.values.size(); ++i) {
      memory[margin_ + i / columns_ * pitch_ + i % columns_] = array.values[i];
    }
    return memory;
  }

  [[nodiscard]] Tensor view_of(const Tensor& memory) const {
    ir::TensorView view = view_;
    view.data = static_cast<std::byte*>(memory.data()) + margin_ * size_of(view.element);
    return {view, nullptr};
  }

  // Leading axes count as rows.
  [[nodiscard]] std::string describe(std::int64_t offset) const {
    const std::int64_t row = offset / pitch_ - 1;
    const bool is_inside = row >= 0 && offset < size_ - margin_ && offset % pitch_ < columns_;
    return fmt::format("({}, {}){}", row, offset % pitch_,
                       is_inside ? "" : ", outside the tensor,");
  }

 private:
  ir::TensorView view_;
  std::int64_t columns_, pitch_, margin_, size_;
};

bool agrees(Number actual, Number expected, Tolerance tolerance) {
  if (!std::isfinite(expected))
    return std::isnan(expected) ? std::isnan(actual) : actual == expected;
  return std::fabs(actual - expected) <=
         tolerance.absolute + tolerance.relative * std::fabs(expected);
}

// Empty if there are none.
std::string describe_differences(const std::vector<Number>& actual,
                                 const std::vector<Number>& expected, Tolerance tolerance,
                                 const Placement& placement) {
  constexpr int kMostShown = 4;
  std::string shown;
  int count = 0;
  for (std::size_t i = 0; i < actual.size(); ++i) {
    if (agrees(actual[i], expected[i], tolerance) || ++count > kMostShown) continue;
    shown +=
        fmt::format("; {} is {:.20g}, not {:.20g}", placement.describe(i), actual[i], expected[i]);
  }
  return count == 0 ? "" : fmt::format("{} wrong{}", count, shown);
}

}  // namespace

Array::Array(DType type, std::vector<std::int64_t> extents, Number fill)
    : type(type),
      extents(std::move(extents)),
      values(std::reduce(this->extents.begin(), this->extents.end(), 1L, std::multiplies{}), fill) {
}

Array::Array(DType type, ir::Shape shape, const Formula& formula)
    : type(type), extents{shape.rows, shape.columns} {
  for (int i = 0; i < shape.size(); ++i) {
    values.push_back(formula(i / shape.columns, i % shape.columns));
  }
}

ir::Shape Array::shape() const {
  return {static_cast<int>(extents.at(0)), static_cast<int>(extents.at(1))};
}

Number Array::operator()(int row, int column) const {
  const auto [rows, columns] = shape();
  return values.at((rows == 1 ? 0 : row) * columns + (columns == 1 ? 0 : column));
}

Number* Array::find(const std::vector<std::int64_t>& at) {
  std::int64_t index = 0;
  for (std::size_t axis = 0; axis < extents.size(); ++axis) {
    if (at[axis] < 0 || at[axis] >= extents[axis]) return nullptr;
    index = index * extents[axis] + at[axis];
  }
  return &values[index];
}

Array random_integers(DType type, ir::Shape shape, int low, int high, std::uint64_t seed) {
  std::mt19937_64 engine(seed);
  return {type, shape,
          [&](int, int) { return low + static_cast<int>(engine() % (high - low + 1)); }};
}

Trial::Trial(int warps, int stages) : k("trial", {.warps = warps, .stages = stages}) {}

ir::Value Trial::scalar(DType type, const ir::ArgumentValue& value) {
  scalars_.emplace_back(fmt::format("s{}", scalars_.size()), value);
  return k.scalar(scalars_.back().first, type);
}

ir::Global Trial::add(Parameter parameter, bool is_written) {
  const std::string name = parameter.name = fmt::format("t{}", tensors_.size());
  const DType type = parameter.before.type;
  const int alignment = is_aligned(parameter.rows) ? 16 : size_of(type);
  // Bounds are tested differently when they are known at compile time, so both ways take turns.
  std::vector<std::int64_t> extents = parameter.before.extents;
  if (tensors_.size() % 3 == 1) std::ranges::fill(extents, ir::dynamic);
  if (tensors_.size() % 3 == 2) extents.front() = ir::dynamic;
  if (parameter.rows >= Rows::pointer) extents = {ir::unbounded};
  tensors_.push_back(std::move(parameter));
  return is_written ? k.inout(name, type, extents, alignment)
                    : k.input(name, type, extents, alignment);
}

ir::Global Trial::input(const Array& contents, Rows rows) {
  return add({.label = "an input", .rows = rows, .before = contents, .after = contents}, false);
}

ir::Value Trial::tile(const Array& contents) {
  return input(contents).load({0, 0}, contents.shape());
}

ir::Global Trial::output(std::string label, const Array& after, Rows rows,
                         const std::optional<Array>& before) {
  return add({.label = std::move(label),
              .rows = rows,
              .before = before.value_or(Array(after.type, after.extents)),
              .after = after},
             true);
}

void Trial::expect(std::string label, ir::Value value, const Array::Formula& formula,
                   Tolerance tolerance) {
  output(std::move(label), {value.element(), value.shape(), formula}).store({0, 0}, value);
  tensors_.back().tolerance = tolerance;
}

ir::Global Trial::output_as_interpreted(std::string label, const Array& before, Rows rows) {
  return add({.label = std::move(label), .rows = rows, .before = before}, true);
}

std::vector<std::vector<Number>> Trial::launch(const Context& context) const {
  std::vector<Named> arguments;
  arguments.reserve(scalars_.size() + tensors_.size());
  for (const auto& [name, value] : scalars_) arguments.emplace_back(ir::Argument{name, value});
  std::vector<Tensor> memories;
  for (const Parameter& tensor : tensors_) {
    const DType type = tensor.before.type;
    const Placement placement(tensor.before, tensor.rows);
    const std::vector<Number> values = placement.memory_of(tensor.before);
    std::vector<std::byte> bytes(values.size() * size_of(type));
    for (std::size_t i = 0; i < values.size(); ++i) put(type, values[i], &bytes[i * size_of(type)]);
    memories.push_back(context.empty(type, {std::ssize(values)}));
    context.upload(memories.back(), bytes);
    arguments.emplace_back(tensor.name, placement.view_of(memories.back()));
  }

  context.run(kernel_, arguments);

  std::vector<std::vector<Number>> results;
  for (const Tensor& memory : memories) {
    const int size = size_of(memory.element());
    std::vector<std::byte> bytes(memory.size() * size);
    context.download(bytes, memory);
    std::vector<Number>& values = results.emplace_back(memory.size());
    for (std::size_t i = 0; i < values.size(); ++i)
      values[i] = get(memory.element(), &bytes[i * size]);
  }
  return results;
}

void Trial::run(const Context& context) {
  kernel_ = k.finish();
  const auto interpreted = launch(cpu_context());
  const auto compare = [&](const std::vector<std::vector<Number>>& results, const char* runner) {
    for (std::size_t i = 0; i < tensors_.size(); ++i) {
      const Parameter& tensor = tensors_[i];
      const Placement placement(tensor.before, tensor.rows);
      const std::string differences = describe_differences(
          results[i], tensor.after ? placement.memory_of(*tensor.after) : interpreted[i],
          tensor.tolerance, placement);
      if (differences.empty()) continue;
      ADD_FAILURE() << fmt::format("{} ({} {}[{}], {} warps, {}): {}", tensor.label, tensor.name,
                                   name_of(tensor.before.type),
                                   fmt::join(tensor.before.extents, "x"), kernel_.warps, runner,
                                   differences);
    }
  };
  compare(interpreted, "interpreter");
  if (!context.device().info().is_gpu()) {
    compare(launch(checked_context(90)), "checker");
    if (schedule::pipeline_dot_loops(kernel_, Target::gpu(89))) {
      compare(launch(checked_context(89)), "checker for sm_89");
    }
  } else if (has_types_for(context.target(), kernel_)) {
    compare(launch(context), "GPU");
  } else {
    GTEST_SKIP() << context.target().name() << " has no FP8";
  }
}

}  // namespace octile
