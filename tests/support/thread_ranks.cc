#include "support/thread_ranks.h"

#include <exception>
#include <mutex>
#include <thread>

#include "comm/rendezvous.h"

namespace headrace::test {

void run_job(int ranks, const std::function<void(Job&)>& work, const JobOptions& options) {
  Descriptor listener = listen_on({kLoopback});
  const Ticket ticket{own_end(listener), make_secret(), true};
  const Hub hub(std::move(listener), ticket.secret, ranks, options);
  std::mutex mutex;
  std::exception_ptr first_error;
  std::vector<std::thread> threads(ranks);
  for (int rank = 0; rank < ranks; ++rank) {
    threads[rank] = std::thread([&, rank] {
      std::optional<Job> job;
      try {
        work(job.emplace(
            JobPlace{rank, ranks, ranks}, options, [] {}, std::make_unique<Rendezvous>(ticket)));
      } catch (...) {
        const std::scoped_lock lock(mutex);
        if (!first_error) first_error = std::current_exception();
      }
    });
  }
  for (std::thread& thread : threads) thread.join();
  if (first_error) std::rethrow_exception(first_error);
}

void run_ranks(int ranks, const std::function<void(const std::shared_ptr<Communicator>&)>& work) {
  run_job(ranks, [&](Job& job) { work(job.comm()); });
}

}  // namespace headrace::test
