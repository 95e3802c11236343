#pragma once

#include <string>

// JSON holds only UTF-8, and a file's name may be any bytes. Such a path is stored as a file URI,
// as in "file:///data/caf%E9.txt".
namespace octile::io {

std::string to_stored_path(const std::string& absolute_path);
std::string from_stored_path(const std::string& stored);

}  // namespace octile::io
