#pragma once

#include <memory>
#include <string>
#include <vector>

#include "octile/runtime/io/token_file.h"

namespace octile::io {

// A notice of how the files are read whose names give no width. It is empty if there are none.
std::string describe_id_widths(const std::vector<std::shared_ptr<const TokenFile>>& files);

}  // namespace octile::io
