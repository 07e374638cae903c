// Starts the workers of a job, and sees to it that all of them end.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "comm/launch_options.h"
#include "comm/worker_output.h"

namespace headrace {

struct Launch {
  LaunchOptions options;
  std::vector<std::string> command;
  Variables variables;
  /// For workers that ask the hub. The caller keeps it.
  std::string_view task;
  /// Leaves rank 0's output as it is and hides the others', so that the job looks like one process.
  bool shows_only_first = false;
  /// A signal to pass on to the workers, or 0. Asked every few hundredths of a second.
  std::function<int()> stop_signal = [] { return 0; };
  LineSink sink = print_line;
};

struct LaunchOutcome {
  /// Empty if every worker has succeeded.
  std::string failure;
  bool was_stopped = false;
  /// The rank to blame, if there is one.
  int culprit = -1;
  /// Of each rank's process.
  std::vector<int> statuses;
  /// What each rank has handed to the hub.
  std::vector<std::string> results;

  /// Whether the worker to blame says that it was called wrongly, which no restart would mend.
  bool is_wrong_call() const { return culprit >= 0 && statuses[culprit] == 2; }
};

struct Ticket;

/// What tells a worker its place in the job, and what all workers are told alike.
Variables place_variables(const std::vector<WorkerSlot>& slots, int rank);
Variables worker_variables(const Launch& job, const Ticket& ticket, int restarts);

/// Throws an OptionError or an IoError if the workers cannot be started.
LaunchOutcome launch(const Launch& job);

}  // namespace headrace
