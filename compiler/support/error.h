#pragma once

#include <fmt/core.h>

#include <source_location>
#include <stdexcept>
#include <string_view>
#include <utility>

namespace octile {

// A failure that is no fault of the caller's input: a driver error, a full disk.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// Bad usage or input. The message is one line that names the cause and, where it can, the fix.
class InputError : public Error {
 public:
  using Error::Error;
};

// A bug in Octile.
class InternalError : public Error {
 public:
  using Error::Error;
};

template <class... Args>
[[noreturn]] void reject(fmt::format_string<Args...> message, Args&&... args) {
  throw InputError(fmt::format(message, std::forward<Args>(args)...));
}

template <class... Args>
void require(bool condition, fmt::format_string<Args...> message, Args&&... args) {
  if (!condition) reject(message, std::forward<Args>(args)...);
}

[[noreturn]] void internal_error(std::string_view what,
                                 std::source_location where = std::source_location::current());

inline void invariant(bool condition, std::string_view what,
                      std::source_location where = std::source_location::current()) {
  if (!condition) internal_error(what, where);
}

}  // namespace octile
