#include "octile/compiler/support/notice.h"

#include <algorithm>
#include <cstdio>

namespace octile {

void print_notice(std::string_view line) { std::fputs(notice_line(line).c_str(), stderr); }

std::string notice_line(std::string_view message) {
  constexpr std::size_t kEachEnd = 1000;
  std::string text(message);
  if (text.size() > 3 * kEachEnd) text.replace(kEachEnd, text.size() - 2 * kEachEnd, "...");
  std::ranges::replace_if(text, [](unsigned char letter) { return letter < ' '; }, ' ');
  return "octile: " + text + "\n";
}

}  // namespace octile
