// This process's place in a job, as its launcher has left it in the environment.
#pragma once

namespace headrace {

struct JobPlace {
  int rank = 0;
  int workers = 1;
  int local_workers = 1;  ///< On this machine.
};

/// Knows torchrun, Horovod, Open MPI, MPICH and srun. Throws an OptionError for values at odds.
JobPlace job_from_environment();

}  // namespace headrace
