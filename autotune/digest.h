#pragma once

#include <string>
#include <string_view>

namespace octile::autotune {

inline constexpr int kDigestLength = 32;

// A 128-bit hash in hexadecimal. It guards against accidents, not against an adversary.
std::string digest(std::string_view bytes);

}  // namespace octile::autotune
