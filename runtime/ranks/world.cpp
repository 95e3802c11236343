#include "octile/runtime/ranks/world.h"

#include <algorithm>
#include <optional>

#include "octile/compiler/support/error.h"
#include "octile/runtime/ranks/launcher.h"

namespace octile::ranks {
namespace {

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
  const std::optional<Launch> launch = find_launch();
  if (!launch) return {};
  World world = of_one();
  if (launch->size == 1) return world;

  world.mpi_ = std::make_shared<Mpi>(launch->families);
  world.size_ = world.mpi_->size();
  world.rank_ = world.mpi_->rank();
  world.rank_on_host_ = launch->rank_on_host.value_or(world.rank_);
  // An MPI that does not speak the launcher's protocol takes each process for a job of one.
  require(launch->size.value_or(world.size_) == world.size_ &&
              launch->rank.value_or(world.rank_) == world.rank_,
          "{} cannot join the processes that {} started; put the launcher's MPI on "
          "LD_LIBRARY_PATH, or set "
          "OCTILE_MPI to openmpi or mpich",
          world.mpi_->path(), launch->launcher);
  return world;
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

void World::all_gather(std::span<std::byte> all) const {
  if (mpi_) mpi_->all_gather(all);
}

std::vector<std::byte> World::all_to_all(std::span<const std::byte> sent) const {
  if (!mpi_) return {sent.begin(), sent.end()};
  std::vector<std::byte> received(sent.size());
  mpi_->all_to_all(sent, received);
  return received;
}

void World::gather(std::span<const std::byte> own, std::span<std::byte> all) const {
  if (mpi_) return mpi_->gather(own, all);
  std::ranges::copy(own, all.begin());
}

}  // namespace octile::ranks
