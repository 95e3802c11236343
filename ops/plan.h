#pragma once

#include <concepts>
#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "octile/compiler/ir/kernel.h"
#include "octile/compiler/ir/launch.h"
#include "octile/compiler/ir/target.h"
#include "octile/ops/function_id.h"

// What every op has in common: problem -> candidates -> plan.
namespace octile::ops {

// A temporary tensor that the caller allocates, uninitialised, and passes under `name`.
struct Workspace {
  std::string name;
  DType element;
  // Its extents, given the op's other arguments.
  std::function<std::vector<std::int64_t>(std::span<const ir::Argument>)> extents;
};

// Kernels that run in order, on one list of arguments.
struct Plan {
  std::vector<ir::Kernel> kernels;
  std::vector<Workspace> workspaces;
};

// One way to solve a problem.
struct Candidate {
  std::string name;  // stable, and unique among the problem's candidates
  std::function<Plan()> build;
  // It has run on no card that we test on. So it is never a shipped winner, nor the reference with
  // which the tuner compares the others.
  bool is_unproven = false;
};

// A problem is a plain struct, with
//   kName         the op's name;
//   fields(f)     which calls f("name", member) for each member: a bool, int, float, DType or
//                 FunctionField;
//   candidates(problem, target), best guess first, which rejects a problem that makes no sense.
// A token count in a problem only guides that order: every candidate is right for any count.
template <class P>
concept Problem = requires(P problem, const Target& target) {
  { P::kName } -> std::convertible_to<std::string_view>;
  problem.fields([](std::string_view, auto&) {});
  { candidates(problem, target) } -> std::same_as<std::vector<Candidate>>;
};

// The count that stands for `tokens` in a problem, so that similar counts share their tuning.
int token_bucket(std::int64_t tokens);

// The tensor called `name`, for Workspace::extents.
const ir::TensorView& tensor_argument(std::span<const ir::Argument> arguments,
                                      std::string_view name);

}  // namespace octile::ops
