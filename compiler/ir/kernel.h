#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "octile/compiler/ir/operations.h"

namespace octile::ir {

// An extent that is given at launch.
inline constexpr std::int64_t dynamic = -1;
// The one extent of a pointer: a tensor of any length, which the kernel never learns. Each access
// must be in bounds.
inline constexpr std::int64_t unbounded = -2;
inline constexpr int kMaxRank = 4;
inline constexpr int kWarpSize = 32;
// The most that a wait may leave unfinished.
inline constexpr int kMaxPending = 7;
inline constexpr int kDefaultStages = 3;

struct Parameter {
  enum class Kind : std::uint8_t { scalar, input, output, inout };

  std::string name;
  Kind kind;
  DType element;
  std::vector<std::int64_t> extents;  // the last axis is contiguous; the others have any stride
  int alignment = 0;                  // in bytes, of the address and of every stride
  Location where;

  [[nodiscard]] bool is_tensor() const { return kind != Kind::scalar; }
  [[nodiscard]] bool is_pointer() const { return rank() == 1 && extents[0] == unbounded; }
  [[nodiscard]] int rank() const { return static_cast<int>(extents.size()); }
};

// `stages` tiles in shared memory. The compiler places and swizzles them.
struct SharedBuffer {
  std::string name;
  Type tile;
  int stages;
  Location where;
  // It lasts only for the innermost region that holds all its uses, and its memory is reused
  // outside. A Sync must come before its first use there, and all copies and products must end
  // there.
  bool is_scoped = false;
};

// `count` barriers, each of whose phases takes `arrivals` Arrives.
struct BarrierArray {
  std::string name;
  int count, arrivals;
  Location where;
};

// A finished kernel. Its members are internal; a Builder or the parser makes it.
struct Kernel {
  std::string name;
  Location where;
  int warps = 4;      // of the one logical thread, in a kernel without roles
  int cluster = 1;    // consecutive programs along grid axis 0 that run together
  int occupancy = 0;  // programs that must fit a multiprocessor at once; 0 leaves it open
  // FP8 products take the block-scaled instruction, with scales of 1.
  bool block_scaled_mma = false;
  int stages = kDefaultStages;  // of shared memory, for the operands of a plain loop's products
  std::array<ValueId, 3> grid = {kNone, kNone, kNone};  // computable at launch; kNone is 1
  std::vector<Parameter> parameters;
  std::vector<Type> values;
  std::vector<Type> variables;
  std::vector<SharedBuffer> buffers;
  std::vector<BarrierArray> barriers;
  Region body;
};

// Visits every operation in program order, each before those inside it.
void walk(const Region& region, const std::function<void(const Operation&)>& visit);

std::vector<const Region*> regions_of(const Operation& operation);
bool is_loop(const Operation& operation);
// The values that an operation reads, those in its accesses, views and barriers included.
std::vector<ValueId> operands_of(const Operation& operation);
// The global access and the shared views of an operation, if it has any.
const Access* access_of(const Operation& operation);
std::vector<const SharedView*> views_of(const Operation& operation);

std::vector<const Role*> roles_of(const Kernel& kernel);

}  // namespace octile::ir
