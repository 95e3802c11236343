#pragma once

#include <functional>
#include <string>

namespace octile::cli {

// Visits each line of standard input that is not blank, as soon as it has arrived.
void for_each_message(const std::function<void(const std::string&)>& visit);

}  // namespace octile::cli
