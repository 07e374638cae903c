#include "comm/job.h"

#include <algorithm>
#include <charconv>
#include <cstdlib>
#include <optional>
#include <string_view>

#include "core/error.h"

namespace headrace {
namespace {

struct Launcher {
  const char* rank;
  const char* workers;
  const char* local_workers;
};

// The innermost first, since srun or mpirun may have started torchrun.
constexpr Launcher kLaunchers[] = {
    {"RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE"},
    {"HOROVOD_RANK", "HOROVOD_SIZE", "HOROVOD_LOCAL_SIZE"},
    {"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE"},
    {"PMI_RANK", "PMI_SIZE", "MPI_LOCALNRANKS"},
    {"SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_STEP_TASKS_PER_NODE"},
};

// Slurm writes 4(x2), so what follows the digits is left alone.
std::optional<int> number_in(const char* variable) {
  const char* value = std::getenv(variable);
  const std::string_view text = value == nullptr ? "" : value;
  int number = 0;
  const auto result = std::from_chars(text.data(), text.data() + text.size(), number);
  return result.ec == std::errc() ? std::optional(number) : std::nullopt;
}

}  // namespace

JobPlace job_from_environment() {
  for (const Launcher& launcher : kLaunchers) {
    const std::optional<int> rank = number_in(launcher.rank);
    const std::optional<int> workers = number_in(launcher.workers);
    if (!rank || !workers) continue;
    if (*rank < 0 || *rank >= *workers) {
      fail<OptionError>("{} is {}, but must be below {}, which is {}. Correct or unset them.",
                        launcher.rank, *rank, launcher.workers, *workers);
    }
    return {*rank, *workers,
            std::clamp(number_in(launcher.local_workers).value_or(1), 1, *workers)};
  }
  return {};
}

}  // namespace headrace
