#include "octile/runtime/functional/embedding.h"

#include "octile/compiler/support/error.h"
#include "octile/ops/embedding.h"
#include "octile/runtime/functional/operands.h"

namespace octile {
namespace {

// [batch * length, width] as [batch, length, width].
Tensor by_sequence(const Tensor& rows, const Tensor& tokens) {
  const std::int64_t length = tokens.extent(1);
  return rows.strided({tokens.extent(0), length, rows.extent(1)},
                      {length * rows.stride(0), rows.stride(0), 1});
}

}  // namespace

void require_within_context(std::int64_t length, std::int64_t positions) {
  require(length <= positions, "a sequence of {} tokens is longer than the model's {} positions",
          length, positions);
}

Tensor embed(const Context& context, const Tensor& tokens, const Tensor& token_table,
             const Tensor& position_table, DType element, const Tensor& first_position,
             float scale) {
  if (position_table) require_within_context(columns_of(tokens), position_table.extent(0));
  const int width = columns_of(token_table);
  Tensor y = context.empty(element, {tokens.size(), width});
  context.run(ops::EmbeddingForward{{width, element, static_cast<bool>(position_table), scale},
                                    token_table.element(),
                                    position_table && first_position},
              {{"tokens", tokens},
               {"token_table", token_table},
               {"position_table", position_table},
               {"first_position", first_position},
               {"y", by_sequence(y, tokens)}});
  return y;
}

void embed_backward(const Context& context, const Tensor& tokens, const Tensor& d_y,
                    const Tensor& d_token_table, const Tensor& d_position_table, float scale,
                    std::optional<int> padding_token) {
  require_rows("the embedding's gradient", d_y, tokens.size());
  context.run(ops::EmbeddingBackward{{columns_of(d_y), d_y.element(),
                                      static_cast<bool>(d_position_table), scale},
                                     needs_fixed_order(context),
                                     padding_token.has_value()},
              {{"tokens", tokens},
               {"d_y", by_sequence(d_y, tokens)},
               {"padding_token", padding_token.value_or(0)},
               {"d_token_table", d_token_table},
               {"d_position_table", d_position_table}});
}

}  // namespace octile
