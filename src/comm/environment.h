// What a launcher tells its workers through their environment.
#pragma once

#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "headrace/field.h"

namespace headrace {

struct JobPlace {
  int rank = 0;
  int workers = 1;
  int local_workers = 1;  ///< On this machine.
};

/// Knows `headrace run`, torchrun, Horovod, Open MPI, MPICH and srun. Throws an OptionError for
/// values at odds.
JobPlace job_from_environment();

/// Each is a flag of `headrace run`, and a variable: HEADRACE_ and its name in capitals.
struct JobOptions {
  double timeout = 30;
  double stall_timeout = 1800;
  double start_timeout = 120;
  std::string network_interface;
  std::string transport;
  std::string timeline_filename;
  std::string checkpoint;

  static constexpr auto fields() {
    using namespace detail;
    using Self = JobOptions;
    return std::tuple{
        Field{"timeout", &Self::timeout, between(0.5, 1e6),
              "Seconds after which a silent worker ends the job, as do workers that all wait for "
              "each other."},
        Field{"stall_timeout", &Self::stall_timeout, between(0.5, 1e9),
              "Seconds that workers wait for one that is alive but makes no call."},
        Field{"start_timeout", &Self::start_timeout, between(0.5, 1e6),
              "Seconds that a worker waits for the others to join."},
        Field{"network_interface", &Self::network_interface, any(),
              "The interface to listen on, such as eth0. By default, the one that leads to the "
              "other hosts."},
        Field{"transport", &Self::transport, one_of("gloo|mpi"),
              "What carries the data. By default gloo."},
        Field{"timeline_filename", &Self::timeline_filename, any(),
              "File for a Chrome trace of the calls of Horovod's API, written by rank 0."},
        Field{"checkpoint", &Self::checkpoint, any(),
              "Folder for the commits of an elastic State. The same command goes on from the "
              "last one."},
    };
  }
};

/// Throws an OptionError that names the variable.
JobOptions job_options_from_environment();

using Variables = std::vector<std::pair<std::string, std::string>>;

/// The variables that give `options`.
Variables to_variables(const JobOptions& options);

}  // namespace headrace
