// No result is checked here: by default, an MPI call that fails ends the job with its own message.
#include "octile/runtime/ranks/mpi.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <type_traits>
#include <utility>

#include "octile/compiler/support/error.h"
#include "octile/runtime/device/shared_library.h"

namespace octile::ranks {
namespace {

std::vector<std::string> library_names(MpiFamily family) {
  if (family == MpiFamily::open_mpi) return {"libmpi.so.40"};
  return {"libmpi.so.12", "libmpich.so.12"};
}

std::pair<SharedLibrary, MpiFamily> open_first(std::span<const MpiFamily> families) {
  std::vector<std::string> tried;
  for (const MpiFamily family : families) {
    const std::vector<std::string> names = library_names(family);
    if (const std::optional<SharedLibrary> library = SharedLibrary::open(names))
      return {*library, family};
    tried.insert(tried.end(), names.begin(), names.end());
  }
  reject(
      "several ranks need the launcher's MPI, but {} cannot be loaded; add its folder to "
      "LD_LIBRARY_PATH",
      fmt::join(tried, " or "));
}

int count_of(std::size_t bytes) {
  require(std::in_range<int>(bytes), "a rank's part of a matrix is over 2 GiB; use more ranks");
  return static_cast<int>(bytes);
}

}  // namespace

Mpi::Mpi(std::span<const MpiFamily> families) {
  const auto [library, family] = open_first(families);
  path_ = library.path();
  const auto handle = [&](const char* open_mpi_object, Handle mpich_number) {
    if (family == MpiFamily::mpich) return mpich_number;
    void* object = nullptr;
    library.resolve(open_mpi_object, object);
    return reinterpret_cast<Handle>(object);
  };
  world_ = handle("ompi_mpi_comm_world", 0x44000000);
  byte_ = handle("ompi_mpi_byte", 0x4c00010d);
  int_ = handle("ompi_mpi_int", 0x4c000405);
  float_ = handle("ompi_mpi_float", 0x4c00040a);
  double_ = handle("ompi_mpi_double", 0x4c00080b);
  sum_ = handle("ompi_mpi_op_sum", 0x58000003);
  max_ = handle("ompi_mpi_op_max", 0x58000001);
  in_place_ = reinterpret_cast<void*>(std::intptr_t{family == MpiFamily::mpich ? -1 : 1});

  int (*initialize)(int*, char***, int, int*) = nullptr;
  library.resolve("MPI_Init_thread", initialize);
  library.resolve("MPI_Comm_rank", comm_rank_);
  library.resolve("MPI_Comm_size", comm_size_);
  library.resolve("MPI_Allreduce", all_reduce_);
  library.resolve("MPI_Bcast", broadcast_);
  library.resolve("MPI_Allgather", all_gather_);
  library.resolve("MPI_Alltoall", all_to_all_);
  library.resolve("MPI_Gather", gather_);
  library.resolve("MPI_Finalize", finalize_);

  constexpr int kOnlyMainThreadCalls = 1;
  int provided = 0;
  initialize(nullptr, nullptr, kOnlyMainThreadCalls, &provided);
}

int Mpi::rank() const {
  int rank = 0;
  comm_rank_(world_, &rank);
  return rank;
}

int Mpi::size() const {
  int size = 0;
  comm_size_(world_, &size);
  return size;
}

template <class T>
void Mpi::all_reduce(std::span<T> values, Combine how) const {
  constexpr std::size_t kMostAtOnce = 1 << 26;  // a count is an int
  const Handle type = std::is_integral_v<T> ? int_ : (std::is_same_v<T, float> ? float_ : double_);
  for (std::size_t first = 0; first < values.size(); first += kMostAtOnce) {
    all_reduce_(in_place_, &values[first], std::min(kMostAtOnce, values.size() - first), type,
                how == Combine::sum ? sum_ : max_, world_);
  }
}

template void Mpi::all_reduce(std::span<float>, Combine) const;
template void Mpi::all_reduce(std::span<double>, Combine) const;
template void Mpi::all_reduce(std::span<std::int32_t>, Combine) const;

void Mpi::broadcast(std::span<std::byte> bytes, int from) const {
  broadcast_(bytes.data(), bytes.size(), byte_, from, world_);
}

void Mpi::all_gather(std::span<std::byte> all) const {
  all_gather_(in_place_, 0, byte_, all.data(), count_of(all.size() / size()), byte_, world_);
}

void Mpi::all_to_all(std::span<const std::byte> sent, std::span<std::byte> all) const {
  const int count = count_of(all.size() / size());
  all_to_all_(sent.data(), count, byte_, all.data(), count, byte_, world_);
}

void Mpi::gather(std::span<const std::byte> own, std::span<std::byte> all) const {
  const int count = count_of(own.size());
  gather_(own.data(), count, byte_, all.data(), count, byte_, 0, world_);
}

void Mpi::finalize() const { finalize_(); }

}  // namespace octile::ranks
