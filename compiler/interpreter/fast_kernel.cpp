#include <tbb/parallel_for.h>
#include <tbb/parallel_pipeline.h>
#include <tbb/task_arena.h>

#include <algorithm>
#include <set>

#include "octile/compiler/interpreter/evaluator.h"
#include "octile/compiler/interpreter/interpreter.h"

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
    if (combiner == ir::Combiner::add && kernel.parameters[access->tensor].element == f32) {
      demand(Order::logged);
    }
    uses[access->tensor].insert(combiner);
    if (uses[access->tensor].size() > 1) demand(Order::serial);
  });
  return order;
}

using Programs = tbb::blocked_range<std::int64_t>;

void run_programs(const Script& script, const ir::Launch& launch, const Programs& programs,
                  AdditionLog* log = nullptr) {
  thread_local Workspace workspace;
  thread_local TileMemory shared_memory;
  std::byte* const shared = shared_memory.reserve(script.shared_bytes);
  Evaluator evaluator(script, launch, workspace, log);
  for (std::int64_t number = programs.begin(); number < programs.end(); ++number) {
    evaluator.start({.program = program_at(launch, number), .shared = {&shared, 1}});
    evaluator.finish();
  }
}

// Only a few batches are under way at once, which bounds the memory that their logs take.
void run_logged(const Script& script, const ir::Launch& launch) {
  constexpr int kBatchesPerThread = 3;
  constexpr int kLargestBatch = 16;
  const std::int64_t count = count_programs(launch);
  std::vector<AdditionLog> logs(kBatchesPerThread * tbb::this_task_arena::max_concurrency());
  const auto size = std::clamp<std::int64_t>(count / (8 * logs.size()), 1, kLargestBatch);

  std::int64_t next = 0;
  const auto take = [&](tbb::flow_control& flow) {
    if (next * size >= count) flow.stop();
    return next++;
  };
  const auto run = [&](std::int64_t batch) {
    AdditionLog* log = &logs[batch % logs.size()];
    run_programs(script, launch, {batch * size, std::min((batch + 1) * size, count)}, log);
    return log;
  };
  const auto commit = [](AdditionLog* log) { log->apply(); };
  using enum tbb::filter_mode;
  tbb::parallel_pipeline(logs.size(),
                         tbb::make_filter<void, std::int64_t>(serial_in_order, take) &
                             tbb::make_filter<std::int64_t, AdditionLog*>(parallel, run) &
                             tbb::make_filter<AdditionLog*, void>(serial_in_order, commit));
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
  const Programs all(0, count_programs(launch));
  switch (prepared_->order) {
    case Order::any:
      return tbb::parallel_for(all,
                               [&](const Programs& some) { run_programs(script, launch, some); });
    case Order::logged: return run_logged(script, launch);
    case Order::serial: return run_programs(script, launch, all);
    case Order::interleaved: return run_checked(prepared_->kernel, launch);
  }
}

}  // namespace octile::interpreter
