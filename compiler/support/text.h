#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

// Reading what people type. `what` names the flag or key, for the InputError.
namespace octile {

// Takes "1000", "1_000" and "1e3".
std::int64_t parse_integer(std::string_view what, std::string_view text, std::int64_t least,
                           std::int64_t most);
double parse_real(std::string_view what, std::string_view text, double least, double most);

// Ignores case.
std::size_t index_of_choice(std::string_view what, std::string_view text,
                            const std::vector<std::string>& choices);

// Suggests the nearest of `known`, or lists them all if none is near.
[[noreturn]] void reject_unknown(std::string_view what, std::string_view text,
                                 const std::vector<std::string>& known);

// "3.2 GiB"
std::string format_bytes(double bytes);

}  // namespace octile
