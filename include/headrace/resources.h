// What a call may use. Resources decide how long it takes, and never what it computes.
#pragma once

#include <atomic>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <tuple>

#include "headrace/field.h"

namespace headrace {

struct Resources {
  std::optional<int> threads;
  std::string memory;
  std::string scratch;
  bool quiet = false;

  /// Makes `memory` bound the whole process, as in the command, and not its growth in the call.
  bool whole_process = false;
  /// Set it from any thread or a signal handler, and the call soon throws `Interrupted`.
  const std::atomic<bool>* stop = nullptr;
  /// Takes progress and warnings in place of stderr: one line at a time, from any thread.
  std::function<void(std::string_view)> on_message;

  static constexpr auto fields() {
    using namespace detail;
    using Self = Resources;
    return std::tuple{
        Field{"threads", &Self::threads, between(1, 1024),
              "Threads that compute. By default, one for each core that the process may use."},
        Field{"memory", &Self::memory, any(),
              "Memory budget, such as 512MiB or 2GiB. By default, 70% of what is free."},
        Field{"scratch", &Self::scratch, any(),
              "Folder on a real disk for what does not fit in memory. By default, TMPDIR, "
              "/var/tmp or the home folder: the first that is not held in memory."},
        Field{"quiet", &Self::quiet, any(), "Print only warnings and errors."},
    };
  }
};

struct TrainResources : Resources {
  std::string cache;
  std::string checkpoint;
  std::optional<double> checkpoint_interval;
  bool discard_checkpoint = false;
  /// From C++ it cannot start workers: run the program with `headrace run`.
  std::optional<int> workers;

  static constexpr auto fields() {
    using namespace detail;
    using Self = TrainResources;
    return std::tuple_cat(
        Resources::fields(),
        std::tuple{
            Field{"cache", &Self::cache, any(),
                  "Folder that keeps the binned data, for later runs with other tree options."},
            Field{"checkpoint", &Self::checkpoint, any(),
                  "Folder for checkpoints. The same call goes on from the last one."},
            Field{"checkpoint_interval", &Self::checkpoint_interval, at_least(0),
                  "Seconds between checkpoints. By default 30, or more if saving would take over "
                  "2% of the time."},
            Field{"discard_checkpoint", &Self::discard_checkpoint, any(),
                  "Start from the beginning, dropping what the checkpoint folder holds."},
            Field{"workers", &Self::workers, between(1, 4096),
                  "Processes that share the rows, each with its own threads and memory. By "
                  "default, those of the running job, or 1."},
        });
  }
};

}  // namespace headrace
