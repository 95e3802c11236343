#include "octile/compiler/nvptx/hazards.h"

#include <algorithm>

namespace octile::nvptx {

using namespace ir;

void Hazards::Pending::merge(const Pending& other) {
  touched.insert(other.touched.begin(), other.touched.end());
  written.insert(other.written.begin(), other.written.end());
}

Hazards::Hazards(const Kernel& kernel, const Region& body, OwnersOf owners_of)
    : owners_of_(std::move(owners_of)) {
  walk(body, [&](const Operation& loop) {
    if (!is_loop(loop)) return;
    if (const auto* counted = loop.as<For>()) made_in_loops_.insert(counted->index);
    walk(*regions_of(loop)[0],
         [&](const Operation& inner) { made_in_loops_.insert(inner.result); });
  });
  Pending pending;
  scan(kernel, body, pending);
}

void Hazards::scan(const Kernel& kernel, const Region& body, Pending& pending) {
  for (const Operation& operation : body) {
    const Pending before = pending;
    for (const Region* region : regions_of(operation)) {
      Pending inside = before;
      scan(kernel, *region, inside);
      if (is_loop(operation)) {
        // The second time round, the body follows itself.
        inside.merge(before);
        scan(kernel, *region, inside);
      }
      pending.merge(inside);
    }

    const bool writes = operation.as<Store>() || operation.as<Atomic>();
    if (!writes && !operation.as<Load>()) continue;
    const ParameterId tensor = access_of(operation)->tensor;
    if (kernel.parameters[tensor].kind != Parameter::Kind::inout) continue;
    std::optional<Owners> owners = owners_of_(operation);
    const auto varies = [&](ValueId id) { return made_in_loops_.contains(id); };
    if (owners && std::ranges::any_of(owners->origin, varies)) owners.reset();
    for (const auto& [earlier, others] : writes ? pending.touched : pending.written) {
      if (earlier == tensor && (!owners || owners != others)) syncs_.insert(&operation);
    }
    if (syncs_.contains(&operation)) pending = {};
    pending.touched.emplace(tensor, owners);
    if (writes) pending.written.emplace(tensor, owners);
  }
}

}  // namespace octile::nvptx
