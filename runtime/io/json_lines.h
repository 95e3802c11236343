#pragma once

#include <functional>
#include <nlohmann/json_fwd.hpp>
#include <string>
#include <string_view>

namespace octile::io {

// Internal: removes the first line from `text`, with the LF, CRLF or CR that ends it.
std::string_view take_line(std::string_view& text);

// Internal: visits each line of a JSON Lines file or pipe that is not blank, with its place, which
// is "FILE:LINE". Failures are InputErrors.
void for_each_json_line(const std::string& path,
                        const std::function<void(nlohmann::json, const std::string& place)>& visit);

}  // namespace octile::io
