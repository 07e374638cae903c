#include <algorithm>
#include <filesystem>

#include "cli/command.h"
#include "comm/launcher.h"
#include "core/error.h"
#include "core/text.h"

namespace headrace::cli {
namespace {

// horovodrun's flags that have another name here, or none.
struct Borrowed {
  enum class Fate : uint8_t { kRenamed, kIgnored, kRefused };

  std::string_view pattern;
  Fate fate;
  bool takes_value = false;
  std::string_view text;  // The new flag, or the way out.
};

using enum Borrowed::Fate;
constexpr std::string_view kElastic =
    "The number of workers is fixed. Use --max-restarts, and to change the number, run the job "
    "again with the same --checkpoint.";
constexpr Borrowed kBorrowed[] = {
    {"-np", kRenamed, true, "--num-proc"},
    {"-H", kRenamed, true, "--hosts"},
    {"-hostfile", kRenamed, true, "--hostfile"},
    {"-p", kRenamed, true, "--ssh-port"},
    {"-i", kRenamed, true, "--ssh-identity-file"},
    {"--network-interfaces", kRenamed, true, "--network-interface"},
    {"--gloo-timeout-seconds", kRenamed, true, "--timeout"},
    {"--stall-check-shutdown-time-seconds", kRenamed, true, "--stall-timeout"},
    {"--reset-limit", kRenamed, true, "--max-restarts"},
    {"--gloo", kRenamed, false, "--transport=gloo"},
    {"--mpi", kRenamed, false, "--transport=mpi"},
    {"--no-stall-check", kRenamed, false, "--stall-timeout=1e9"},
    {"--fusion-threshold-mb", kIgnored, true},
    {"--cycle-time-ms", kIgnored, true},
    {"--cache-capacity", kIgnored, true},
    {"--log-level", kIgnored, true},
    {"--num-nccl-streams", kIgnored, true},
    {"--thread-affinity", kIgnored, true},
    {"--stall-check-warning-time-seconds", kIgnored, true},
    {"--autotune-*", kIgnored, true},
    {"--autotune", kIgnored},
    {"--hierarchical-all*", kIgnored},
    {"--disable-cache", kIgnored},
    {"--torus-allreduce", kIgnored},
    {"--timeline-mark-cycles", kIgnored},
    {"--min-np", kRefused, true, kElastic},
    {"--max-np", kRefused, true, kElastic},
    {"--m*-num-proc", kRefused, true, kElastic},
    {"--host-discovery-script", kRefused, true, kElastic},
    {"--config-file", kRefused, true, "Give the settings as flags."},
    {"--check-build", kRefused, false,
     "Every framework works with every build. For MPI, ask hvd.mpi_built()."},
    {"--jsrun", kRefused, false, "Use --gloo or --mpi."},
};

// Gives the flags their own names, and ends them before the first word of the command.
std::vector<std::string> translate(std::span<const std::string> words) {
  const Json fields = describe_options<LaunchOptions>();
  std::vector<std::string> own;
  size_t i = 0;
  for (; i < words.size() && words[i].starts_with('-') && words[i] != "--"; ++i) {
    const size_t equals = std::min(words[i].find('='), words[i].size());
    const std::string flag = words[i].substr(0, equals);
    const auto* old = std::ranges::find_if(
        kBorrowed, [&](const Borrowed& each) { return matches(each.pattern, flag); });
    const bool is_borrowed = old != std::end(kBorrowed);
    const auto needs_value = [&](const Json& field) {
      return spell_flag(field["name"]) == flag && field["type"] != "bool";
    };
    const bool takes_next =
        equals == words[i].size() && i + 1 < words.size() &&
        (is_borrowed ? old->takes_value : std::ranges::any_of(fields, needs_value));
    const std::string value = takes_next ? "=" + words[++i] : words[i].substr(equals);
    if (!is_borrowed || old->fate == kRenamed) {
      own.push_back((is_borrowed ? std::string(old->text) : flag) + value);
    } else if (old->fate == kIgnored) {
      print_line(1,
                 fmt::format("Warning: {} has no effect in Headrace. Remove it.", printable(flag)));
    } else {
      fail<OptionError>("{} is not supported. {}", flag, old->text);
    }
  }
  if (i < words.size() && words[i] != "--") own.emplace_back("--");
  own.insert(own.end(), words.begin() + static_cast<ptrdiff_t>(i), words.end());
  return own;
}

void run(const Arguments& arguments) {
  // What the environment says holds, unless a flag says otherwise.
  Json given = options_to_json(job_options_from_environment());
  given.update(arguments.flags);
  throw_if_failed(launch({.options = options_from_json<LaunchOptions>(given),
                          .command = arguments.operands,
                          .stop_signal = stop_signal}));
}

}  // namespace

void throw_if_failed(const LaunchOutcome& outcome) {
  if (outcome.failure.empty()) return;
  if (outcome.was_stopped) throw Interrupted("Interrupted.");
  if (outcome.is_wrong_call()) throw OptionError(outcome.failure);
  throw WorkerError(outcome.failure);
}

bool runs_on_workers(const std::string& command, const Arguments& arguments,
                     std::optional<int> workers) {
  if (workers.value_or(1) == 1 || job_from_environment().workers > 1) return false;
  Launch job{.command = {std::filesystem::read_symlink("/proc/self/exe"), command},
             .shows_only_first = true,
             .stop_signal = stop_signal};
  static_cast<JobOptions&>(job.options) = job_options_from_environment();
  job.options.num_proc = workers;
  job.command.insert(job.command.end(), arguments.words.begin(), arguments.words.end());
  const LaunchOutcome outcome = launch(job);
  const int first = outcome.statuses[0];
  const bool has_spoken =
      first == kExitFailed || first == kExitWrongCall || first == kExitInterrupted;
  if (has_spoken && job.options.transport != "mpi")
    throw QuietExit(outcome.was_stopped ? kExitInterrupted : first);
  throw_if_failed(outcome);
  return true;
}

Command run_command() {
  return {.name = "run",
          .summary = "Run a command on several workers, here or on other hosts.",
          .operands = {"COMMAND..."},
          .groups = {{"Flags", describe_options<LaunchOptions>()}},
          .run = run,
          .translate = translate};
}

}  // namespace headrace::cli
