#pragma once

#include <compare>
#include <concepts>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "octile/compiler/ir/kernel.h"

// Small handles with which C++ writes a kernel. operations.h defines what each operation means.
namespace octile::ir {

class Builder;

// When a handle was made, which a copy does not inherit. A body that assigns to a handle older than
// itself does so once, as the kernel is built, and not each time that it runs.
class Birth {
 public:
  Birth() = default;
  Birth(const Birth& /*other*/) {}
  Birth& operator=(const Birth&) = delete;
  ~Birth() = default;

  auto operator<=>(const Birth&) const = default;

 private:
  static std::uint64_t next();

  std::uint64_t serial_ = next();
};

// An immutable tile.
class Value {
 public:
  Value() = default;
  Value(Builder& builder, ValueId id) : builder_(&builder), id_(id) {}
  Value(const Value&) = default;
  Value& operator=(const Value& other);
  ~Value() = default;

  [[nodiscard]] Builder& builder() const;
  [[nodiscard]] ValueId id() const { return id_; }
  [[nodiscard]] Type type() const;
  [[nodiscard]] DType element() const { return type().element; }
  [[nodiscard]] Shape shape() const { return type().shape; }

 private:
  Builder* builder_ = nullptr;
  ValueId id_ = kNone;
  Birth birth_;
};

class Variable;

// What a function accepts: a value, a variable's current contents, or a C++ number, which takes
// the type of the operand beside it. It also notes the caller's line, which an operator cannot.
class Operand {
 public:
  Operand(Value value, Location where = Location::current()) : value_(value), where_(where) {}
  Operand(const Variable& variable, Location where = Location::current());
  template <class Number>
    requires std::integral<Number> || std::floating_point<Number>
  Operand(Number number, Location where = Location::current())
      : literal_{static_cast<double>(number), 0},
        literal_type_(std::same_as<Number, bool> ? boolean : (std::integral<Number> ? i32 : f32)),
        where_(where) {
    if constexpr (std::integral<Number>) literal_.integer = static_cast<std::int64_t>(number);
  }

  [[nodiscard]] const std::optional<Value>& value() const { return value_; }
  [[nodiscard]] Location where() const { return where_; }
  // The value, or the number as a constant of `type` (by default bool, i32 or f32).
  [[nodiscard]] Value resolve(Builder& builder, std::optional<DType> type = {}) const;

 private:
  std::optional<Value> value_;
  Constant literal_;
  DType literal_type_ = f32;
  Location where_;
};

// A tile that loops and branches may change. Copies of the handle name the same variable.
class Variable {
 public:
  Variable(Builder& builder, VariableId id) : builder_(&builder), id_(id) {}
  Variable(const Variable&) = default;
  // Makes this handle name the other variable. `set` copies the contents.
  Variable& operator=(const Variable& other);
  ~Variable() = default;

  [[nodiscard]] Value get(Location where = Location::current()) const;
  // Broadcasts `value` to the variable's shape.
  void set(const Operand& value) const;
  [[nodiscard]] VariableId id() const { return id_; }
  [[nodiscard]] Type type() const;

 private:
  Builder* builder_;
  VariableId id_;
  Birth birth_;
};

// One index for each axis of a tensor: see Access.
using Index = std::vector<Operand>;

// A tensor parameter.
class Global {
 public:
  Global(Builder& builder, ParameterId id) : builder_(&builder), id_(id) {}

  [[nodiscard]] Value load(const Index& at, Shape shape = {},
                           Location where = Location::current()) const;
  void store(const Index& at, const Operand& value) const;
  void atomic(Combiner combiner, const Index& at, const Operand& value) const;
  // Atomics that return the old values.
  [[nodiscard]] Value fetch(Combiner combiner, const Index& at, const Operand& value) const;
  [[nodiscard]] Value fetch_add(const Index& at, const Operand& value) const;
  [[nodiscard]] Value compare_exchange(const Index& at, const Operand& expected,
                                       const Operand& value) const;

  // The same tensor, accessed only where `mask` is true.
  [[nodiscard]] Global masked(Value mask) const;
  // The same tensor, with the promise that no access leaves it.
  [[nodiscard]] Global in_bounds() const;

  // Internal: see Prefetch, and Access's flags of these names.
  void prefetch(const Index& at, Shape shape, Location where = Location::current()) const;
  [[nodiscard]] Global invariant() const;
  [[nodiscard]] bool is_invariant() const { return is_invariant_; }
  [[nodiscard]] Global evict_first() const;

  [[nodiscard]] Value extent(int axis, Location where = Location::current()) const;
  [[nodiscard]] DType element() const;
  [[nodiscard]] std::string name() const;
  [[nodiscard]] ParameterId id() const { return id_; }
  [[nodiscard]] Builder& builder() const { return *builder_; }
  [[nodiscard]] Access access(const Index& at) const;

 private:
  Builder* builder_;
  ParameterId id_;
  std::optional<Value> mask_;
  bool in_bounds_ = false, is_invariant_ = false, evict_first_ = false;
};

// A window on one stage of a shared buffer.
class SharedTile {
 public:
  SharedTile(Builder& builder, SharedView view) : builder_(&builder), view_(view) {}

  [[nodiscard]] SharedTile rows(const Operand& first, int count) const;
  [[nodiscard]] SharedTile columns(const Operand& first, int count) const;
  [[nodiscard]] SharedTile transposed() const;

  [[nodiscard]] Value load(Location where = Location::current()) const;
  void store(const Operand& value) const;

  [[nodiscard]] Shape shape() const { return view_.shape(); }
  [[nodiscard]] DType element() const;
  [[nodiscard]] int bytes() const { return shape().size() * size_of(element()); }
  [[nodiscard]] const SharedView& view() const { return view_; }

 private:
  [[nodiscard]] SharedTile narrowed(int axis, const Operand& first, int count) const;

  Builder* builder_;
  SharedView view_;
};

class Shared {
 public:
  Shared(Builder& builder, BufferId id) : builder_(&builder), id_(id) {}
  [[nodiscard]] SharedTile operator[](const Operand& stage) const;

 private:
  Builder* builder_;
  BufferId id_;
};

class Barriers {
 public:
  Barriers(Builder& builder, BarrierId id) : builder_(&builder), id_(id) {}
  [[nodiscard]] BarrierSlot operator[](const Operand& index) const;

 private:
  Builder* builder_;
  BarrierId id_;
};

struct KernelOptions {
  int warps = 4;
  int cluster = 1;
  int occupancy = 0;
  bool block_scaled_mma = false;  // needs that Feature
  int stages = kDefaultStages;    // of shared memory, for the operands of a plain loop's products
};

struct RoleOptions {
  int warps = 4;
  int copies = 1;
  int registers = 0;
};

// Rows are 16-byte aligned unless a tensor says otherwise, or is one row of under 16 bytes.
inline constexpr int kDefaultAlignment = 16;

class Builder {
 public:
  using Extents = std::vector<std::int64_t>;
  using Body = std::function<void()>;

  explicit Builder(std::string name, KernelOptions options = {},
                   Location where = Location::current());
  Builder(const Builder&) = delete;
  Builder& operator=(const Builder&) = delete;

  // Parameters, which a launch binds by name.
  Global input(std::string name, DType element, Extents extents, int alignment = kDefaultAlignment,
               Location where = Location::current());
  Global output(std::string name, DType element, Extents extents, int alignment = kDefaultAlignment,
                Location where = Location::current());
  Global inout(std::string name, DType element, Extents extents, int alignment = kDefaultAlignment,
               Location where = Location::current());
  Value scalar(std::string name, DType element, Location where = Location::current());

  // How many programs run: integer arithmetic on constants, extents and scalar parameters.
  void grid(const Operand& x, const Operand& y = 1, const Operand& z = 1);
  Value program_id(int axis, Location where = Location::current());
  Value program_count(int axis, Location where = Location::current());

  Value constant(const Operand& number) { return number.resolve(*this); }
  Value full(Type type, const Operand& number);
  Value row_indices(int rows, Location where = Location::current());        // rows by 1
  Value column_indices(int columns, Location where = Location::current());  // 1 by columns

  Variable variable(const Operand& initial);
  Variable undefined_variable(Type type, Location where = Location::current());
  void loop(const Operand& begin, const Operand& end, const Operand& step,
            const std::function<void(Value)>& body);
  // Calls `condition` twice: before the loop, and at the end of its body.
  void loop_while(const std::function<Value()>& condition, const Body& body,
                  Location where = Location::current());
  void when(const Operand& condition, const Body& then, const Body& otherwise = {});

  void fence(Location where = Location::current());

  void print(std::string label, const Operand& value);
  void check(const Operand& condition, std::string message);

  // The scheduled level. schedule/ composes these into pipelines.
  void role(std::string name, RoleOptions options, const std::function<void(Value copy)>& body,
            Location where = Location::current());
  Value cluster_rank(Location where = Location::current());
  Shared shared(std::string name, Type tile, int stages = 1, Location where = Location::current());
  Barriers barriers(std::string name, int count, int arrivals,
                    Location where = Location::current());

  void sync(Location where = Location::current());
  void fence_async(Location where = Location::current());
  void arrive(BarrierSlot barrier, int bytes = 0, Location where = Location::current());
  void arrive_in_cluster(BarrierSlot barrier, Location where = Location::current());
  void wait(BarrierSlot barrier, const Operand& parity);

  void async_load(const Global& source, const Index& at, const SharedTile& destination,
                  Location where = Location::current());
  void async_commit(Location where = Location::current());
  void async_wait(int pending, Location where = Location::current());
  void bulk_load(const Global& source, const Index& at, const SharedTile& destination,
                 BarrierSlot barrier, bool multicast = false, Location where = Location::current());
  void bulk_prefetch(const Global& source, const Index& at, const SharedTile& like,
                     Location where = Location::current());
  void bulk_store(const SharedTile& source, const Global& destination, const Index& at,
                  bool add = false, Location where = Location::current());
  void bulk_store_wait(int pending, Location where = Location::current());

  void mma(const Variable& accumulator, const SharedTile& a, const SharedTile& b,
           const Operand& accumulate);
  void mma(const Variable& accumulator, Value a, const SharedTile& b, const Operand& accumulate);
  void sparse_mma(const Variable& accumulator, const SharedTile& a, const SharedTile& positions,
                  const SharedTile& b, const Operand& accumulate);
  void mma_wait(int pending, Location where = Location::current());

  // Verifies the kernel and gives it up.
  Kernel finish();

  // For the handles and functions of this folder.
  void append(Instruction instruction, Location where);
  Value append(Instruction instruction, Type result, Location where);
  [[nodiscard]] const Kernel& kernel() const;
  // The id of `value`, which must come from this builder.
  [[nodiscard]] ValueId own(Value value, Location where) const;

  // Internal, for a rewrite: starts with all of `original` but its body, whose operations can then
  // be appended as they are.
  explicit Builder(const Kernel& original);
  void append(Operation operation);
  // What `body` builds, which is not appended.
  Region capture(const Body& body, bool repeats = false);

 private:
  friend Value;
  friend Variable;

  // A loop, branch or role whose body is being built.
  struct Scope {
    Region body;
    Birth birth;
    bool repeats = false;
    ValueId first_value = 0;
    Scope* outer = nullptr;
  };

  // Each warns if the assignment to a handle cannot mean what it seems to.
  void check_rebinding(const Birth& handle, ValueId old) const;
  void check_rebinding(const Birth& handle) const;

  void require_unfinished() const;
  Region& region();
  ParameterId declare(Parameter parameter);
  Value new_value(Type type);

  Kernel kernel_;
  Scope* scope_ = nullptr;
  bool is_finished_ = false;
};

}  // namespace octile::ir
