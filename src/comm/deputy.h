// The launcher of one worker, in a job whose places another scheduler hands out, as Spark does with
// its tasks. Every deputy reports to one hub, so all hear of a failure, joined or not.
#pragma once

#include "comm/launcher.h"
#include "comm/rendezvous.h"

namespace headrace {

struct DeputyOutcome {
  /// Empty if every worker has succeeded.
  std::string failure;
  /// The rank to blame, if there is one.
  int culprit = -1;
  /// Whether another deputy had this rank, so that no worker was started here.
  bool is_duplicate = false;
};

/// Waits until each rank has a deputy, starts the worker, and returns once all workers have ended.
/// The hub must outlive that, and gives out the task. Throws an OptionError for a bad command.
DeputyOutcome launch_as_deputy(const Launch& job, const Ticket& ticket, int rank);

}  // namespace headrace
