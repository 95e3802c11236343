#include "octile/compiler/ir/types.h"

#include <fmt/core.h>

#include <mutex>
#include <set>

namespace octile::ir {

Location::Location(std::string_view file, std::uint_least32_t line) : line_(line) {
  // Never freed, since a kernel may outlive the statics.
  static auto& files = *new std::set<std::string, std::less<>>;
  static std::mutex mutex;
  const std::scoped_lock lock(mutex);
  const auto known = files.find(file);
  file_ = (known != files.end() ? known : files.emplace(file).first)->c_str();
}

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
