// A thread that makes batches ahead of the one that takes them.
#pragma once

#include <sys/types.h>

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <deque>
#include <exception>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <thread>
#include <vector>

#include "headrace/loader.h"

namespace headrace {

class Prefetcher {
 public:
  /// Stops the thread and waits for it. In a forked child, which has no such thread, does nothing.
  struct Delete {
    void operator()(Prefetcher* prefetcher) const;
  };
  using Pointer = std::unique_ptr<Prefetcher, Delete>;

  /// Runs `produce` on a new thread. What it throws comes out of `pop`, after its batches.
  static Pointer start(std::function<void(Prefetcher&)> produce);

  // For the thread.

  const std::atomic<bool>& stop_flag() const { return stop_; }
  /// Returns once the batches of earlier calls are taken, or the thread is to stop.
  void push(std::vector<LoaderBatch> batches);
  /// Whether the owner has asked for a batch that is not there yet.
  bool is_awaited() const { return is_awaited_; }

  // For its owner.

  bool is_in_this_process() const;
  /// Waits at most `time` for `pop` to have its answer, and tells whether it has.
  bool wait(std::chrono::milliseconds time);
  /// After `wait` has said so. Nothing at the end.
  std::optional<LoaderBatch> pop();

 private:
  Prefetcher() = default;

  pid_t process_ = 0;
  std::atomic<bool> stop_ = false;
  std::atomic<bool> is_awaited_ = false;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<LoaderBatch> batches_;
  size_t newest_ = 0;  // The batches of the last `push`.
  bool ended_ = false;
  std::exception_ptr error_;
  std::thread thread_;
};

}  // namespace headrace
