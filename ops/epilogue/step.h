#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "octile/compiler/ir/builder.h"
#include "octile/ops/function_id.h"

// One step of an epilogue: a function from f32 tiles to f32 tiles. See docs/epilogues.md.
namespace octile::ops {

// A row may have two parts of equal width, such as all its gates and then all its ups. A step gets
// the matching tile of each part.
using Tiles = std::vector<ir::Value>;
inline constexpr int kMostParts = 2;

// Columns that go together at a short distance, as RoPE's do: in each `period` columns, the first
// `distance` pair with the next `distance`.
struct Pairing {
  int period = 0, distance = 0;

  // The columns that end a period, and have no partner.
  [[nodiscard]] int unpaired() const { return period - 2 * distance; }
  explicit operator bool() const { return *this != Pairing(); }
  bool operator==(const Pairing&) const = default;
};

// Something that a step reads or writes beside its tiles.
struct SideOperand {
  enum class Kind : std::uint8_t {
    matrix,      // [rows, columns]
    per_column,  // f32 [columns]; as an output, it has each column's sum added to it, atomically
    per_row,     // f32 [rows]; the same for each row's sum
    scalar,      // a float; an input
    per_pair,    // f32 [Pairing::distance], the same in every period; an input
  };

  std::string name;
  Kind kind = Kind::matrix;
  int parts = 1;
  // Of a matrix. The matrices of an epilogue that leave it open share one type, of any float.
  std::optional<DType> element;
};

struct StepDeclaration {
  std::string name;
  std::vector<SideOperand> inputs, outputs;
  // How many columns it turns into how many. A step from one to one runs on each part there is.
  int takes = 1, gives = 1;
  // Its results are zero where its tiles and tensor inputs are. If not, what lies past the edge of
  // the matrix has to be masked before a sum or an amax.
  bool keeps_zero = false;
  // For choosing tiles: about how many instructions an element takes, and how many registers a
  // thread needs beside its accumulators.
  int instructions = 10;
  int registers = 64;
  // For a step from two to two: its tiles are such pairs, not a row's parts, and unpaired columns
  // pass it by. It has no operand that is a matrix or per column.
  Pairing pairs;
};

// A step's way to its side operands, at the place of its tiles.
class StepSite {
 public:
  virtual ~StepSite() = default;

  // In f32, and of a shape that broadcasts to the tiles'.
  [[nodiscard]] virtual ir::Value input(std::string_view name, int part = 0) const = 0;
  // Takes an f32 tile, once for each part.
  virtual void output(std::string_view name, ir::Value tile, int part = 0) const = 0;
  // Where in the matrix the tiles lie: i32 [rows, 1] and [1, columns].
  [[nodiscard]] virtual ir::Value rows() const = 0;
  [[nodiscard]] virtual ir::Value columns(int part = 0) const = 0;
};

// Cheap to copy, but not to make: make a step once. Its function runs whenever a kernel is built,
// on any thread, so it must own what it captures. Tiles may have any shape, so it must treat each
// element on its own.
class Step {
 public:
  using Map = std::function<ir::Value(ir::Value x, const StepSite&)>;
  using Function = std::function<Tiles(const Tiles& x, const StepSite&)>;

  // Both throw InputError if the function does not do what is declared.
  Step(const StepDeclaration& declaration, const Map& map);
  Step(StepDeclaration declaration, Function function);

  [[nodiscard]] const StepDeclaration& declaration() const { return definition_->declaration; }
  [[nodiscard]] FunctionId id() const { return definition_->id; }
  [[nodiscard]] bool is_one_to_one() const {
    return declaration().takes == 1 && declaration().gives == 1;
  }
  Tiles operator()(const Tiles& x, const StepSite& site) const;
  bool operator==(const Step& other) const { return id() == other.id(); }

 private:
  friend Step built_in_step(StepDeclaration declaration, Function function);

  struct Definition {
    StepDeclaration declaration;
    Function function;
    FunctionId id;
  };

  explicit Step(std::shared_ptr<const Definition> definition)
      : definition_(std::move(definition)) {}

  std::shared_ptr<const Definition> definition_;
};

}  // namespace octile::ops
