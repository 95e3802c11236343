#include "octile/ops/mx/format.h"

#include "octile/compiler/support/text.h"

namespace octile {

ops::FunctionId MxFormat::id() const {
  return *this ? ops::FunctionId::built_in(name) : ops::FunctionId();
}

MxFormat MxFormat::parse(std::string_view name) {
  if (name == ops::FunctionId().text()) return {};
  return kMxFormats.at(index_of_choice("format", name, names()));
}

std::vector<std::string> MxFormat::names() {
  std::vector<std::string> all;
  all.reserve(kMxFormats.size());
  for (const MxFormat& format : kMxFormats) all.emplace_back(format.name);
  return all;
}

}  // namespace octile
