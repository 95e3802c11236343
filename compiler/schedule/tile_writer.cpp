#include "octile/compiler/schedule/tile_writer.h"

#include <algorithm>
#include <utility>

#include "octile/compiler/ir/functions.h"

namespace octile::schedule {

using namespace ir;

TileWriter::TileWriter(Builder& k, const Target& target, Value consumer, int consumers, int depth)
    : k_(k),
      staged_(target.has(Feature::tma)),
      consumer_(consumer),
      consumers_(consumers),
      depth_(depth),
      slot_(k.variable(0)) {}

void TileWriter::store(const Global& tensor, const Index& at, Value tile) {
  if (!staged_) return tensor.store(at, tile);
  entries_.push_back({tensor, at, tile, false});
}

void TileWriter::add(const Global& tensor, const Index& at, Value tile) {
  if (!staged_) return tensor.atomic(Combiner::add, at, tile);
  entries_.push_back({tensor, at, tile, true});
}

SharedTile TileWriter::staging(const Entry& entry) {
  const auto tensor_of = [](const Entry& one) { return one.tensor.id(); };
  const int earlier = static_cast<int>(
      std::ranges::count(std::as_const(entries_).data(), &entry, entry.tensor.id(), tensor_of));
  const std::pair key(entry.tensor.id(), earlier);
  if (!buffers_.contains(key)) {
    const std::string prefix = earlier == 0 ? "staged_" : "staged" + std::to_string(earlier) + '_';
    buffers_.emplace(
        key, k_.shared(prefix + entry.tensor.name(), entry.tile.type(), consumers_ * depth_));
  }
  return buffers_.at(key)[consumer_ * depth_ + slot_];
}

void TileWriter::flush() {
  if (entries_.empty()) return;
  k_.bulk_store_wait(std::min((depth_ - 1) * static_cast<int>(entries_.size()), kMaxPending));
  k_.sync();
  for (const Entry& entry : entries_) staging(entry).store(entry.tile);
  k_.fence_async();
  k_.sync();
  for (const Entry& entry : entries_) {
    k_.bulk_store(staging(entry), entry.tensor, entry.at, entry.adds);
  }
  if (depth_ > 1) slot_.set(select(slot_ == depth_ - 1, 0, slot_ + 1));
  entries_.clear();
}

void TileWriter::drain() const {
  if (staged_) k_.bulk_store_wait(0);
}

}  // namespace octile::schedule
