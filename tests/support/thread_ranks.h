// A job whose ranks are threads. They meet through a real hub and real sockets.
#pragma once

#include <functional>
#include <memory>

#include "comm/job.h"

namespace headrace::test {

/// Runs `work` once for each rank, and rethrows the error of the first that has one.
void run_job(int ranks, const std::function<void(Job&)>& work, const JobOptions& options = {});
void run_ranks(int ranks, const std::function<void(const std::shared_ptr<Communicator>&)>& work);

}  // namespace headrace::test
