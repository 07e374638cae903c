// What `headrace run` is told, and which worker it puts where.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "comm/environment.h"

namespace headrace {

struct LaunchOptions : JobOptions {
  std::optional<int> num_proc;
  std::vector<std::string> hosts;
  std::string hostfile;
  std::optional<int> ssh_port;
  std::string ssh_identity_file;
  int max_restarts = 0;
  std::string output_filename;
  bool prefix_output_with_timestamp = false;
  std::string mpi_args;
  bool verbose = false;

  static constexpr auto fields() {
    using namespace detail;
    using Self = LaunchOptions;
    return std::tuple_cat(
        std::tuple{
            Field{"num_proc", &Self::num_proc, between(1, 4096),
                  "The number of workers (-np). By default, one for each slot of the hosts."},
            Field{"hosts", &Self::hosts, any(),
                  "Hosts with their slots, as in a:4,b:4 (-H). By default, this one."},
            Field{"hostfile", &Self::hostfile, any(),
                  "File with a line such as 'a slots=4' for each."},
            Field{"ssh_port", &Self::ssh_port, between(1, 65535), "The hosts' port for ssh (-p)."},
            Field{"ssh_identity_file", &Self::ssh_identity_file, any(), "The key for ssh (-i)."},
            Field{"max_restarts", &Self::max_restarts, at_least(0),
                  "How often to start all workers again after a failure."},
            Field{"output_filename", &Self::output_filename, any(),
                  "Folder that gets each worker's output too, in rank.N/stdout and stderr."},
            Field{"prefix_output_with_timestamp", &Self::prefix_output_with_timestamp, any(),
                  "Put the time before each line."},
            Field{"mpi_args", &Self::mpi_args, any(), "More words for mpirun, parted by spaces."},
            Field{"verbose", &Self::verbose, any(), "Say where each worker starts."},
        },
        JobOptions::fields());
  }
};

struct WorkerSlot {
  std::string host;
  bool is_local = true;
  int local_rank = 0;
  int local_size = 1;
};

/// Fills in the local ranks and sizes from the hosts.
void number_slots(std::vector<WorkerSlot>& slots);

/// One for each rank. The first host's slots fill first. Throws OptionError.
std::vector<WorkerSlot> assign_slots(const LaunchOptions& options);

}  // namespace headrace
