#pragma once

#include <optional>

#include <cstdint>

#include "octile/runtime/tensor/context.h"

namespace octile {

// Throws InputError if a sequence of `length` tokens is too long.
void require_within_context(std::int64_t length, std::int64_t positions);
// Returns [batch * length, width]. The table of positions is optional. They count from
// `first_position`, i32 [1], if that is given. `scale` multiplies the tokens' rows.
Tensor embed(const Context& context, const Tensor& tokens, const Tensor& token_table,
             const Tensor& position_table, DType element, const Tensor& first_position = {},
             float scale = 1);
void embed_backward(const Context& context, const Tensor& tokens, const Tensor& d_y,
                    const Tensor& d_token_table, const Tensor& d_position_table, float scale = 1,
                    std::optional<int> padding_token = {});

}  // namespace octile
