#pragma once

#include <optional>
#include <string>

#include "octile/compiler/ir/builder.h"

// How the consumers of one program keep in step. Each consumer makes its own object, at its start.
// With one consumer there is nobody to wait for, and no barrier is declared.
namespace octile::schedule {

// Lets one consumer at a time, in order, issue its products, so that the others' arithmetic
// overlaps them.
class OrderedBarrier {
 public:
  OrderedBarrier(ir::Builder& k, ir::Value consumer, int consumers);

  void take() const;
  void pass() const;

 private:
  ir::Builder& k_;
  ir::Value consumer_;
  int consumers_;
  std::optional<ir::Barriers> barriers_;
  ir::Variable parity_;
};

// Hands shared stores from each consumer to the products of all.
class ConsumerBarrier {
 public:
  ConsumerBarrier(ir::Builder& k, int consumers, std::string name = "exchange");

  void publish() const;
  // Waits for every consumer's publish.
  void collect() const;
  // 0 and 1 in turn. Two buffers are enough if the products of one exchange finish before the
  // next is published.
  [[nodiscard]] ir::Value side() const { return parity_.get(); }

 private:
  ir::Builder& k_;
  std::optional<ir::Barriers> barrier_;
  ir::Variable parity_;
};

// The names of release 0.1.
using Turns = OrderedBarrier;
using Exchange = ConsumerBarrier;

}  // namespace octile::schedule
