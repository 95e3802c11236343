#pragma once

#include <cstdint>
#include <source_location>
#include <string>
#include <string_view>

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

// The line of source, in any language, that an operation came from.
class Location {
 public:
  constexpr Location() = default;
  constexpr Location(std::source_location where) : file_(where.file_name()), line_(where.line()) {}
  Location(std::string_view file, std::uint_least32_t line);

  // As a default argument, the caller's line.
  static constexpr Location current(std::source_location where = std::source_location::current()) {
    return where;
  }

  [[nodiscard]] constexpr const char* file_name() const { return file_; }
  [[nodiscard]] constexpr std::uint_least32_t line() const { return line_; }

 private:
  const char* file_ = "";  // lasts as long as the process
  std::uint_least32_t line_ = 0;
};

std::string to_string(Shape shape);
std::string to_string(const Type& type);
// "gemm.cpp:42": no folder, so that printed IR is the same wherever it was built.
std::string to_string(const Location& where);

}  // namespace octile::ir
