#include "comm/environment.h"

#include <algorithm>
#include <charconv>
#include <optional>

#include "core/error.h"
#include "core/machine.h"
#include "core/options.h"
#include "core/text.h"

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
    {"HEADRACE_RANK", "HEADRACE_WORKERS", "HEADRACE_LOCAL_WORKERS"},
    {"HOROVOD_RANK", "HOROVOD_SIZE", "HOROVOD_LOCAL_SIZE"},
    {"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE"},
    {"PMI_RANK", "PMI_SIZE", "MPI_LOCALNRANKS"},
    {"SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_STEP_TASKS_PER_NODE"},
};

// Slurm writes 4(x2), so what follows the digits is left alone.
std::optional<int> number_in(const char* name) {
  const std::string text = variable(name);
  int number = 0;
  const auto result = std::from_chars(text.data(), text.data() + text.size(), number);
  return result.ec == std::errc() ? std::optional(number) : std::nullopt;
}

std::string variable_for(const std::string& option) { return "HEADRACE_" + in_capitals(option); }

}  // namespace

JobOptions job_options_from_environment() {
  const Json fields = describe_options<JobOptions>();
  Json given = Json::object();
  for (const Json& field : fields) {
    const std::string name = field["name"];
    const std::string text = variable(variable_for(name));
    if (text.empty()) continue;
    given[name] = field["type"] == "str" ? Json(text) : number_or_text(text);
    try {
      detail::check_values(fields, given);
    } catch (const OptionError& error) {
      fail<OptionError>("{}: {}", variable_for(name), error.what());
    }
  }
  return options_from_json<JobOptions>(given);
}

Variables to_variables(const JobOptions& options) {
  Variables variables;
  const Json values = options_to_json(options);
  for (const auto& [name, value] : values.items()) {
    variables.emplace_back(variable_for(name),
                           value.is_string() ? value.get<std::string>() : value.dump());
  }
  return variables;
}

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
