#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "octile/compiler/interpreter/global_memory.h"
#include "octile/compiler/interpreter/script.h"

namespace octile::interpreter {

// Where a logical thread runs.
struct Seat {
  std::array<int, 3> program{};
  const ir::Role* role = nullptr;
  int copy = 0;
  // The shared memory of each program of the cluster, and which of them is this one's.
  std::span<std::byte* const> shared;
  int rank = 0;
};

// The program with this number, counting along axis 0 first.
std::array<int, 3> program_at(const ir::Launch& launch, std::int64_t number);
std::int64_t count_programs(const ir::Launch& launch);

// The memory that one logical thread at a time works in.
struct Workspace {
  TileMemory tiles;
  Footprint footprint;
};

// A logical thread: what every operation does to data. Copies and products finish as they start,
// and nothing blocks. Whether a GPU would get the same result is the checker's question.
class Evaluator {
 public:
  // With a `log`, float atomic additions are recorded there and not made.
  Evaluator(const Script& script, const ir::Launch& launch, Workspace& workspace,
            AdditionLog* log = nullptr);

  void start(const Seat& seat);
  void step();
  void finish();
  [[nodiscard]] bool has_finished() const { return next_ == script_.steps.size(); }

  // What `step` will run, and the things that it refers to.
  [[nodiscard]] const ir::Operation& operation() const { return *script_.steps[next_].operation; }
  [[nodiscard]] int integer(ir::ValueId scalar) const { return *value(scalar).at<int>(0); }
  const Footprint& trace(const ir::Access& access, ir::Shape shape);
  void check_bounds(const ir::SharedView& view) const;

  [[nodiscard]] const Seat& seat() const { return seat_; }
  // "consumer 1 of program (3, 0, 0)".
  [[nodiscard]] std::string name() const;
  // Throws a KernelFault at the line of the next operation, or at `where`.
  [[noreturn]] void fault(std::string_view problem) const { fault(operation().where, problem); }
  [[noreturn]] void fault(const ir::Location& where, std::string_view problem) const;

 private:
  [[nodiscard]] Window tile(const ir::Type& type, std::size_t offset) const {
    return {memory_ + offset, type.element, type.shape, type.shape.columns};
  }
  [[nodiscard]] Window value(ir::ValueId id) const {
    return tile(kernel_.values[id], script_.values[id]);
  }
  [[nodiscard]] Window variable(ir::VariableId id) const {
    return tile(kernel_.variables[id], script_.variables[id]);
  }
  [[nodiscard]] Window result() const { return value(operation().result); }
  [[nodiscard]] Window window(const ir::SharedView& view, int rank) const;
  [[nodiscard]] Window window(const ir::SharedView& view) const { return window(view, seat_.rank); }
  [[nodiscard]] const ir::TensorView& tensor(ir::ParameterId id) const {
    return std::get<ir::TensorView>(launch_.arguments[id]);
  }
  template <class Number>
  void set_result(Number number) const;

  // Whether control goes to the step's target.
  bool jumps(const Step& step);
  bool skips(const ir::For& loop);
  bool skips(const ir::While& loop);
  bool skips(const ir::If& branch);
  bool skips(const ir::Role& role);
  bool repeats(const ir::For& loop);

  void execute(const ir::Constant& constant);
  void execute(const ir::Query& query);
  void execute(const ir::ScalarArgument& argument);
  void execute(const ir::Extent& extent);
  void execute(const ir::Iota& iota);
  void execute(const ir::Reduce& reduction);
  void execute(const ir::Scan& sums);
  void execute(const ir::Dot& dot);
  void execute(const ir::Transpose& transpose);
  void execute(const ir::Slice& slice);
  void execute(const ir::Reshape& reshape);
  void execute(const ir::Gather& gather);
  void execute(const ir::Load& load);
  void execute(const ir::Store& store);
  void execute(const ir::Atomic& atomic);
  void execute(const ir::Declare& declare);
  void execute(const ir::Read& read);
  void execute(const ir::Write& write);
  void execute(const ir::Print& print);
  void execute(const ir::Assert& assertion);
  void execute(const ir::SharedLoad& load);
  void execute(const ir::SharedStore& store);
  void execute(const ir::AsyncLoad& load);
  void execute(const ir::BulkLoad& load);
  void execute(const ir::BulkStore& store);
  void execute(const ir::Mma& mma);
  // A sparse operand with its zeros put back.
  Window expand(const Window& kept, const Window& positions);

  const Script& script_;
  const ir::Kernel& kernel_;
  const ir::Launch& launch_;
  std::byte* memory_;
  Footprint& footprint_;
  AdditionLog* log_;
  TileMemory expanded_;
  Seat seat_;
  int next_ = 0;
};

}  // namespace octile::interpreter
