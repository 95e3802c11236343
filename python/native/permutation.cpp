// The functions of runtime/functional/permutation.h. Python holds a permutation as `rows` and
// `sources`.
#include "octile/runtime/functional/permutation.h"

#include "python/native/arguments.h"

namespace octile::python {
namespace {

PermutationOptions routing_options(const Context& context, const Arguments& arguments) {
  return {.alignment = arguments.size("alignment"),
          .size = arguments.integer("size"),
          .check = arguments.flag("check") && !context.stream().is_capturing()};
}

void add_permutation(Reply& reply, const Permutation& permutation) {
  reply.add(permutation.rows).add(permutation.sources);
}

Permutation permutation_of(const Arguments& arguments) {
  return {arguments.tensor("rows"), arguments.tensor("sources")};
}

void run_route_by_mask(const Context& context, const Arguments& arguments, Reply& reply) {
  add_permutation(
      reply, route_by_mask(context, arguments.tensor("mask"), routing_options(context, arguments)));
}

void run_route_by_index(const Context& context, const Arguments& arguments, Reply& reply) {
  add_permutation(reply, route_by_index(context, arguments.tensor("ids"), arguments.size("experts"),
                                        routing_options(context, arguments)));
}

void run_sort_chunks(const Context& context, const Arguments& arguments, Reply& reply) {
  add_permutation(reply,
                  sort_chunks(context, arguments.integer("size"), arguments.tensor("sizes"),
                              arguments.tensor("order"), routing_options(context, arguments)));
}

void run_move_rows(const Context& context, const Arguments& arguments, Reply& reply) {
  const Permutation permutation = permutation_of(arguments);
  const Tensor& x = arguments.tensor("x");
  const Tensor& probabilities = arguments.tensor("probabilities");
  reply.add(arguments.flag("to_experts") ? permute(context, permutation, x, probabilities)
                                         : unpermute(context, permutation, x, probabilities));
}

void run_move_probabilities(const Context& context, const Arguments& arguments, Reply& reply) {
  const auto move = arguments.flag("to_experts") ? permute_probabilities : unpermute_probabilities;
  reply.add(move(context, permutation_of(arguments), arguments.tensor("x")));
}

void run_probability_gradient(const Context& context, const Arguments& arguments, Reply& reply) {
  reply.add(probability_gradient(context, permutation_of(arguments), arguments.tensor("by_token"),
                                 arguments.tensor("by_row")));
}

}  // namespace

Functions permutation_functions() {
  return {{"route_by_mask", run_route_by_mask},
          {"route_by_index", run_route_by_index},
          {"sort_chunks", run_sort_chunks},
          {"move_rows", run_move_rows},
          {"move_probabilities", run_move_probabilities},
          {"probability_gradient", run_probability_gradient}};
}

}  // namespace octile::python
