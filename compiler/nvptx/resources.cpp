#include "octile/compiler/nvptx/resources.h"

#include <algorithm>

#include "octile/compiler/ir/verifier.h"
#include "octile/compiler/nvptx/bulk_copy.h"
#include "octile/compiler/support/arithmetic.h"
#include "octile/compiler/support/error.h"

namespace octile::nvptx {

using namespace ir;

namespace {

constexpr int kMaxThreads = 1024;
constexpr int kNamedBarriers = 16;
constexpr int kRegisterFile = 65536;

TensorMap describe(const Resources& resources, const Access& access, const SharedView& view) {
  const SharedLayout& layout = resources.buffers[view.buffer].layout;
  return {access.tensor, bulk_box(layout, view.stored), layout.swizzle_bytes()};
}

void place_roles(const Kernel& kernel, const Target& target, Resources& resources) {
  const auto expect = [&](bool condition, const std::string& problem) {
    if (!condition) reject_at(kernel, kernel.where, problem);
  };
  int warps = 0;
  int barriers = 1;  // number 0 joins the whole program
  int registers = 0;
  const std::vector<const Role*> roles = roles_of(kernel);
  const bool reallocates =
      target.has(Feature::register_reallocation) && !roles.empty() && roles[0]->registers != 0;
  for (const Role* role : roles) {
    const int first = round_up(warps, std::max(kWarpgroup, role->warps));
    warps = first + round_up(role->warps * role->copies, reallocates ? kWarpgroup : 1);
    resources.teams.push_back({role, first, warps, barriers});
    if (role->warps > 1) barriers += role->copies;
    registers += (warps - first) * kWarpSize * role->registers;
    expect((role->registers != 0) == (roles[0]->registers != 0),
           "either every role states its registers, or none does");
  }
  resources.threads = (roles.empty() ? kernel.warps : warps) * kWarpSize;
  resources.reallocates_registers = reallocates;
  expect(resources.threads <= kMaxThreads && barriers <= kNamedBarriers,
         fmt::format("the roles need {} threads and {} named barriers; the limits are {} and {}",
                     resources.threads, barriers, kMaxThreads, kNamedBarriers));
  // Roles only pass around what the program starts with; asking for more would hang.
  const int granted = resources.entry_registers() * resources.threads;
  expect(!reallocates || registers <= granted,
         fmt::format("the roles ask for {} registers, but the program has {}; lower one role's",
                     registers, granted));
}

int end_of(const Resources::Buffer& buffer, int stages) {
  const std::int64_t end = buffer.offset + std::int64_t{buffer.layout.bytes()} * stages;
  return static_cast<int>(std::min<std::int64_t>(end, 1 << 30));
}

void place_buffers(const Kernel& kernel, Resources& resources) {
  for (const SharedBuffer& buffer : kernel.buffers) {
    resources.buffers.push_back({SharedLayout::of_buffer(buffer.tile)});
  }
  // The most aligned go first, which leaves no gaps.
  for (int alignment = 1024; alignment >= 128; alignment /= 2) {
    for (std::size_t i = 0; i < kernel.buffers.size(); ++i) {
      Resources::Buffer& buffer = resources.buffers[i];
      if (buffer.layout.alignment() != alignment || kernel.buffers[i].is_scoped) continue;
      buffer.offset = resources.shared_bytes;
      resources.shared_bytes = end_of(buffer, kernel.buffers[i].stages);
    }
  }
}

std::map<BufferId, int> count_views(const Region& region) {
  std::map<BufferId, int> views;
  walk(region, [&](const Operation& operation) {
    for (const SharedView* view : views_of(operation)) ++views[view->buffer];
  });
  return views;
}

// Stacks the scoped buffers as their regions nest. `unplaced` counts the views of those that lie
// wholly in this region.
void place_scoped_buffers(const Kernel& kernel, const Region& region,
                          std::map<BufferId, int> unplaced, int offset, Resources& resources) {
  if (unplaced.empty()) return;
  std::map<const Region*, std::map<BufferId, int>> deeper;
  for (const Operation& operation : region) {
    for (const Region* inner : regions_of(operation)) {
      for (const auto& [id, views] : count_views(*inner)) {
        if (unplaced.contains(id) && unplaced[id] == views)
          deeper[inner].insert(unplaced.extract(id));
      }
    }
  }
  for (const auto& [id, views] : unplaced) {
    Resources::Buffer& buffer = resources.buffers[id];
    buffer.offset = round_up(offset, buffer.layout.alignment());
    offset = end_of(buffer, kernel.buffers[id].stages);
    resources.reserved_scratch[&region] = offset - resources.shared_bytes;
  }
  for (auto& [inner, own] : deeper)
    place_scoped_buffers(kernel, *inner, std::move(own), offset, resources);
}

void place_barriers(const Kernel& kernel, Resources& resources) {
  for (const BarrierArray& array : kernel.barriers) {
    resources.barriers.push_back({resources.shared_bytes});
    resources.shared_bytes += round_up(array.count * kBarrierBytes, 16);
  }
  const auto count_arrivals = [&](const Region& body, int warps) {
    walk(body, [&](const Operation& operation) {
      const auto* arrive = operation.as<Arrive>();
      if (arrive == nullptr) return;
      const BarrierArray& array = kernel.barriers[arrive->barrier.barriers];
      int& count = resources.barriers[arrive->barrier.barriers].warp_arrivals;
      if (count != 0 && count != array.arrivals * warps) {
        reject_at(kernel, operation.where,
                  fmt::format("roles of different sizes arrive on '{}'; give each its own barriers",
                              array.name));
      }
      count = array.arrivals * warps;
    });
  };
  if (resources.teams.empty()) count_arrivals(kernel.body, kernel.warps);
  for (const Resources::Team& team : resources.teams) {
    count_arrivals(team.role->body, team.role->warps);
  }
}

}  // namespace

bool uses_tensor_map(const Operation& operation) {
  return operation.as<BulkLoad>() || operation.as<BulkPrefetch>() || operation.as<BulkStore>();
}

Resources::Resources(const Kernel& kernel, const Target& target) {
  place_roles(kernel, target, *this);
  place_buffers(kernel, *this);
  place_barriers(kernel, *this);
  std::map<BufferId, int> scoped = count_views(kernel.body);
  std::erase_if(scoped, [&](const auto& entry) { return !kernel.buffers[entry.first].is_scoped; });
  place_scoped_buffers(kernel, kernel.body, std::move(scoped), shared_bytes, *this);
  walk(kernel.body, [&](const Operation& operation) {
    if (!uses_tensor_map(operation)) return;
    const TensorMap map = describe(*this, *access_of(operation), *views_of(operation)[0]);
    if (std::ranges::count(tensor_maps, map) == 0) tensor_maps.push_back(map);
  });
}

int Resources::entry_registers() const { return std::min(kRegisterFile / threads / 8 * 8, 248); }

int Resources::tensor_map(const Access& access, const SharedView& view) const {
  return static_cast<int>(std::ranges::find(tensor_maps, describe(*this, access, view)) -
                          tensor_maps.begin());
}

}  // namespace octile::nvptx
