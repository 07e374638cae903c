#include "core/thread_pool.h"

#include <algorithm>
#include <chrono>
#include <system_error>
#include <utility>

#include "core/error.h"
#include "core/math.h"

namespace headrace {
namespace {

// Rounds follow each other within microseconds, and waking a sleeper takes longer than that. It
// does not yield, which on a busy machine would give away a whole time slice.
template <class Done>
void spin_briefly(Done done) {
  const auto end = std::chrono::steady_clock::now() + std::chrono::microseconds(100);
  while (!done() && std::chrono::steady_clock::now() < end) {
  }
}

}  // namespace

ThreadPool::~ThreadPool() {
  {
    const std::scoped_lock lock(mutex_);
    ending_ = true;
    ++round_;
  }
  round_began_.notify_all();
  for (std::thread& helper : helpers_) helper.join();
}

void ThreadPool::run(size_t count, int workers, const Task& task) {
  workers = static_cast<int>(std::min<size_t>(std::min(workers, threads_), count));
  if (workers <= 1) {
    for (size_t i = 0; i < count; ++i) task(i, 0);
    return;
  }
  try {
    for (auto worker = static_cast<int>(helpers_.size()) + 1; worker < workers; ++worker) {
      helpers_.emplace_back(&ThreadPool::serve, this, worker, round_.load());
    }
  } catch (const std::system_error& error) {
    fail<ResourceError>("The system refused to start {} threads ({}). Set threads to {} or less.",
                        workers, error.what(), helpers_.size() + 1);
  }
  {
    const std::scoped_lock lock(mutex_);
    task_ = &task;
    count_ = count;
    workers_ = workers;
    next_ = 0;
    ++round_;
  }
  round_began_.notify_all();
  work(0);
  const auto all_left = [&] { return busy_ == 0; };
  spin_briefly(all_left);
  std::unique_lock lock(mutex_);
  workers_ = 0;
  helpers_left_.wait(lock, all_left);
  if (error_) std::rethrow_exception(std::exchange(error_, nullptr));
}

void ThreadPool::serve(int worker, uint32_t seen) {
  const DefaultFloatMode float_mode;
  const auto began = [&] { return round_ != seen; };
  while (true) {
    spin_briefly(began);
    std::unique_lock lock(mutex_);
    round_began_.wait(lock, began);
    if (ending_) return;
    seen = round_;
    if (worker >= workers_) continue;
    ++busy_;
    lock.unlock();
    work(worker);
    lock.lock();
    const bool last = --busy_ == 0;
    lock.unlock();
    if (last) helpers_left_.notify_one();
  }
}

void ThreadPool::work(int worker) {
  for (size_t i = next_++; i < count_; i = next_++) {
    try {
      (*task_)(i, worker);
    } catch (...) {
      next_ = count_;
      const std::scoped_lock lock(mutex_);
      if (!error_ || i < error_index_) {
        error_ = std::current_exception();
        error_index_ = i;
      }
    }
  }
}

}  // namespace headrace
