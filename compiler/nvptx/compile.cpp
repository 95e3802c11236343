// The order of the lowering, and what surrounds the logical threads: parameters, barrier set-up
// and the division of warps into roles.
#include "octile/compiler/nvptx/compile.h"

#include <algorithm>
#include <bit>

#include "octile/compiler/ir/verifier.h"
#include "octile/compiler/nvptx/backend.h"
#include "octile/compiler/nvptx/lowering.h"
#include "octile/compiler/nvptx/target_rules.h"
#include "octile/compiler/schedule/dot_loops.h"
#include "octile/compiler/support/error.h"

namespace octile::nvptx {
namespace {

using namespace ir;

int occupancy_of(const Kernel& kernel, const Resources& resources, const Target& target) {
  constexpr int kBlackwell = 100;
  if (resources.reallocates_registers) return 1;
  // The assembler does not see dynamic shared memory. For Blackwell it then spills, to make room
  // for more programs than the buffers allow.
  const bool may_spill = target.capability >= kBlackwell && !kernel.buffers.empty();
  return std::max(kernel.occupancy, int{may_spill});
}

EntryPoint describe_entry(const Kernel& kernel, const Resources& resources, const Target& target) {
  EntryPoint entry{.name = kernel.name,
                   .where = kernel.where,
                   .tensor_maps = static_cast<int>(resources.tensor_maps.size()),
                   .threads = resources.threads,
                   .cluster = kernel.cluster,
                   .occupancy = occupancy_of(kernel, resources, target)};
  std::vector<Kind>& kinds = entry.parameters;
  for (const Parameter& parameter : kernel.parameters) {
    if (!parameter.is_tensor()) {
      kinds.push_back(parameter.element == boolean ? Kind::word : kind_of(parameter.element));
      continue;
    }
    kinds.push_back(Kind::wide);
    kinds.insert(kinds.end(), std::ranges::count(parameter.extents, dynamic), Kind::word);
    kinds.insert(kinds.end(), parameter.rank() - 1, Kind::wide);
  }
  return entry;
}

void receive_arguments(Emitter& e, ProgramScope& program) {
  int next = 0;
  for (const Parameter& parameter : program.kernel.parameters) {
    TensorArgument& tensor =
        program.tensors.emplace_back(TensorArgument{&parameter, e.parameter(next++)});
    for (const std::int64_t extent : parameter.extents) {
      tensor.extents.push_back(extent == dynamic ? e.parameter(next++) : e.word(extent));
    }
    for (int axis = 1; axis < parameter.rank(); ++axis)
      tensor.strides.push_back(e.parameter(next++));
  }
  while (program.tensor_maps.size() < program.resources.tensor_maps.size()) {
    program.tensor_maps.push_back(e.parameter(next++));
  }
}

void join_cluster(Emitter& e) {
  e.execute("barrier.cluster.arrive.relaxed; barrier.cluster.wait;");
}

void prepare_bulk_copies(Emitter& e, const ProgramScope& program, Reg thread) {
  const Kernel& kernel = program.kernel;
  e.when(equal(thread, 0), [&] {
    for (const Reg map : program.tensor_maps) e.execute("prefetch.tensormap [$0];", {map});
    for (std::size_t i = 0; i < kernel.barriers.size(); ++i) {
      const auto [offset, warp_arrivals] = program.resources.barriers[i];
      for (int index = 0; index < kernel.barriers[i].count; ++index) {
        initialize_barrier(program.shared_memory + (offset + index * kBarrierBytes),
                           std::max(warp_arrivals, 1));
      }
    }
    if (!kernel.barriers.empty()) e.execute("fence.mbarrier_init.release.cluster;");
  });
  if (!kernel.barriers.empty()) e.execute("barrier.sync 0;");
}

// Returns the scratch memory that the role's copies take together.
int lower_role(const ProgramScope& program, const Resources::Team& team, const Threads& all,
               int scratch_offset) {
  Emitter& e = all.emitter();
  const Role& role = *team.role;
  const Reg warp = all.warp() - team.first_warp;
  const Reg copy = role.copies == 1 ? e.word(0) : warp >> std::countr_zero<unsigned>(role.warps);
  const Reg scratch_bytes = e.placeholder();
  Threads threads(e, program.kernel, all.target(),
                  {role.warps, warp & (role.warps - 1), all.lane(), copy + team.first_barrier,
                   program.shared_memory + scratch_offset + copy * scratch_bytes});
  if (program.resources.reallocates_registers) {
    const bool grows = role.registers > program.resources.entry_registers();
    e.execute(
        fmt::format("setmaxnreg.{}.sync.aligned.u32 {};", grows ? "inc" : "dec", role.registers));
  }
  const int active = role.warps * role.copies;
  e.when(active == team.end_warp - team.first_warp ? e.truth(true) : below(warp, active),
         [&] { Lowering(program, &role, threads, copy).run(); });
  e.resolve(scratch_bytes, threads.scratch_bytes());
  return threads.scratch_bytes() * role.copies;
}

// Whether several warpgroups share the rows of an mma.
bool splits_products(const Kernel& kernel, const Target& target) {
  bool multiplies = false;
  walk(kernel.body,
       [&](const Operation& operation) { multiplies |= operation.as<Mma>() != nullptr; });
  return multiplies && target.has(Feature::wgmma) && kernel.warps > kWarpgroup;
}

// Returns the shared memory that the program needs.
int lower_program(Emitter& e, const ProgramScope& program, const Target& target) {
  const Kernel& kernel = program.kernel;
  const Resources& resources = program.resources;
  const Reg thread = e.special_register("tid.x");
  // The set-up overlaps the end of the kernel before.
  if (target.has(Feature::dependent_launch)) e.execute("griddepcontrol.launch_dependents;");
  if (target.has(Feature::tma)) prepare_bulk_copies(e, program, thread);
  if (kernel.cluster > 1) join_cluster(e);

  // The shuffle shows the assembler that a branch or a descriptor is the same throughout the warp.
  const Reg warp = resources.teams.empty() && !splits_products(kernel, target)
                       ? thread >> layout::kLaneBits
                       : e.execute("shfl.sync.idx.b32 $0, $1, 0, 31, -1;",
                                   {thread >> layout::kLaneBits}, {Kind::word})[0];
  Threads all(e, kernel, target,
              {kernel.warps, warp, thread & (kWarpSize - 1), e.word(0),
               program.shared_memory + resources.shared_bytes});
  if (resources.teams.empty()) Lowering(program, nullptr, all, e.word(0)).run();

  int shared_bytes = resources.shared_bytes + all.scratch_bytes();
  // One chain of alternatives, without which the assembler cannot tell each role's registers.
  const std::function<void(std::size_t)> lower_roles_from = [&](std::size_t i) {
    if (i == resources.teams.size()) return;
    const Resources::Team& team = resources.teams[i];
    const bool takes_the_rest = i + 1 == resources.teams.size() &&
                                team.first_warp == (i == 0 ? 0 : resources.teams[i - 1].end_warp) &&
                                resources.reallocates_registers;
    e.when(
        takes_the_rest ? e.truth(true)
                       : below(warp - team.first_warp, team.end_warp - team.first_warp),
        [&] { shared_bytes += lower_role(program, team, all, shared_bytes); },
        [&] { lower_roles_from(i + 1); });
  };
  lower_roles_from(0);

  // No program may end while another can still signal it.
  if (kernel.cluster > 1) join_cluster(e);
  return shared_bytes;
}

// Gives no PTX if the program needs more shared memory than the target has.
Program lower(const Kernel& kernel, const Target& target, Output output) {
  const Facts facts(kernel);
  check_target_rules(kernel, facts, target);
  const Contiguity contiguity(kernel, facts);
  const Resources resources(kernel, target);

  Emitter e(describe_entry(kernel, resources, target));
  ProgramScope program{kernel, facts, contiguity, resources, {}, {}, e.shared_memory()};
  receive_arguments(e, program);
  const int shared_bytes = lower_program(e, program, target);
  const bool fits = shared_bytes <= target.shared_bytes;
  return {fits ? run_backend(e.finish(), target, output) : "", resources.threads, shared_bytes,
          resources.tensor_maps};
}

Program build(const Kernel& kernel, const Target& target, Output output) {
  verify(kernel);
  // Only the lowering finds how much scratch memory a pipeline needs beside its stages.
  Target for_stages = target;
  while (const std::optional<Kernel> pipelined = schedule::pipeline_dot_loops(kernel, for_stages)) {
    Program program = lower(*pipelined, target, output);
    if (!program.ptx.empty()) return program;
    for_stages.shared_bytes =
        std::min(for_stages.shared_bytes, Resources(*pipelined, target).shared_bytes) -
        (program.shared_bytes - target.shared_bytes);
  }
  Program program = lower(kernel, target, output);
  if (program.ptx.empty()) {
    reject_at(kernel, kernel.where,
              fmt::format("it needs {} bytes of shared memory ({} of them to move tiles between "
                          "layouts), but {} has {}; use smaller tiles or fewer stages",
                          program.shared_bytes,
                          program.shared_bytes - Resources(kernel, target).shared_bytes,
                          target.name(), target.shared_bytes));
  }
  return program;
}

}  // namespace

Program compile(const Kernel& kernel, const Target& target) {
  return build(kernel, target, Output::ptx);
}

std::string emit_llvm(const Kernel& kernel, const Target& target) {
  return build(kernel, target, Output::llvm_ir).ptx;
}

}  // namespace octile::nvptx
