#include "octile/runtime/ranks/launcher.h"

#include <cstdlib>

#include "octile/compiler/support/error.h"
#include "octile/compiler/support/text.h"

namespace octile::ranks {
namespace {

using enum MpiFamily;

bool is_set(const char* variable) { return std::getenv(variable) != nullptr; }

std::optional<int> number_in(const char* variable, int least = 0) {
  if (!is_set(variable)) return std::nullopt;
  return parse_integer(variable, std::getenv(variable), least, 1 << 20);
}

// An mpirun comes first, since it may run inside a step of Slurm's and inherit its variables. The
// others speak PMI or PMIx to whichever MPI is installed.
std::optional<Launch> find_mpi_launch() {
  if (const std::optional<int> size = number_in("OMPI_COMM_WORLD_SIZE", 1)) {
    return Launch{
        "Open MPI's mpirun", {open_mpi}, size, {}, number_in("OMPI_COMM_WORLD_LOCAL_RANK")};
  }
  const bool has_pmi = is_set("PMI_SIZE") || is_set("PMI_PORT");
  if (has_pmi && is_set("MPI_LOCALRANKID")) {
    return Launch{
        "MPICH's mpiexec", {mpich}, number_in("PMI_SIZE", 1), {}, number_in("MPI_LOCALRANKID")};
  }
  const bool has_pmix = is_set("PMIX_NAMESPACE");
  if (!has_pmi && !has_pmix) return std::nullopt;

  Launch launch = has_pmix
                      ? Launch{"a PMIx launcher", {open_mpi, mpich}, {}, number_in("PMIX_RANK")}
                      : Launch{"a PMI launcher", {mpich, open_mpi}, number_in("PMI_SIZE", 1)};
  if (const std::optional<int> tasks = number_in("SLURM_STEP_NUM_TASKS", 1)) {
    if (tasks == 1) return std::nullopt;  // as in an interactive shell
    launch.launcher = "srun";
    launch.size = launch.size.value_or(*tasks);
    launch.rank_on_host = number_in("SLURM_LOCALID");
  }
  return launch;
}

// Under such a launcher, each process would train a job of its own, on the same data and GPU.
void reject_several(std::string_view launcher, const char* size, const char* rank,
                    std::string_view remedy = "use mpirun") {
  if (!is_set(rank)) return;
  const int count = number_in(size).value_or(1);
  require(count <= 1,
          "{} started {} processes, which Octile cannot join into one job; {}, or unset {} if each "
          "is a run of its own",
          launcher, count, remedy, size);
}

}  // namespace

std::optional<Launch> find_launch() {
  std::optional<Launch> launch = find_mpi_launch();
  // Scripts around an mpirun often set WORLD_SIZE too.
  if (!launch || launch->size == 1 || is_set("TORCHELASTIC_RUN_ID")) {
    reject_several("torchrun", "WORLD_SIZE", "RANK");
  }
  if (!launch) {
    reject_several("srun", "SLURM_STEP_NUM_TASKS", "SLURM_PROCID",
                   "give srun --mpi=pmix or --mpi=pmi2");
    reject_several("mpirun_rsh", "MV2_COMM_WORLD_SIZE", "MV2_COMM_WORLD_RANK");
  } else if (const char* chosen = std::getenv("OCTILE_MPI"); chosen != nullptr && *chosen != 0) {
    launch->families = {index_of_choice("OCTILE_MPI", chosen, {"openmpi", "mpich"}) == 0 ? open_mpi
                                                                                         : mpich};
  }
  return launch;
}

}  // namespace octile::ranks
