#pragma once

#include <source_location>
#include <string>

#include "octile/compiler/ir/dtype.h"

namespace octile::ir {

// Every value is a tile of rows by columns. A scalar is 1 by 1.
struct Shape {
  int rows = 1;
  int columns = 1;

  [[nodiscard]] int size() const { return rows * columns; }
  [[nodiscard]] bool is_scalar() const { return rows == 1 && columns == 1; }
  [[nodiscard]] Shape transposed() const { return {columns, rows}; }
  // Axis 0 counts rows, axis 1 columns.
  [[nodiscard]] int operator[](int axis) const { return axis == 0 ? rows : columns; }
  int& operator[](int axis) { return axis == 0 ? rows : columns; }
  bool operator==(const Shape&) const = default;
};

struct Type {
  DType element = f32;
  Shape shape;

  bool operator==(const Type&) const = default;
};

// The line of C++ that built an operation.
using Location = std::source_location;

std::string to_string(Shape shape);
std::string to_string(const Type& type);
// "gemm.cpp:42": no folder, so that printed IR is the same wherever it was built.
std::string to_string(const Location& where);

}  // namespace octile::ir
