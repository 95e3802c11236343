#pragma once

#include "octile/ops/epilogue/step.h"

// Octile's own steps, but for those that an Activation brings. Each comment names the side operand.
namespace octile::ops {

// A step that is known by its name alone, from which StepList::parse can make it again.
Step built_in_step(StepDeclaration declaration, Step::Function function);

}  // namespace octile::ops

namespace octile::ops::built_in {

const Step& bias();           // adds `bias`, per column
const Step& scale();          // multiplies by the scalar `scale`
const Step& row_scales();     // multiplies by `row_scales`, per row
const Step& column_scales();  // multiplies by `column_scales`, per column
const Step& soft_cap();       // cap * tanh(x / cap), with the scalar `cap`
const Step& residual();       // adds the matrix `residual`
const Step& addend();         // adds the bf16 matrix `addend`, whatever type the others have
const Step& keep();           // writes the matrix `preactivation`
const Step& column_sums();    // adds to `column_sums`, per column
// Zeroes all but three blocks. Block i has the rows from `begini` to `endi`, and the i-th run of
// `width` columns. All are scalars.
const Step& block_diagonal();
// Multiplies by each part of the matrix `preactivation`, which holds an activation's derivative.
const Step& times_derivative(int parts);

// Any of these, RoPE, or a step of a built-in Activation. Throws InputError.
Step named(std::string_view name);

}  // namespace octile::ops::built_in
