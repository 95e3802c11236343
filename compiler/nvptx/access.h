#pragma once

#include "octile/compiler/nvptx/emitter.h"

// Single predicated loads and stores, of 1 to 16 bytes.
namespace octile::nvptx {

// A wide base is in global memory, and a word in shared memory.
struct Address {
  Reg base;
  int offset = 0;

  [[nodiscard]] Reg sum() const { return base + offset; }
};

// Gives zeros where `enabled` is false.
Regs load_words(const Address& address, int bytes, Reg enabled);
void store_words(const Address& address, int bytes, const Regs& words, Reg enabled);
// Starts a copy to shared memory, of which all but the first `bytes` are zeros and are not read.
inline constexpr int kCopyBytes = 16;
void copy_async(const Address& to, const Address& from, Reg bytes, Reg enabled);
// Any other instruction, with no results, under a predicate.
void execute_if(Reg enabled, std::string_view ptx, Regs inputs);

}  // namespace octile::nvptx
