#pragma once

#include <limits>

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
// These give NaN only if both operands are.
Value minimum_number(const Operand& a, const Operand& b);
Value maximum_number(const Operand& a, const Operand& b);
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
// Exact, or correctly rounded, on every target.
Value sqrt_rn(const Operand& x);
Value floor(const Operand& x);
Value rint(const Operand& x);
Value fma(const Operand& a, const Operand& b, const Operand& c);

Value cast(DType to, const Operand& x);
Value bitcast(DType to, const Operand& x);
Value broadcast(const Operand& x, Shape shape);
Value transpose(const Operand& x);
Value slice(const Operand& x, int row, int column, Shape shape);
Value reshape(const Operand& x, Shape shape);
// The elements of `x` at `places`, which count row by row. Zero outside it.
Value gather(const Operand& x, const Operand& places);

// Reductions keep their axis, at size 1: sum(x, 1) adds up each row.
inline constexpr int kBothAxes = std::numeric_limits<int>::min();
Value reduce(Combiner combiner, const Operand& x, int axis = kBothAxes);
Value sum(const Operand& x, int axis = kBothAxes);
Value mean(const Operand& x, int axis = kBothAxes);
Value max(const Operand& x, int axis = kBothAxes);
Value min(const Operand& x, int axis = kBothAxes);
Value cumulative_sum(const Operand& x, int axis);

Value dot(const Operand& a, const Operand& b);
// Trades precision for speed on a GPU: see Dot.
Value fast_dot(const Operand& a, const Operand& b);

}  // namespace octile::ir
