#include "octile/compiler/support/notice.h"

#include <fmt/core.h>

#include <cstdio>

namespace octile {

void print_notice(std::string_view line) {
  std::fputs(fmt::format("octile: {}\n", line).c_str(), stderr);
}

}  // namespace octile
