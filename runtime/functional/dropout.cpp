#include "octile/runtime/functional/dropout.h"

#include "octile/ops/dropout.h"
#include "octile/runtime/functional/operands.h"

namespace octile {

Tensor drop_out(const Context& context, const Tensor& x, const DropoutOptions& options,
                const Tensor& residual) {
  Tensor y = empty_like(context, x);
  context.run(ops::Dropout{columns_of(x), x.element(), static_cast<bool>(residual)},
              {{"x", x},
               {"residual", residual},
               {"y", y},
               {"dropout_rate", options.rate},
               {"dropout_seed", options.seed}});
  return y;
}

}  // namespace octile
