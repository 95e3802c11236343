#pragma once

#include <optional>
#include <string>

#include "octile/runtime/io/json.h"

// A checkpoint's record holds a checksum of each of its files of tensors.
namespace octile::io {

inline constexpr const char* kChecksumsKey = "checksums";

// Of those in the folder, by name.
Json checksums_of(const std::string& checkpoint);

// What is wrong with the checkpoint's files, if anything is. With `file`, only that one is read.
// Checkpoints of release 0.1 have no checksums, and pass if their record can be read.
std::optional<std::string> find_damage(const std::string& checkpoint, std::string_view file = {});

}  // namespace octile::io
