#include "octile/compiler/schedule/barriers.h"

#include "octile/compiler/ir/functions.h"

namespace octile::schedule {

using namespace ir;

// Parity 1 passes a fresh barrier, which gives consumer 0 the first turn.
OrderedBarrier::OrderedBarrier(Builder& k, Value consumer, int consumers)
    : k_(k),
      consumer_(consumer),
      consumers_(consumers),
      parity_(k.variable(cast(i32, consumer == 0))) {
  if (consumers > 1) barriers_ = k.barriers("turn", consumers, 1);
}

void OrderedBarrier::take() const {
  if (!barriers_) return;
  k_.wait((*barriers_)[consumer_], parity_);
  parity_.set(parity_ ^ 1);
}

void OrderedBarrier::pass() const {
  if (barriers_) k_.arrive((*barriers_)[(consumer_ + 1) % consumers_]);
}

ConsumerBarrier::ConsumerBarrier(Builder& k, int consumers, std::string name)
    : k_(k), parity_(k.variable(0)) {
  if (consumers > 1) barrier_ = k.barriers(std::move(name), 1, consumers);
}

void ConsumerBarrier::publish() const {
  k_.fence_async();
  if (barrier_) k_.arrive((*barrier_)[0]);
}

void ConsumerBarrier::collect() const {
  if (!barrier_) {
    k_.sync();
  } else {
    k_.wait((*barrier_)[0], parity_);
  }
  parity_.set(parity_ ^ 1);
}

}  // namespace octile::schedule
