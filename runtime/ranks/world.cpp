#include "octile/runtime/ranks/world.h"

#include <array>
#include <cstdlib>
#include <optional>

#include "octile/compiler/support/error.h"
#include "octile/compiler/support/text.h"

namespace octile::ranks {
namespace {

// What each family's `mpirun` puts in the environment.
struct Launcher {
  MpiFamily family;
  const char *size, *rank_on_host;
};
constexpr std::array<Launcher, 2> kLaunchers = {{
    {MpiFamily::open_mpi, "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_RANK"},
    {MpiFamily::mpich, "PMI_SIZE", "MPI_LOCALRANKID"},
}};

std::optional<int> count_in_environment(const char* variable, int least) {
  const char* text = std::getenv(variable);
  if (text == nullptr) return std::nullopt;
  return parse_integer(variable, text, least, 1 << 20);
}

// Under these, each process would train a job of its own, on the same data and the same GPU.
void reject_other_launchers() {
  struct Other {
    const char *name, *size, *rank;
  };
  for (const auto& [name, size, rank] : {Other{"torchrun", "WORLD_SIZE", "RANK"},
                                         Other{"srun", "SLURM_STEP_NUM_TASKS", "SLURM_PROCID"}}) {
    if (std::getenv(rank) == nullptr) continue;
    const int count = count_in_environment(size, 0).value_or(1);
    require(count <= 1,
            "{} started {} processes, which Octile cannot join into one job; use mpirun, or unset "
            "{} if each is a run of its own",
            name, count, size);
  }
}

// Marks an error that every rank is throwing, so that they can still part in good order.
struct OnAllRanks {};

template <class Base>
struct Shared final : Base, OnAllRanks {
  using Base::Base;
};

}  // namespace

World World::of_one() {
  World world;
  world.is_launched_ = true;
  return world;
}

World World::join() {
  for (const Launcher& launcher : kLaunchers) {
    const std::optional<int> size = count_in_environment(launcher.size, 1);
    if (!size) continue;
    World world = of_one();
    if (*size == 1) return world;

    world.mpi_ = std::make_shared<Mpi>(launcher.family);
    world.size_ = world.mpi_->size();
    require(world.size_ == *size, "{} is {}, but the MPI library sees {}: it is not the launcher's",
            launcher.size, *size, world.size_);
    world.rank_ = world.mpi_->rank();
    world.rank_on_host_ = count_in_environment(launcher.rank_on_host, 0).value_or(world.rank_);
    return world;
  }
  reject_other_launchers();
  return {};
}

void World::run(const std::function<void(const World&)>& work) {
  const World world = join();
  if (!world.mpi_) return work(world);
  try {
    work(world);
    world.mpi_->finalize();
  } catch (const OnAllRanks&) {
    // If another rank failed too, the launcher might end the leader before it had said why.
    world.mpi_->finalize();
    if (world.is_leader()) throw;
  } catch (const std::exception& error) {
    throw Error(fmt::format("rank {}: {}", world.rank_, error.what()));
  }
}

void World::together(const std::function<void()>& work) const {
  if (!mpi_) return work();
  std::optional<std::string> failure;
  bool is_bad_input = false;
  try {
    work();
  } catch (const std::exception& error) {
    failure = is_leader() ? error.what() : fmt::format("rank {}: {}", rank_, error.what());
    is_bad_input = dynamic_cast<const InputError*>(&error) != nullptr;
  }

  const int first = size_ - reduced(failure ? size_ - rank_ : 0, Combine::max);
  if (first == size_) return;
  const std::string message = broadcast(failure.value_or(""), first);
  if (any(rank_ == first && is_bad_input)) throw Shared<InputError>(message);
  throw Shared<Error>(message);
}

std::string World::broadcast(std::string bytes, int from) const {
  if (!mpi_) return bytes;
  bytes.resize(reduced<int>(rank_ == from ? bytes.size() : 0, Combine::max));
  mpi_->broadcast(std::as_writable_bytes(std::span(bytes)), from);
  return bytes;
}

}  // namespace octile::ranks
