#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "octile/compiler/ir/types.h"

namespace llvm {
class Module;
class Value;
}  // namespace llvm

// One thread's scalar code, as LLVM IR. The rest of the lowering sees LLVM only through this.
namespace octile::nvptx {

class Emitter;

enum class Kind : std::uint8_t { predicate, word, wide, real };  // i1, i32, i64, float

// One SSA value.
class Reg {
 public:
  Reg() = default;
  Reg(Emitter& emitter, llvm::Value* value, Kind kind)
      : emitter_(&emitter), value_(value), kind_(kind) {}

  [[nodiscard]] Emitter& emitter() const { return *emitter_; }
  [[nodiscard]] llvm::Value* value() const { return value_; }
  [[nodiscard]] Kind kind() const { return kind_; }
  [[nodiscard]] bool is(const Reg& other) const { return value_ == other.value_; }
  [[nodiscard]] std::optional<std::int64_t> constant() const;

 private:
  Emitter* emitter_ = nullptr;
  llvm::Value* value_ = nullptr;
  Kind kind_ = Kind::word;
};

using Regs = std::vector<Reg>;

// A mutable register.
struct Slot {
  llvm::Value* address;
  Kind kind;
};

// On reals where that makes sense. The unsigned forms are for integers.
enum class Binary : std::uint8_t {
  add,
  sub,
  mul,
  div,
  unsigned_div,
  rem,
  unsigned_rem,
  min,
  unsigned_min,
  max,
  unsigned_max,
  bit_and,
  bit_or,
  bit_xor,
  shift_left,
  shift_right,
  unsigned_shift_right,
  equal,
  not_equal,
  less,
  unsigned_less,
  less_equal,
  unsigned_less_equal,
};

struct EntryPoint {
  std::string name;
  ir::Location where;
  std::vector<Kind> parameters;
  int tensor_maps = 0;  // which follow the parameters
  int threads = 0;
  int cluster = 1;
  int occupancy = 0;
};

class Emitter {
 public:
  using Body = std::function<void()>;

  explicit Emitter(const EntryPoint& entry);
  ~Emitter();
  Emitter(const Emitter&) = delete;
  Emitter& operator=(const Emitter&) = delete;

  // The source line of the code that follows.
  void locate(const ir::Location& where);

  Reg integer(Kind kind, std::int64_t value);
  Reg word(std::int64_t value) { return integer(Kind::word, value); }
  Reg truth(bool value) { return integer(Kind::predicate, static_cast<int>(value)); }
  Reg real(double value);
  Reg undefined(Kind kind);
  // A word whose value is given later.
  Reg placeholder();
  void resolve(Reg placeholder, int value);

  Reg parameter(int index);  // a tensor map gives its address
  Reg shared_memory();       // its 32-bit address
  Reg special_register(std::string_view name);

  Reg binary(Binary operation, Reg a, Reg b);
  Reg negate(Reg x);
  Reg absolute(Reg x);
  Reg select(Reg condition, Reg then, Reg otherwise);
  // Keeps the number, saturating from a real. `is_signed` describes the integer that is read, or
  // else the one that is made.
  Reg convert(Reg x, Kind to, bool is_signed);
  Reg bitcast(Reg x, Kind to);
  // A real's nearest bf16 or f16, in the low half of a word, on a card with no instruction for it.
  Reg narrow(Reg x, DType to);

  // Inline PTX, in which $0... are the results and then the inputs.
  // `compute` has no effect but its result; the others stay in order with each other.
  Reg compute(std::string_view ptx, Kind result, const Regs& inputs);
  Regs execute(std::string_view ptx, const Regs& inputs = {},
               const std::vector<Kind>& results = {});
  // Reads and rewrites `registers`, which are $0...; the inputs start at twice their count.
  Regs update(std::string_view ptx, const Regs& registers, const Regs& inputs = {});

  Slot slot(Kind kind);
  Reg load(Slot slot);
  void store(Slot slot, Reg value);
  void when(Reg condition, const Body& then, const Body& otherwise = {});
  void loop(Reg begin, Reg end, Reg step, const std::function<void(Reg)>& body);
  void loop_while(Slot condition, const Body& body);

  void print(const std::string& format, const Regs& values);
  void fail(const std::string& message, const ir::Location& where);

  // Ends the function. The module lives as long as the emitter.
  llvm::Module& finish();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

// Address and predicate arithmetic. A number takes the kind of the register beside it; shifts and
// `below` are unsigned.
struct RegOrNumber {
  RegOrNumber(Reg reg) : reg(reg) {}
  RegOrNumber(std::int64_t number) : number(number) {}

  std::optional<Reg> reg;
  std::int64_t number = 0;
};

Reg apply(Binary operation, Reg a, const RegOrNumber& b);
inline Reg operator+(Reg a, const RegOrNumber& b) { return apply(Binary::add, a, b); }
inline Reg operator-(Reg a, const RegOrNumber& b) { return apply(Binary::sub, a, b); }
inline Reg operator*(Reg a, const RegOrNumber& b) { return apply(Binary::mul, a, b); }
inline Reg operator&(Reg a, const RegOrNumber& b) { return apply(Binary::bit_and, a, b); }
inline Reg operator|(Reg a, const RegOrNumber& b) { return apply(Binary::bit_or, a, b); }
inline Reg operator^(Reg a, const RegOrNumber& b) { return apply(Binary::bit_xor, a, b); }
inline Reg operator~(Reg a) { return a ^ -1; }
inline Reg operator<<(Reg a, const RegOrNumber& b) { return apply(Binary::shift_left, a, b); }
inline Reg operator>>(Reg a, const RegOrNumber& b) {
  return apply(Binary::unsigned_shift_right, a, b);
}
inline Reg equal(Reg a, const RegOrNumber& b) { return apply(Binary::equal, a, b); }
inline Reg below(Reg a, const RegOrNumber& b) { return apply(Binary::unsigned_less, a, b); }

// "{$first, $first+1, ...}", for inline PTX.
std::string operand_list(int first, int count);

}  // namespace octile::nvptx
