#include "octile/runtime/functional/random.h"

#include "octile/ops/random_fill.h"
#include "octile/runtime/functional/operands.h"

namespace octile {

void fill_random(const Context& context, const Tensor& y, const NormalDraws& draws) {
  context.run(ops::RandomFill{y.element()}, {{"y", as_matrix(y)},
                                             {"seed", draws.seed},
                                             {"offset", draws.offset},
                                             {"mean", draws.mean},
                                             {"deviation", draws.deviation}});
}

}  // namespace octile
