#include "octile/compiler/schedule/dot_loops.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>

#include "octile/compiler/ir/functions.h"
#include "octile/compiler/ir/rewriting.h"
#include "octile/compiler/layout/register_layout.h"
#include "octile/compiler/schedule/dot_loop_plan.h"
#include "octile/compiler/schedule/lookahead.h"
#include "octile/compiler/schedule/loop_pipeline.h"
#include "octile/compiler/schedule/pipeline.h"
#include "octile/compiler/schedule/versioning.h"

namespace octile::schedule {

using namespace ir;

namespace {

using Kind = Staged::Kind;
using Overlap = LoopPipeline::Overlap;

Overlap overlap_of(const PlanContext& context, const DotLoopPlan& plan) {
  const bool is_asynchronous =
      context.target.has(Feature::wgmma) && context.kernel.warps >= kConsumerWarps;
  if (!is_asynchronous || plan.stages == 1 || plan.products.empty()) return Overlap::none;
  const auto may_outlast_step = [&](const Product& product) {
    return product.running_sum != nullptr && product.a &&
           plan.staged[product.a->staged].kind != Kind::stored &&
           plan.staged[product.b.staged].kind != Kind::stored;
  };
  return std::ranges::all_of(plan.products, may_outlast_step) ? Overlap::across_steps
                                                              : Overlap::within_step;
}

// Writes one loop as its plan says. The operations that the plan makes needless are written too,
// and removed with the other dead code.
class LoopWriter {
 public:
  LoopWriter(Builder& k, const PlanContext& context, const Operation& loop, const DotLoopPlan& plan)
      : k_(k),
        facts_(context.facts),
        loop_(*loop.as<For>()),
        where_(loop.where),
        plan_(plan),
        overlap_(overlap_of(context, plan)),
        name_(fmt::format("loop.{}.", loop_.index)),
        lookahead_(loop_) {}

  void run(Region& prelude) {
    const Value begin(k_, loop_.begin), end(k_, loop_.end);
    // The branch bounds the buffers' lives, and spares an empty loop's loads.
    k_.when({begin < end, where_}, [&] {
      if (plan_.uses_tma) k_.fence_async(where_);  // after the memory's earlier uses
      k_.sync(where_);
      make_single_buffers();
      make_pipeline(prelude);
      const Value span = cast(u32, end - begin - 1);  // which an i32 may not hold
      pipeline_->open(cast(i32, span / cast(u32, Value(k_, loop_.step))) + 1);
      k_.append(For{loop_.index, loop_.begin, loop_.end, loop_.step, k_.capture([&] { step(); })},
                where_);
      finish_products();
      pipeline_->close();
    });
  }

 private:
  const Operation& source_of(int i) const { return facts_.definition(plan_.staged[i].value); }

  Type tile_of(int i) const {
    const auto [element, shape] = k_.kernel().values[plan_.staged[i].value];
    return {element, plan_.staged[i].is_transposed ? shape.transposed() : shape};
  }

  // ---- Shared memory ----

  void make_single_buffers() {
    for (int i = 0; i < plan_.staged.size(); ++i) {
      const Kind kind = plan_.staged[i].kind;
      if (kind == Kind::streamed) {
        streamed_.push_back(i);
        continue;
      }
      tiles_.emplace(i, k_.shared(name_ + std::to_string(i), tile_of(i), 1, source_of(i).where)[0]);
      if (kind == Kind::copied_once) copy(i, tiles_.at(i));
      if (kind == Kind::stored_once) store(i);
    }
  }

  void make_pipeline(Region& prelude) {
    std::vector<Feed> feeds;
    std::vector<ValueId> addresses;
    for (const int i : streamed_) {
      std::ranges::copy(operands_of(source_of(i)), std::back_inserter(addresses));
      const auto origin = [this, i](Value) {
        Index at;
        for (const ValueId id : access_ahead(i).indices) at.emplace_back(Value(k_, id));
        return at;
      };
      feeds.push_back({Global(k_, access_of(source_of(i))->tensor), tile_of(i).shape, origin});
    }
    lookahead_.start(k_, addresses);
    StageBuffers buffers(k_, name_, plan_.stages, std::move(feeds));
    const auto advance = [this](Value step) { lookahead_.advance(k_, step); };
    const auto fill = [=, this](Value step, const std::vector<SharedTile>& tiles) {
      advance(step);
      for (std::size_t i = 0; i < tiles.size(); ++i) copy(streamed_[i], tiles[i]);
    };
    pipeline_ = plan_.uses_tma
                    ? make_tma_pipeline(k_, name_, std::move(buffers), overlap_, advance, prelude)
                    : make_copy_pipeline(k_, std::move(buffers), overlap_, fill);
  }

  // A load's access, for the step that is being copied, and as its buffer lies.
  Access access_ahead(int i) const {
    const auto adapt = [&](ValueId& id) {
      if (id == kNone) return;
      const Value ahead(k_, lookahead_[id]);
      id = (plan_.staged[i].is_transposed ? transpose({ahead, source_of(i).where}) : ahead).id();
    };
    Access access = *access_of(source_of(i));
    std::ranges::for_each(access.indices, adapt);
    adapt(access.mask);
    // This changes no bit, but a copy's first column must be visibly aligned.
    const Value column(k_, access.indices.back());
    if (column.shape().is_scalar())
      access.indices.back() = (column & -layout::widest_vector(tile_of(i).element)).id();
    return access;
  }

  void copy(int i, const SharedTile& tile) {
    k_.append(AsyncLoad{access_ahead(i), tile.view()}, source_of(i).where);
  }

  void store(int i) {
    view({i, false}).store({Value(k_, plan_.staged[i].value), source_of(i).where});
    k_.fence_async(source_of(i).where);
  }

  SharedTile view(const Product::Factor& factor) const {
    const SharedTile& tile = tiles_.at(factor.staged);
    return factor.is_transposed != plan_.staged[factor.staged].is_transposed ? tile.transposed()
                                                                             : tile;
  }

  // ---- One step ----

  void step() {
    const std::vector<SharedTile> tiles = pipeline_->start_step();
    for (std::size_t i = 0; i < tiles.size(); ++i) tiles_.emplace(streamed_[i], tiles[i]);
    for (const Operation& operation : loop_.body) rewrite(operation);
    if (overlap_ != Overlap::across_steps) finish_products();
    pipeline_->end_step();
  }

  void rewrite(const Operation& operation) {
    for (const int i : streamed_) {
      if (&source_of(i) == &operation)
        return replace(operation, SharedLoad{view({i, false}).view()});
    }
    for (const Product& product : plan_.products) {
      if (product.last == &operation) return multiply(product);
      if (product.running_sum == &operation) return;
    }
    k_.append(operation);
  }

  void replace(const Operation& operation, Instruction instruction) {
    k_.append({std::move(instruction), operation.result, operation.where});
  }

  SharedView operand(const Product::Factor& factor) {
    if (plan_.staged[factor.staged].kind == Kind::stored && stored_.insert(factor.staged).second) {
      if (plan_.uses_tma) k_.sync(where_);  // another warp may still be in the step before
      store(factor.staged);
      k_.sync(where_);
    }
    return view(factor).view();
  }

  Variable accumulator_of(const Product& product) {
    const Location where = product.dot->where;
    if (product.running_sum != nullptr) return {k_, product.running_sum->as<Write>()->variable};
    if (product.addend != kNone) return k_.variable({Value(k_, product.addend), where});
    return k_.undefined_variable(k_.kernel().values[product.dot->result], where);
  }

  void multiply(const Product& product) {
    const Dot& dot = *product.dot->as<Dot>();
    Mma mma{.a = dot.a, .b = operand(product.b), .is_fast = dot.is_fast};
    if (product.a) mma.a = operand(*product.a);
    mma.accumulate = k_.constant(product.addend != kNone).id();
    mma.accumulator = accumulator_of(product).id();
    k_.append(mma, product.dot->where);
    is_multiplying_ = true;
    if (++started_ == products_before_refill()) pipeline_->refill();
    if (product.running_sum != nullptr) return;
    finish_products();
    replace(*product.last, Read{mma.accumulator});
  }

  // A refill waits for the slowest warp to leave the step before. If there is time, it comes late,
  // so that one warpgroup can multiply while another does the rest of its step.
  int products_before_refill() const {
    if (overlap_ == Overlap::none) return 0;
    const bool is_late = overlap_ == Overlap::within_step && plan_.uses_tma && plan_.stages > 2;
    return is_late ? static_cast<int>(plan_.products.size()) : 1;
  }

  void finish_products() {
    if (std::exchange(is_multiplying_, false)) k_.mma_wait(0, where_);
  }

  Builder& k_;
  const Facts& facts_;
  const For& loop_;
  const Location where_;
  const DotLoopPlan& plan_;
  const Overlap overlap_;
  const std::string name_;
  Lookahead lookahead_;
  std::unique_ptr<LoopPipeline> pipeline_;
  // All three hold places in the plan's list of staged values.
  std::vector<int> streamed_;
  std::map<int, SharedTile> tiles_;
  std::set<int> stored_;
  int started_ = 0;  // products, in the step that is being written
  bool is_multiplying_ = false;
};

// The warps share a product's rows. One with too few, as in decoding, may do as its transpose.
Kernel with_short_dots_transposed(const Kernel& kernel) {
  std::set<const Operation*> short_dots;
  walk(kernel.body, [&](const Operation& loop) {
    if (!is_dot_loop(loop)) return;
    for (const Operation& operation : loop.as<For>()->body) {
      const auto* dot = operation.as<Dot>();
      if (dot == nullptr) continue;
      const Type &a = kernel.values[dot->a], &b = kernel.values[dot->b];
      if (!suits_mma(*dot, a, b.shape.columns, kernel.warps) &&
          suits_mma(*dot, {b.element, b.shape.transposed()}, a.shape.rows, kernel.warps)) {
        short_dots.insert(&operation);
      }
    }
  });
  Builder k(kernel);
  rebuild(k, kernel.body, [&](const Operation& operation) {
    if (!short_dots.contains(&operation)) return false;
    const Dot& original = *operation.as<Dot>();
    const auto flipped = [&](ValueId id) {
      return Operand(transpose({Value(k, id), operation.where}), operation.where);
    };
    const Operand left = flipped(original.b), right = flipped(original.a);
    const Value product = original.is_fast ? fast_dot(left, right) : dot(left, right);
    k.append({Transpose{product.id()}, operation.result, operation.where});
    return true;
  });
  return k.finish();
}

Kernel with_pipelines(const Kernel& kernel, const Target& target) {
  const Facts facts(kernel);
  const Contiguity contiguity(kernel, facts);
  PlanContext context{kernel, facts, contiguity, target, count_uses(kernel)};
  Builder k(kernel);
  Region prelude;
  const auto pipeline = [&](const Operation& operation) {
    if (writes_global_memory(operation)) context.current_loads.clear();
    if (operation.as<Load>()) context.current_loads.insert(operation.result);
    const auto plan =
        is_dot_loop(operation) ? plan_dot_loop(context, *operation.as<For>()) : std::nullopt;
    if (plan) LoopWriter(k, context, operation, *plan).run(prelude);
    return plan.has_value();
  };
  Region body = k.capture([&] { rebuild(k, kernel.body, pipeline); });
  for (Region* part : {&prelude, &body}) {
    for (Operation& operation : *part) k.append(std::move(operation));
  }
  return k.finish();
}

}  // namespace

std::optional<Kernel> pipeline_dot_loops(const Kernel& kernel, const Target& target) {
  const bool is_plain =
      kernel.buffers.empty() && kernel.barriers.empty() && roles_of(kernel).empty();
  if (!is_plain || !target.has(Feature::async_copy)) return {};
  bool has_dot_loop = false;
  walk(kernel.body, [&](const Operation& operation) { has_dot_loop |= is_dot_loop(operation); });
  if (!has_dot_loop) return {};

  Kernel prepared = version_dot_loops(with_short_dots_transposed(kernel));
  remove_dead_code(prepared);
  Kernel pipelined = with_pipelines(prepared, target);
  if (pipelined.buffers.empty()) return {};
  remove_dead_code(pipelined);
  for (SharedBuffer& buffer : pipelined.buffers) buffer.is_scoped = true;
  return pipelined;
}

}  // namespace octile::schedule
