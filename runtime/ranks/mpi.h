#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>

namespace octile::ranks {

enum class Combine : std::uint8_t { sum, max };

// Open MPI and MPICH have the same functions, but handles of different kinds.
enum class MpiFamily : std::uint8_t { open_mpi, mpich };

// The MPI library, opened at run time and initialised. Every call concerns all ranks.
class Mpi {
 public:
  // The first of these that is installed. Throws InputError if none is.
  explicit Mpi(std::span<const MpiFamily> families);

  [[nodiscard]] const std::string& path() const { return path_; }
  [[nodiscard]] int rank() const;
  [[nodiscard]] int size() const;

  // In place, for float, double and std::int32_t.
  template <class T>
  void all_reduce(std::span<T> values, Combine how) const;
  void broadcast(std::span<std::byte> bytes, int from) const;
  // `all` has a part for each rank, in their order, and the parts are of one size. In the first
  // this rank's own is given. The second sends each rank its part, and takes one from each.
  void all_gather(std::span<std::byte> all) const;
  void all_to_all(std::span<const std::byte> sent, std::span<std::byte> all) const;
  // Only rank 0 gives `all`.
  void gather(std::span<const std::byte> own, std::span<std::byte> all) const;
  // A rank that exits without this makes the launcher end the others.
  void finalize() const;

 private:
  // A pointer or an int: either travels in one register.
  using Handle = std::uintptr_t;

  std::string path_;
  Handle world_, byte_, int_, float_, double_, sum_, max_;
  void* in_place_;
  int (*comm_rank_)(Handle, int*) = nullptr;
  int (*comm_size_)(Handle, int*) = nullptr;
  int (*all_reduce_)(const void*, void*, int, Handle, Handle, Handle) = nullptr;
  int (*broadcast_)(void*, int, Handle, int, Handle) = nullptr;
  int (*all_gather_)(const void*, int, Handle, void*, int, Handle, Handle) = nullptr;
  int (*all_to_all_)(const void*, int, Handle, void*, int, Handle, Handle) = nullptr;
  int (*gather_)(const void*, int, Handle, void*, int, Handle, int, Handle) = nullptr;
  int (*finalize_)() = nullptr;
};

}  // namespace octile::ranks
