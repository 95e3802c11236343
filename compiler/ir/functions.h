#pragma once

#include "octile/compiler/ir/builder.h"
#include "octile/compiler/support/arithmetic.h"

// The maths of the tile IR. Operands of different shapes broadcast; types never convert unasked.
namespace octile::ir {

Value operator-(const Operand& x);
Value operator~(const Operand& x);
Value operator!(const Operand& x);
Value operator+(const Operand& a, const Operand& b);
Value operator-(const Operand& a, const Operand& b);
Value operator*(const Operand& a, const Operand& b);
Value operator/(const Operand& a, const Operand& b);
Value operator%(const Operand& a, const Operand& b);
Value operator&(const Operand& a, const Operand& b);
Value operator|(const Operand& a, const Operand& b);
Value operator^(const Operand& a, const Operand& b);
Value operator<<(const Operand& a, const Operand& b);
Value operator>>(const Operand& a, const Operand& b);
Value operator==(const Operand& a, const Operand& b);
Value operator!=(const Operand& a, const Operand& b);
Value operator<(const Operand& a, const Operand& b);
Value operator<=(const Operand& a, const Operand& b);
Value operator>(const Operand& a, const Operand& b);
Value operator>=(const Operand& a, const Operand& b);

Value minimum(const Operand& a, const Operand& b);
Value maximum(const Operand& a, const Operand& b);
Value select(const Operand& condition, const Operand& then, const Operand& otherwise);
using octile::ceil_div;
Value ceil_div(const Operand& value, const Operand& divisor);

Value abs(const Operand& x);
Value exp2(const Operand& x);
Value exp(const Operand& x);
Value log2(const Operand& x);
Value log(const Operand& x);
Value tanh(const Operand& x);
Value sin(const Operand& x);
Value cos(const Operand& x);
Value sqrt(const Operand& x);
Value rsqrt(const Operand& x);
// Cheaper than a division, and within one unit in the last place.
Value reciprocal(const Operand& x);
Value is_finite(const Operand& x);

Value cast(DType to, const Operand& x);
Value bitcast(DType to, const Operand& x);
Value broadcast(const Operand& x, Shape shape);
Value transpose(const Operand& x);
Value slice(const Operand& x, int row, int column, Shape shape);

// Reductions keep their axis, at size 1: sum(x, 1) adds up each row.
inline constexpr int kBothAxes = -1;
Value sum(const Operand& x, int axis = kBothAxes);
Value mean(const Operand& x, int axis = kBothAxes);
Value max(const Operand& x, int axis = kBothAxes);
Value min(const Operand& x, int axis = kBothAxes);
Value cumulative_sum(const Operand& x, int axis);

Value dot(const Operand& a, const Operand& b);

}  // namespace octile::ir
