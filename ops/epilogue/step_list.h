#pragma once

#include <initializer_list>

#include "octile/ops/epilogue/step.h"

namespace octile::ops {

// A side operand as a kernel's parameter.
struct StepParameter {
  // A built-in step's is the operand's own, and a user's has the step's name before it. One that is
  // taken gets a number: "residual_2".
  std::string name;
  const SideOperand* operand;
  bool is_output;
  int parts;  // with those of a step that runs on each part

  [[nodiscard]] SideOperand::Kind kind() const { return operand->kind; }
  // Given the type of the matrices that leave theirs open.
  [[nodiscard]] DType element(DType matrices) const {
    return kind() == SideOperand::Kind::matrix ? operand->element.value_or(matrices) : f32;
  }
};

// Steps that run in order, as a problem's field.
class StepList {
 public:
  StepList() = default;
  StepList(std::initializer_list<Step> steps);
  // Of built-in steps, from the text of its id: "bias+gelu_tanh".
  static StepList parse(std::string_view text);

  // Throws InputError if the step cannot take what the list gives.
  void append(const Step& step);

  [[nodiscard]] FunctionId id() const { return id_; }
  [[nodiscard]] const std::vector<Step>& steps() const { return steps_; }
  // The parts of a row before the first step, and after the last.
  [[nodiscard]] int takes() const { return takes_; }
  [[nodiscard]] int gives() const { return gives_; }
  // Whether a row has several anywhere.
  [[nodiscard]] bool has_parts() const { return has_parts_; }
  // Of the steps that take pairs of columns. A list with pairs has no parts.
  [[nodiscard]] Pairing pairs() const { return pairs_; }
  // Step by step, each one's inputs and then its outputs.
  [[nodiscard]] std::vector<StepParameter> parameters() const;

  // For each element of one part.
  [[nodiscard]] int instructions() const;
  [[nodiscard]] int bytes_read(DType matrices) const { return matrix_bytes(matrices, false); }
  [[nodiscard]] int bytes_written(DType matrices) const { return matrix_bytes(matrices, true); }
  // The most that any step needs.
  [[nodiscard]] int registers() const;

 private:
  // Visits each step, with the number of times that it runs.
  void for_each_step(const auto& visit) const;
  [[nodiscard]] int matrix_bytes(DType matrices, bool of_outputs) const;

  std::vector<Step> steps_;
  FunctionId id_;
  int takes_ = 1, gives_ = 1;
  bool has_parts_ = false;
  Pairing pairs_;
};

}  // namespace octile::ops
