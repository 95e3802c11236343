#include "octile/compiler/support/notice.h"

#include <utf8proc.h>

#include <cstdio>

namespace octile {

void print_notice(std::string_view line) { std::fputs(notice_line(line).c_str(), stderr); }

std::string notice_line(std::string_view message) { return "octile: " + printable(message) + "\n"; }

std::string printable(std::string_view message) {
  constexpr std::size_t kEachEnd = 1000;
  std::string text(message);
  if (text.size() > 3 * kEachEnd) text.replace(kEachEnd, text.size() - 2 * kEachEnd, "...");
  std::string line;
  for (std::string_view rest = text; !rest.empty();) {
    utf8proc_int32_t code = 0;
    const utf8proc_ssize_t size = utf8proc_iterate(
        reinterpret_cast<const utf8proc_uint8_t*>(rest.data()), std::ssize(rest), &code);
    const bool is_control = size > 0 && utf8proc_category(code) == UTF8PROC_CATEGORY_CC;
    line += size < 0 ? "?" : is_control ? " " : rest.substr(0, size);
    rest.remove_prefix(size < 0 ? 1 : size);
  }
  return line;
}

}  // namespace octile
