#pragma once

#include <string_view>

#include "octile/compiler/support/error.h"

namespace octile {

// The device has too little memory left. The message gives the sizes.
class OutOfMemory : public InputError {
 public:
  using InputError::InputError;
};

// Runs `work`. Only whoever set its sizes can say what to lower, which `remedy` adds to the error.
auto with_memory_remedy(std::string_view remedy, const auto& work) {
  try {
    return work();
  } catch (const OutOfMemory& error) {
    reject("{}; stop any other program that holds memory, or {}", error.what(), remedy);
  }
}

}  // namespace octile
