#pragma once

#include <string_view>

// What the build puts into the library.
namespace octile::autotune {

// The release, and a hash of the compiler's sources.
std::string_view compiler_version();

// The text of winners.tsv.
std::string_view shipped_winners();

}  // namespace octile::autotune
