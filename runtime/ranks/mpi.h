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
  int (*finalize_)() = nullptr;
};

}  // namespace octile::ranks
