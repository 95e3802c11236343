#include <algorithm>
#include <set>

#include "octile/compiler/interpreter/evaluator.h"
#include "octile/compiler/interpreter/interpreter.h"
#include "octile/compiler/support/arithmetic.h"
#include "octile/compiler/support/parallel.h"

namespace octile::interpreter {
namespace {

// The fastest way to run a kernel's programs that gives the bits of running them in order.
enum class Order : std::uint8_t {
  any,
  logged,       // in parallel, with float additions held back and made in order
  serial,       // a program can see what earlier ones did
  interleaved,  // logical threads wait for each other, which takes the checker's scheduler
};

Order order_for(const ir::Kernel& kernel) {
  if (!ir::roles_of(kernel).empty() || !kernel.barriers.empty() || kernel.cluster > 1) {
    return Order::interleaved;
  }
  // Atomics commute only with others of their own kind.
  std::vector<std::set<std::optional<ir::Combiner>>> uses(kernel.parameters.size());
  Order order = Order::any;
  const auto demand = [&](Order least) { order = std::max(order, least); };
  ir::walk(kernel.body, [&](const ir::Operation& operation) {
    if (operation.as<ir::Print>() || returns_old_value(operation)) demand(Order::serial);
    const ir::Access* access = ir::access_of(operation);
    if (access == nullptr) return;
    const std::optional<ir::Combiner> combiner = combiner_of(operation);
    const DType element = kernel.parameters[access->tensor].element;
    if (combiner == ir::Combiner::add && is_float(element)) {
      demand(element == f32 ? Order::logged : Order::serial);
    }
    if (combiner == ir::Combiner::exchange) demand(Order::serial);
    uses[access->tensor].insert(combiner);
    if (uses[access->tensor].size() > 1) demand(Order::serial);
  });
  return order;
}

void run_programs(const Script& script, const ir::Launch& launch, std::int64_t first,
                  std::int64_t end, AdditionLog* log = nullptr) {
  Workspace workspace;
  TileMemory shared_memory;
  std::byte* const shared = shared_memory.reserve(script.shared_bytes);
  Evaluator evaluator(script, launch, workspace, log);
  for (std::int64_t number = first; number < end; ++number) {
    evaluator.start({.program = program_at(launch, number), .shared = {&shared, 1}});
    evaluator.finish();
  }
}

// Only a few batches are under way at once, which bounds the memory that their logs take.
void run_logged(const Script& script, const ir::Launch& launch) {
  constexpr int kBatchesPerThread = 3;
  constexpr int kLargestBatch = 16;
  const std::int64_t count = count_programs(launch);
  std::vector<AdditionLog> logs(kBatchesPerThread * parallel::thread_count());
  const auto size = std::clamp<std::int64_t>(count / (8 * logs.size()), 1, kLargestBatch);

  const auto run = [&](std::int64_t batch) {
    run_programs(script, launch, batch * size, std::min((batch + 1) * size, count),
                 &logs[batch % logs.size()]);
  };
  const auto commit = [&](std::int64_t batch) { logs[batch % logs.size()].apply(); };
  parallel::for_each_then_in_order(ceil_div(count, size), logs.size(), run, commit);
}

}  // namespace

struct FastKernel::Prepared {
  explicit Prepared(ir::Kernel source)
      : kernel(std::move(source)), script(kernel), order(order_for(kernel)) {}

  ir::Kernel kernel;
  Script script;
  Order order;
};

FastKernel::FastKernel(ir::Kernel kernel)
    : prepared_(std::make_unique<const Prepared>(std::move(kernel))) {}

FastKernel::~FastKernel() = default;

void FastKernel::run(const ir::Launch& launch) const {
  const Script& script = prepared_->script;
  const std::int64_t count = count_programs(launch);
  const auto run_range = [&](std::int64_t first, std::int64_t end) {
    run_programs(script, launch, first, end);
  };
  switch (prepared_->order) {
    case Order::any: return parallel::for_ranges(count, run_range);
    case Order::logged: return run_logged(script, launch);
    case Order::serial: return run_range(0, count);
    case Order::interleaved: return run_checked(prepared_->kernel, launch);
  }
}

}  // namespace octile::interpreter
