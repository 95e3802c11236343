#pragma once

#include <string>
#include <string_view>

namespace octile {

// One line on standard error, for what the user should know although the work goes on.
void print_notice(std::string_view line);

// The line that it prints.
std::string notice_line(std::string_view message);

// A message may quote a file's name or contents, and stays one short line of plain text all the
// same.
std::string printable(std::string_view message);

}  // namespace octile
