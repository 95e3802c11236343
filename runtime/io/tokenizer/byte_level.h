#pragma once

#include <optional>
#include <string>
#include <string_view>

// GPT-2's alphabet, which spells a visible Latin-1 byte as itself and the others as U+0100 onwards.
namespace octile::io {

std::string to_byte_level(std::string_view bytes);
// Nothing if a character is not in the alphabet.
std::optional<std::string> from_byte_level(std::string_view token);

}  // namespace octile::io
