#include "core/thread_pool.h"

#include <algorithm>
#include <system_error>
#include <utility>

#include "core/error.h"
#include "core/math.h"

namespace headrace {
namespace {

// Rounds follow each other within microseconds, and waking a sleeper takes longer than that.
uint32_t await_change(const std::atomic<uint32_t>& value, uint32_t old) {
  for (int spin = 0; spin < 400 && value == old; ++spin) std::this_thread::yield();
  value.wait(old);
  return value;
}

}  // namespace

ThreadPool::~ThreadPool() {
  task_ = nullptr;
  ++round_;
  round_.notify_all();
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
  task_ = &task;
  count_ = count;
  workers_ = workers;
  next_ = 0;
  busy_ = static_cast<uint32_t>(helpers_.size());
  ++round_;
  round_.notify_all();
  work(0);
  for (uint32_t busy = busy_; busy > 0;) busy = await_change(busy_, busy);
  if (error_) std::rethrow_exception(std::exchange(error_, nullptr));
}

void ThreadPool::serve(int worker, uint32_t seen) {
  const DefaultFloatMode float_mode;
  while (true) {
    seen = await_change(round_, seen);
    if (task_ == nullptr) return;
    if (worker < workers_) work(worker);
    if (--busy_ == 0) busy_.notify_all();
  }
}

void ThreadPool::work(int worker) {
  for (size_t i = next_++; i < count_; i = next_++) {
    try {
      (*task_)(i, worker);
    } catch (...) {
      next_ = count_;
      const std::scoped_lock lock(error_mutex_);
      if (!error_ || i < error_index_) {
        error_ = std::current_exception();
        error_index_ = i;
      }
    }
  }
}

}  // namespace headrace
