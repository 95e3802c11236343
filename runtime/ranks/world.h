#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "octile/runtime/ranks/mpi.h"

namespace octile::ranks {

// The processes of one job, as their hosts see each other. All ranks must make the same calls in
// the same order. The default is one process that no launcher started, where they cost nothing.
class World {
 public:
  // Runs `work` as one of the ranks that `mpirun` or `srun` started, or else alone. A failure in
  // together() leaves this function on the leader only. Any other names its rank, and ends the job.
  static void run(const std::function<void(const World&)>& work);

  World() = default;
  // The only rank of a launched job, which needs no MPI.
  static World of_one();

  [[nodiscard]] bool is_launched() const { return is_launched_; }
  [[nodiscard]] int size() const { return size_; }
  [[nodiscard]] int rank() const { return rank_; }
  [[nodiscard]] int rank_on_host() const { return rank_on_host_; }
  // The rank that prints and saves.
  [[nodiscard]] bool is_leader() const { return rank_ == 0; }

  // If `work` throws on any rank, all throw the first such rank's error. It must not communicate.
  void together(const std::function<void()>& work) const;

  template <class T>
  void all_reduce(std::span<T> values, Combine how) const {
    if (mpi_) mpi_->all_reduce(values, how);
  }
  template <class T>
  [[nodiscard]] T reduced(T value, Combine how) const {
    all_reduce(std::span(&value, 1), how);
    return value;
  }
  [[nodiscard]] bool any(bool vote) const { return reduced<int>(vote, Combine::max) != 0; }
  // What the rank `from` passed.
  [[nodiscard]] std::string broadcast(std::string bytes, int from = 0) const;
  // As in Mpi.
  void all_gather(std::span<std::byte> all) const;
  [[nodiscard]] std::vector<std::byte> all_to_all(std::span<const std::byte> sent) const;
  void gather(std::span<const std::byte> own, std::span<std::byte> all) const;

 private:
  static World join();

  std::shared_ptr<const Mpi> mpi_;  // null with one rank
  bool is_launched_ = false;
  int size_ = 1, rank_ = 0, rank_on_host_ = 0;
};

}  // namespace octile::ranks
