// Fork-join parallelism. Threads start on first use and end with the pool, which lives for one
// call, so a process that forks between calls inherits none.
#pragma once

#include <atomic>
#include <condition_variable>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <functional>
#include <mutex>
#include <thread>
#include <vector>

namespace headrace {

class ThreadPool {
 public:
  /// `worker` is below the number of threads at work, and runs one task at a time.
  using Task = std::function<void(size_t index, int worker)>;

  /// The caller of `run` is one of the `threads`.
  explicit ThreadPool(int threads) : threads_(threads) {}
  ~ThreadPool();

  int threads() const { return threads_; }

  /// Runs `task` for each index below `count`, started in order, on at most `workers` threads.
  /// If tasks throw, no more start, and the error of the lowest index is rethrown, so the same
  /// input gives the same error. One caller at a time; tasks must not call it.
  void run(size_t count, int workers, const Task& task);

 private:
  void serve(int worker, uint32_t seen);
  void work(int worker);

  int threads_;
  std::vector<std::thread> helpers_;
  std::atomic<size_t> next_ = 0;

  // The rest changes under the mutex. The atomics are also watched without it.
  std::mutex mutex_;
  std::condition_variable round_began_;
  std::condition_variable helpers_left_;
  std::atomic<uint32_t> round_ = 0;
  std::atomic<int> busy_ = 0;
  bool ending_ = false;
  const Task* task_ = nullptr;
  size_t count_ = 0;
  int workers_ = 0;  // 0 once every task has started, so nobody waits for a helper that is late.
  std::exception_ptr error_;
  size_t error_index_ = 0;
};

}  // namespace headrace
