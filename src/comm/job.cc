#include "comm/job.h"

#include <pthread.h>
#include <sched.h>

#include <algorithm>
#include <map>

#include "comm/connection.h"
#include "comm/tensor_queue.h"
#include "core/error.h"
#include "core/machine.h"

namespace headrace {
namespace {

struct Current {
  std::mutex mutex;
  std::shared_ptr<Job> job;
};

// Never destroyed, and a forked child starts with a new one.
Current* current_job = nullptr;

Current& current_of_process() {
  static std::once_flag once;
  std::call_once(once, [] {
    current_job = new Current;
    pthread_atfork(nullptr, nullptr, [] { current_job = new Current; });
    on_exit(
        [](int status, void*) {
          Job::leave_current(status == 0 ? "" : fmt::format("It exited with status {}.", status));
        },
        nullptr);
  });
  return *current_job;
}

// A launcher may take one machine for several hosts, which then still share its cores.
Topology find_topology(Communicator& comm) {
  const std::string named = variable("HEADRACE_HOST");
  const std::vector<std::string> hosts = comm.allgather(named.empty() ? host_name() : named);
  cpu_set_t allowed{};
  sched_getaffinity(0, sizeof allowed, &allowed);
  const std::vector<std::string> cores =
      comm.allgather(host_name().append(reinterpret_cast<char*>(&allowed), sizeof allowed));

  Topology own = comm.topology();
  own.core_sharers = static_cast<int>(std::ranges::count(cores, cores[own.rank]));
  std::map<std::string, int> sizes;
  std::vector<int> local_ranks(hosts.size());
  for (size_t rank = 0; rank < hosts.size(); ++rank) local_ranks[rank] = sizes[hosts[rank]]++;
  own.local_rank = local_ranks[own.rank];
  own.local_size = sizes[hosts[own.rank]];
  own.cross_rank = static_cast<int>(
      std::count(local_ranks.begin(), local_ranks.begin() + own.rank, own.local_rank));
  own.cross_size = static_cast<int>(std::ranges::count(local_ranks, own.local_rank));
  own.is_homogeneous =
      std::ranges::all_of(sizes, [&](const auto& host) { return host.second == own.local_size; });
  return own;
}

}  // namespace

Job::Job(const JobPlace& place, const JobOptions& options, const std::function<void()>& poll,
         std::unique_ptr<Rendezvous> rendezvous)
    : options_(options) {
  Topology topology{place.rank, place.workers};
  if (place.workers > 1) {
    connection_ = std::make_shared<Connection>(place, options, poll, std::move(rendezvous));
    Communicator first(connection_, Channel::kEngine, topology);
    first.together("for starting the job", [&] { topology = find_topology(first); });
  }
  comm_ = std::make_shared<Communicator>(connection_, Channel::kEngine, topology);
}

Job::~Job() {
  if (connection_ && !connection_->is_in_this_process()) {
    std::ignore = tensors_.release();
    return;
  }
  leave("");
}

std::shared_ptr<Job> Job::join(const std::atomic<bool>* stop) {
  const auto poll = [stop] {
    if (stop != nullptr && *stop) throw Interrupted("Interrupted.");
  };
  Current& current = current_of_process();
  const std::scoped_lock lock(current.mutex);
  if (!current.job) {
    current.job = std::make_shared<Job>(job_from_environment(), job_options_from_environment(),
                                        poll, nullptr);
  }
  return current.job;
}

std::shared_ptr<Job> Job::current() {
  Current& current = current_of_process();
  const std::scoped_lock lock(current.mutex);
  return current.job;
}

void Job::leave_current(const std::string& failure) {
  Current& current = current_of_process();
  // Another thread may be waiting to join, and this one may be ending the process.
  const std::unique_lock lock(current.mutex, std::try_to_lock);
  if (lock && current.job) std::exchange(current.job, nullptr)->leave(failure);
}

bool Job::has_failed() const { return connection_ && connection_->member().has_failed(); }

TensorQueue& Job::tensors() {
  const std::scoped_lock lock(mutex_);
  if (!tensors_) tensors_ = std::make_unique<TensorQueue>(connection_, comm_->topology());
  return *tensors_;
}

void Job::leave(const std::string& failure) {
  if (connection_) {
    const int rank = comm_->rank();
    if (!failure.empty()) {
      connection_->member().fail(fmt::format("Rank {} has failed: {}", rank, failure), rank);
    }
    connection_->member().leave();
  }
  const std::scoped_lock lock(mutex_);
  if (tensors_) tensors_->close();
}

}  // namespace headrace
