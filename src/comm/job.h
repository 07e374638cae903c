// A process's part in a job of several workers.
#pragma once

#include <functional>
#include <memory>
#include <mutex>

#include "comm/communicator.h"
#include "comm/environment.h"

namespace headrace {

class Rendezvous;
class TensorQueue;

/// Thread-safe.
class Job {
 public:
  /// Returns once all workers have joined. `poll` may throw, to end the wait. Without `rendezvous`
  /// it asks the environment. Throws WorkerError.
  Job(const JobPlace& place, const JobOptions& options, const std::function<void()>& poll,
      std::unique_ptr<Rendezvous> rendezvous);
  ~Job();

  /// The job that the environment describes, which may have one rank. It is joined at the first
  /// call, and lasts until `leave_current` or the end of the process.
  /// The wait ends with Interrupted if `stop`, which may be null, is set.
  static std::shared_ptr<Job> join(const std::atomic<bool>* stop);
  /// That job, if this very process has joined it.
  static std::shared_ptr<Job> current();
  /// With a `failure`, that ends the job for the others too.
  static void leave_current(const std::string& failure = "");

  const JobOptions& options() const { return options_; }
  bool has_failed() const;
  /// For learners, tables and loaders.
  const std::shared_ptr<Communicator>& comm() const { return comm_; }
  /// For Horovod's API. Its calls are independent of those of `comm`.
  TensorQueue& tensors();

 private:
  void leave(const std::string& failure);

  JobOptions options_;
  std::shared_ptr<Connection> connection_;
  std::shared_ptr<Communicator> comm_;
  std::mutex mutex_;
  std::unique_ptr<TensorQueue> tensors_;
};

}  // namespace headrace
