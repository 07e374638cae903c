#include "support/thread_ranks.h"

#include <algorithm>
#include <condition_variable>
#include <cstring>
#include <exception>
#include <mutex>
#include <stdexcept>
#include <thread>

namespace headrace::test {
namespace {

struct Exchange {
  std::mutex mutex;
  std::condition_variable changed;
  std::vector<std::string> arriving;
  std::vector<std::string> complete;
  size_t arrived = 0;
  uint64_t round = 0;
  bool has_ended = false;
  std::exception_ptr error;
};

class ThreadCommunicator final : public Communicator {
 public:
  ThreadCommunicator(Exchange& exchange, int rank) : exchange_(exchange), rank_(rank) {}

  int rank() const override { return rank_; }
  int size() const override { return static_cast<int>(exchange_.arriving.size()); }

  void allreduce(std::span<int64_t> values, Reduction reduction) override {
    const auto all = allgather({reinterpret_cast<const char*>(values.data()), values.size_bytes()});
    for (int other = 0; other < size(); ++other) {
      if (all[other].size() != values.size_bytes()) throw std::logic_error("The calls differ.");
      for (size_t i = 0; other != rank_ && i < values.size(); ++i) {
        int64_t value = 0;
        std::memcpy(&value, all[other].data() + i * sizeof value, sizeof value);
        values[i] = reduction == Reduction::kMax
                        ? std::max(values[i], value)
                        : static_cast<int64_t>(static_cast<uint64_t>(values[i]) + value);
      }
    }
  }

  std::vector<std::string> allgather(std::string bytes) override {
    std::unique_lock lock(exchange_.mutex);
    const uint64_t round = exchange_.round;
    exchange_.arriving[rank_] = std::move(bytes);
    if (++exchange_.arrived == exchange_.arriving.size()) {
      exchange_.complete = exchange_.arriving;
      exchange_.arrived = 0;
      ++exchange_.round;
      exchange_.changed.notify_all();
    }
    exchange_.changed.wait(lock, [&] { return exchange_.round != round || exchange_.has_ended; });
    if (exchange_.round == round) throw std::logic_error("Another rank has ended.");
    return exchange_.complete;
  }

 private:
  Exchange& exchange_;
  int rank_;
};

}  // namespace

void run_ranks(int ranks, const std::function<void(const std::shared_ptr<Communicator>&)>& work) {
  Exchange exchange;
  exchange.arriving.resize(ranks);
  std::vector<std::thread> threads(ranks);
  for (int rank = 0; rank < ranks; ++rank) {
    threads[rank] = std::thread([&, rank] {
      std::exception_ptr error;
      try {
        work(std::make_shared<ThreadCommunicator>(exchange, rank));
      } catch (...) {
        error = std::current_exception();
      }
      const std::scoped_lock lock(exchange.mutex);
      if (!exchange.error) exchange.error = error;
      exchange.has_ended = true;
      exchange.changed.notify_all();
    });
  }
  for (std::thread& thread : threads) thread.join();
  if (exchange.error) std::rethrow_exception(exchange.error);
}

}  // namespace headrace::test
