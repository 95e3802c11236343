#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "octile/compiler/ir/types.h"

// The operations of the tile IR, and their meaning. Internal: kernels are written with builder.h.
//
// A program runs as one logical thread, or as one for each copy of each Role. A logical thread
// executes whole tiles in order, and sees its own earlier writes.
namespace octile::ir {

// Indices into the tables of a Kernel.
using ValueId = int;
using VariableId = int;
using ParameterId = int;
using BufferId = int;
using BarrierId = int;
inline constexpr int kNone = -1;

struct Operation;
using Region = std::vector<Operation>;

// ---- Values ----

// A scalar. Floats use `real`; integers and booleans use `integer`.
struct Constant {
  double real = 0;
  std::int64_t integer = 0;
};

// An i32 scalar that says where this logical thread runs.
struct Query {
  enum class Kind : std::uint8_t { program_id, program_count, role_copy, cluster_rank };
  Kind kind;
  int axis = 0;
};

struct ScalarArgument {
  ParameterId parameter;
};

// The i32 size of one axis of a tensor.
struct Extent {
  ParameterId tensor;
  int axis;
};

// 0, 1, 2... as i32, down an N by 1 result or along a 1 by N one.
struct Iota {};

// Integers wrap; their division truncates. `min` and `max` return NaN if either operand is one.
// Float `div` is correctly rounded. On a GPU, `exp2` to `reciprocal` are the hardware's
// approximations, and a `mul` may fuse with an `add`. Narrow floats are cast to and from f32 alone,
// and narrow integers to and from i32.
enum class Function : std::uint8_t {
  // One operand.
  neg,
  abs,
  exp2,
  log2,
  tanh,
  sin,
  cos,
  sqrt,
  rsqrt,
  reciprocal,
  sqrt_rn,  // correctly rounded
  floor,
  rint,     // to the nearest whole number, ties to even
  bit_not,  // logical on booleans, like the three below
  cast,     // to a float: nearest even, saturating for FP8; to an integer: towards zero, saturating
  bitcast,  // to a type of the same size; of two narrow types, one is an integer
  broadcast,  // the identity, to a larger shape
  // Two operands of one type.
  add,
  sub,
  mul,
  div,
  rem,
  min,
  max,
  min_number,  // of floats: NaN only if both operands are
  max_number,
  bit_and,
  bit_or,
  bit_xor,
  shift_left,   // counts are taken modulo the width
  shift_right,  // arithmetic, but logical for u32
  equal,
  not_equal,
  less,
  less_equal,
  // a * b + c, rounded once.
  fma,
  // Condition, then, otherwise.
  select,
};

// An operand's axis of size 1 is broadcast to the result's.
struct Elementwise {
  Function function;
  std::vector<ValueId> operands;
};

// Each is the Function of its name, but for the last two. `exchange` gives the new value.
enum class Combiner : std::uint8_t {
  add,
  min,
  max,
  min_number,  // in reductions alone, like the next
  max_number,
  bit_and,
  bit_or,
  bit_xor,
  exchange,  // in atomics alone, like the next
  amax,      // a cheaper `max`, of f32 that are not negative
};

// Combines along each axis that is 1 in the result.
struct Reduce {
  Combiner combiner;
  ValueId input;
};

// Inclusive running sums.
struct Scan {
  int axis;
  ValueId input;
};

// [M, K] by [K, N], summed in f32, or in i32 for i8. If `is_fast`, a GPU may cut f32 operands to
// TF32, and keep a sum that FP8 products are added to in the tensor cores' shorter accumulator.
struct Dot {
  ValueId a, b;
  bool is_fast = false;
};

struct Transpose {
  ValueId input;
};

// The part of `input` that starts at (row, column) and has the result's shape.
struct Slice {
  ValueId input;
  int row, column;
};

// The same elements, row by row, in the result's shape.
struct Reshape {
  ValueId input;
};

// The elements of `input` that the i32 `places` name, counting row by row. Zero outside it.
struct Gather {
  ValueId input, places;
};

// ---- Global memory ----

// Which tensor element each element (r, c) of a tile stands for. There is one i32 or i64 index for
// each axis of the tensor. A scalar index is an origin: c is added to it on the last axis, and r on
// the one before. An index that is a tile is broadcast and used as it is, which gathers or
// scatters. Elements outside the tensor, or false in `mask`, are not touched.
struct Access {
  ParameterId tensor;
  std::vector<ValueId> indices;
  ValueId mask = kNone;
  bool in_bounds = false;  // the author's promise, which spares the GPU the bounds tests
  // A promise that no kernel which may still be running writes what is read, as when only the host
  // does. The access then need not wait for the kernel before.
  bool is_invariant = false;
  bool evict_first = false;  // a hint that what a BulkLoad reads will not be read again soon
};

// Untouched elements read as zero.
struct Load {
  Access access;
};

// A hint, which brings into the L2 cache the tile that a Load at these scalar indices would read.
// Ahead of a logical thread's first access to global memory, it overlaps the kernel before.
struct Prefetch {
  Access access;
  Shape shape;
};

struct Store {
  Access access;
  ValueId value;
};

// Integers of 32 and 64 bits take any combiner, f32 any but the bitwise ones, and f16 and bf16
// `add`. `min` and `max` place a NaN beyond the infinity of its sign. There may be a result: the
// old values. An atomic orders no other access; a Fence does.
struct Atomic {
  Combiner combiner;
  Access access;
  ValueId value;
  ValueId expected = kNone;  // makes an `exchange` happen only where the old bits are these
};

// Every program sees this logical thread's earlier global accesses before its later ones. So it
// releases if an atomic follows it, and acquires if it follows one.
struct Fence {};

// ---- Variables and control ----

// Starts a variable's life. With no `initial`, its contents are undefined.
struct Declare {
  VariableId variable;
  ValueId initial = kNone;
};

struct Read {
  VariableId variable;
};

struct Write {
  VariableId variable;
  ValueId value;
};

// for (index = begin; index < end; index += step), all i32 scalars, with a positive step.
struct For {
  ValueId index, begin, end, step;
  Region body;
  int stages = 0;  // if positive, it replaces the kernel's
};

// Repeats while a variable, one boolean, is true.
struct While {
  VariableId condition;
  Region body;
};

struct If {
  ValueId condition;
  Region then, otherwise;
};

struct Print {
  std::string label;
  ValueId value;
};

// Stops the kernel unless every element is true.
struct Assert {
  ValueId condition;
  std::string message;
};

// ---- The scheduled level ----

// Runs `body` as `copies` logical threads of `warps` warps each, concurrently with the other roles.
// Roles stand at the top level, where all else must then be scalar and free of side effects.
struct Role {
  std::string name;
  int warps, copies;
  int registers;  // for each thread; 0 leaves the split to the assembler
  Region body;
};

// The `stored` rows by columns that start at (row, column) in one stage of a shared buffer,
// seen transposed if so marked. `stage`, `row` and `column` are i32 scalars.
struct SharedView {
  BufferId buffer;
  ValueId stage, row, column;
  Shape stored;
  bool transposed = false;

  [[nodiscard]] Shape shape() const { return transposed ? stored.transposed() : stored; }
};

struct BarrierSlot {
  BarrierId barriers;
  ValueId index;
};

// A logical thread's warps drift apart, so a Sync (or a barrier's Arrive and Wait) must stand
// between a SharedStore and any other access to those elements, in either order.
struct SharedLoad {
  SharedView view;
};

struct SharedStore {
  SharedView view;
  ValueId value;
};

// Joins the warps of this logical thread.
struct Sync {};

// Makes this logical thread's SharedStores visible to bulk copies and to Hopper's Mma, once a Sync
// or a barrier follows.
struct FenceAsync {};

// Starts a copy of the tile that a Load would give (cp.async).
struct AsyncLoad {
  Access source;
  SharedView destination;
};

// Closes the AsyncLoads since the last commit into a group, which may be empty.
struct AsyncCommit {};

// Waits until at most the newest `pending` groups are unfinished. A Sync must follow before use.
struct AsyncWait {
  int pending;
};

// Starts a copy of a tile at scalar indices, zero outside the tensor (TMA), and credits the whole
// view's bytes to `barrier` when it lands. With `multicast` it lands in, and credits, every program
// of the cluster.
struct BulkLoad {
  Access source;
  SharedView destination;
  BarrierSlot barrier;
  bool multicast = false;
};

// A hint, which brings into the L2 cache the tile that a BulkLoad to `like` would read. Ahead of a
// logical thread's first access to global memory, it overlaps the end of the kernel before.
struct BulkPrefetch {
  Access source;
  SharedView like;
};

// Starts a copy, or an atomic addition, to global memory, clipped to the tensor (TMA).
struct BulkStore {
  SharedView source;
  Access destination;
  bool add = false;
};

// Waits until all but this logical thread's newest `pending` BulkStores have read their source.
// Only the issuing warp waits, so a Sync must follow before the source is overwritten.
struct BulkStoreWait {
  int pending;
};

// One arrival, which also announces `bytes` of BulkLoads. With `whole_cluster`, one arrival on
// that barrier in every program of the cluster. A phase ends when its arrivals and bytes are in.
struct Arrive {
  BarrierSlot barrier;
  int bytes = 0;
  bool whole_cluster = false;
};

// Blocks while the barrier's unfinished phase has this parity. Phases count from 0, so on a fresh
// barrier parity 1 passes at once.
struct Wait {
  BarrierSlot barrier;
  ValueId parity;
};

// Starts accumulator = a * b + (accumulate ? accumulator : 0), of [M, K] by [K, N], as in Dot.
// Until an MmaWait covers it, only further Mmas may touch the accumulator, and the shared operands
// must not change. They run in order.
//
// With `positions`, i32 [M, K / 32], `a` is 2:4 sparse: it is [M, K / 2], and holds two of each
// four terms. A word has four bits for each such group, lowest first: two for the first term's
// place in it, and two for the second's, which is later, exclusive-or 1. So zero stands for places
// 0 and 1.
struct Mma {
  VariableId accumulator;
  std::variant<ValueId, SharedView> a;
  SharedView b;
  ValueId accumulate;
  std::optional<SharedView> positions;
  bool is_fast = false;  // as in Dot
};

inline constexpr int kTermsPerPositionWord = 32;
// Turns a word of positions into plain pairs of places, and back.
inline constexpr int kPositionFlip = 0x44444444;

// Waits until at most this logical thread's newest `pending` Mmas are unfinished.
struct MmaWait {
  int pending;
};

using Instruction =
    std::variant<Constant, Query, ScalarArgument, Extent, Iota, Elementwise, Reduce, Scan, Dot,
                 Transpose, Slice, Reshape, Gather, Load, Prefetch, Store, Atomic, Fence, Declare,
                 Read, Write, For, While, If, Print, Assert, Role, SharedLoad, SharedStore, Sync,
                 FenceAsync, AsyncLoad, AsyncCommit, AsyncWait, BulkLoad, BulkPrefetch, BulkStore,
                 BulkStoreWait, Arrive, Wait, Mma, MmaWait>;

struct Operation {
  Instruction instruction;
  ValueId result = kNone;
  Location where;

  template <class T>
  [[nodiscard]] const T* as() const {
    return std::get_if<T>(&instruction);
  }
};

}  // namespace octile::ir
