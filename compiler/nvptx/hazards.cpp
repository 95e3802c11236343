#include "octile/compiler/nvptx/hazards.h"

namespace octile::nvptx {

using namespace ir;

void Hazards::Pending::merge(const Pending& other) {
  touched.insert(other.touched.begin(), other.touched.end());
  written.insert(other.written.begin(), other.written.end());
}

Hazards::Hazards(const Kernel& kernel, const Region& body) {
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
    if ((writes ? pending.touched : pending.written).contains(tensor)) syncs_.insert(&operation);
    if (syncs_.contains(&operation)) pending = {};
    pending.touched.insert(tensor);
    if (writes) pending.written.insert(tensor);
  }
}

}  // namespace octile::nvptx
