#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "octile/compiler/ir/builder.h"
#include "octile/runtime/tensor/context.h"

// Runs a small kernel and compares every element of every tensor with what it should hold.
namespace octile {

inline constexpr std::array kAllTypes = {boolean, i32, u32, i64, f32, f16, bf16, e4m3, e5m2};
inline constexpr std::array kNarrowIntegers = {i8, u8, i16, u16};

// Holds any element of any type exactly.
using Number = long double;

// What fills a tensor's surroundings, and an output before the kernel runs. Every type holds it.
inline constexpr Number kUntouched = 96;

// A dense tensor on the host.
struct Array {
  using Formula = std::function<Number(int row, int column)>;

  Array(DType type, std::vector<std::int64_t> extents, Number fill = kUntouched);
  Array(DType type, ir::Shape shape, const Formula& formula);

  // For two axes, of which one of size 1 broadcasts.
  [[nodiscard]] ir::Shape shape() const;
  [[nodiscard]] Number operator()(int row, int column) const;
  // Null outside the array.
  [[nodiscard]] Number* find(const std::vector<std::int64_t>& at);

  DType type;
  std::vector<std::int64_t> extents;
  std::vector<Number> values;
};

// Integers from `low` to `high`, the same for the same seed.
Array random_integers(DType type, ir::Shape shape, int low, int high, std::uint64_t seed);

struct Tolerance {
  double relative = 0, absolute = 0;
};

// How a kernel sees a tensor. A pointer is to an array of one axis.
enum class Rows : std::uint8_t { aligned, unaligned, pointer, aligned_pointer };

class Trial {
 public:
  explicit Trial(int warps, int stages = ir::kDefaultStages);

  ir::Value scalar(DType type, const ir::ArgumentValue& value);
  ir::Global input(const Array& contents, Rows rows = Rows::aligned);
  ir::Value tile(const Array& contents);

  // A tensor that starts as `before`, or untouched, and must end as `after`.
  ir::Global output(std::string label, const Array& after, Rows rows = Rows::aligned,
                    const std::optional<Array>& before = {});
  void expect(std::string label, ir::Value value, const Array::Formula& formula,
              Tolerance tolerance = {});
  // A tensor that must end as it does on the fast interpreter.
  ir::Global output_as_interpreted(std::string label, const Array& before, Rows rows);

  // Finishes the kernel, and runs it on the fast interpreter and then on that GPU, or without
  // one on the checking interpreter. A GPU that lacks the kernel's types marks the test skipped.
  void run(const Context& context);
  // The kernel that `run` finished.
  [[nodiscard]] const ir::Kernel& kernel() const { return kernel_; }

  ir::Builder k;

 private:
  struct Parameter {
    std::string name, label;
    Rows rows;
    Array before;
    std::optional<Array> after;
    Tolerance tolerance;
  };

  ir::Global add(Parameter parameter, bool is_written);
  // The memory of each tensor afterwards, surroundings included.
  [[nodiscard]] std::vector<std::vector<Number>> launch(const Context& context) const;

  std::vector<Parameter> tensors_;
  std::vector<std::pair<std::string, ir::ArgumentValue>> scalars_;
  ir::Kernel kernel_;
};

}  // namespace octile
