#include "octile/compiler/schedule/sink.h"

#include "octile/compiler/ir/functions.h"

namespace octile::schedule {

using namespace ir;

Sink::Sink(Builder& k, const Global& tensor, Shape tile, int tiles_per_step, Origin origin,
           int consumers)
    : k_(k),
      tensor_(tensor),
      tiles_per_step_(tiles_per_step),
      origin_(std::move(origin)),
      staged_(k.shared("sink_" + tensor.name(), {f32, tile}, consumers)),
      full_(k.barriers(tensor.name() + "_full", consumers, 1)),
      empty_(k.barriers(tensor.name() + "_empty", consumers, 1)) {}

void Sink::enter(Value consumer) { consumer_ = consumer, parity_ = k_.variable(0); }

void Sink::put(Value tile) const {
  stage(tile);
  k_.fence_async();
  commit();
}

void Sink::stage(Value tile) const {
  parity_->set(*parity_ ^ 1);
  k_.wait(empty_[consumer_], *parity_);
  staged_[consumer_].store(tile);
}

void Sink::commit() const { k_.arrive(full_[consumer_]); }

void Sink::send(Value steps) const {
  k_.loop(0, steps * tiles_per_step_, 1, [&](Value number) {
    const Index at = origin_(consumer_, number);
    k_.wait(full_[consumer_], *parity_);
    parity_->set(*parity_ ^ 1);
    k_.bulk_store(staged_[consumer_], tensor_, at, /*add=*/true);
    k_.bulk_store_wait(0);
    k_.arrive(empty_[consumer_]);
  });
}

}  // namespace octile::schedule
