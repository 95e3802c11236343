#pragma once

#include "octile/compiler/ir/builder.h"
#include "octile/ops/plan.h"

namespace octile::ops {

// Which elements dropout keeps: a function of their place alone, so that a backward pass or a
// recomputation finds the same ones. It declares
//   dropout_rate  an f32 scalar from 0 to 1
//   dropout_seed  i32 [2], read on the device, so that a graph's replay can have a new one
class DropoutMask {
 public:
  // The mask of one matrix.
  class Sheet {
   public:
    Sheet(ir::Value offset, ir::Value threshold) : offset_(offset), threshold_(threshold) {}
    // The part whose first element is at (row, column).
    [[nodiscard]] Sheet from(const ir::Operand& row, const ir::Operand& column) const;
    // `values` with zeros in place of the dropped ones. `row` and `column` are i32 positions.
    [[nodiscard]] ir::Value apply(ir::Value values, ir::Value row, ir::Value column) const;

   private:
    ir::Value offset_, threshold_;
  };

  explicit DropoutMask(ir::Builder& k);

  [[nodiscard]] Sheet sheet(ir::Value number) const;
  [[nodiscard]] ir::Value rate() const { return rate_; }
  // What the kept elements are multiplied by.
  [[nodiscard]] ir::Value scale() const;

 private:
  ir::Value rate_;
  ir::Global seed_;
};

// y = dropout(x), plus `residual` if there is one, all [rows, columns]. Its own gradient is the
// same op on the gradient.
struct Dropout {
  static constexpr std::string_view kName = "dropout";

  int columns = 4096;
  DType element = bf16;
  bool residual = false;

  void fields(auto&& f) { f("columns", columns), f("element", element), f("residual", residual); }
};

std::vector<Candidate> candidates(const Dropout& problem, const Target& target);

}  // namespace octile::ops
