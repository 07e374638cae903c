// Telling a job that is slow from one that is stuck, by what its workers say of themselves.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "comm/environment.h"

namespace headrace {

struct WorkerStatus {
  /// Changes whenever the worker moves data or computes in the engine.
  int64_t pulse = 0;
  /// Whether its program cannot go on until a call ends.
  bool is_blocked = false;
  /// The calls that it is in, in words. Empty if there is none.
  std::string waits;
  bool has_left = false;
};

struct Stall {
  bool is_fatal = false;
  int culprit = -1;
  std::string text;
};

/// What to say of workers whose pulses have all stood still for `seconds`, if anything.
std::optional<Stall> find_stall(std::span<const WorkerStatus> workers, double seconds,
                                const JobOptions& options);

/// "rank 3", or "ranks 0-2, 5". They are in order.
std::string name_ranks(std::span<const int> ranks);

/// "rank 0 called x; ranks 1-3 called y", for what follows each rank's name. Those with nothing are
/// left out.
std::string describe_ranks(std::span<const std::string> by_rank);

}  // namespace headrace
