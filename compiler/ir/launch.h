#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string_view>
#include <variant>
#include <vector>

#include "octile/compiler/ir/kernel.h"

// What a kernel is launched with, on any target.
namespace octile::ir {

// Memory on the device that runs the kernel. Strides count elements.
struct TensorView {
  void* data = nullptr;
  DType element = f32;
  int rank = 0;
  std::array<std::int64_t, kMaxRank> extents{};
  std::array<std::int64_t, kMaxRank> strides{};
  std::int64_t preceding = 0;  // elements before `data` that a pointer may reach
};

// Integer and boolean parameters take the integer; f32 takes the float.
using ArgumentValue = std::variant<TensorView, std::int64_t, float>;

struct Argument {
  std::string_view name;
  ArgumentValue value;
};

struct Launch {
  std::vector<ArgumentValue> arguments;  // in the order of the kernel's parameters
  std::array<int, 3> grid{};

  [[nodiscard]] bool is_empty() const { return grid[0] == 0 || grid[1] == 0 || grid[2] == 0; }
};

// The part of a kernel that launching needs, without its body.
class Signature {
 public:
  explicit Signature(const Kernel& kernel);

  // Matches arguments to parameters by name, checks type, extents and alignment, and computes the
  // grid. Arguments that the kernel does not name are ignored, so an op's kernels can share a list.
  [[nodiscard]] Launch bind(std::span<const Argument> arguments) const;

  [[nodiscard]] const std::string& name() const { return name_; }
  [[nodiscard]] const std::vector<Parameter>& parameters() const { return parameters_; }

 private:
  std::string name_;
  std::vector<Parameter> parameters_;
  int cluster_;
  // The grid's arithmetic, with operands renumbered to positions in this region.
  Region arithmetic_;
  std::array<ValueId, 3> grid_{};
};

}  // namespace octile::ir
