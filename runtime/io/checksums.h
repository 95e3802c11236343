#pragma once

#include <string>

#include "octile/runtime/io/json.h"

// A checkpoint's record holds a checksum of itself, and of each of the other files.
namespace octile::io {

inline constexpr int kCheckpointVersion = 1;
inline constexpr const char* kChecksumsKey = "checksums";

std::string checksum_of_file(const std::string& path);

// Completes the record of a checkpoint whose tensors have been written.
void add_checksums(Json& record, const std::string& checkpoint);

// Rejects a checkpoint whose record or tensors differ from their checksums. Another file that
// differs but can still be read gets a notice. With `file`, only that one is read. Returns false if
// there are none to compare, as in release 0.1.
bool verify_checksums(const std::string& checkpoint, std::string_view file = {});

}  // namespace octile::io
