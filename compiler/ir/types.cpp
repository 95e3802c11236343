#include "octile/compiler/ir/types.h"

#include <fmt/core.h>

namespace octile::ir {

std::string to_string(Shape shape) { return fmt::format("{}x{}", shape.rows, shape.columns); }

std::string to_string(const Type& type) {
  if (type.shape.is_scalar()) return std::string(name_of(type.element));
  return fmt::format("{}[{}]", name_of(type.element), to_string(type.shape));
}

std::string to_string(const Location& where) {
  const std::string_view path = where.file_name();
  return fmt::format("{}:{}", path.substr(path.rfind('/') + 1), where.line());
}

}  // namespace octile::ir
