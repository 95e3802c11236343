#pragma once

#include <string_view>

namespace octile {

// One line on standard error, for what the user should know although the work goes on.
void print_notice(std::string_view line);

}  // namespace octile
