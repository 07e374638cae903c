// The threads of one call on a table. They end with it, so idle tables hold none.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstddef>

#include "core/error.h"
#include "core/math.h"
#include "core/thread_pool.h"

namespace headrace {

/// Records are found, and worked on, this many at a time.
constexpr size_t kRecordsAtOnce = 1024;
/// Calls that can go in rounds take this many keys in each, which bounds their working memory.
constexpr size_t kKeysAtOnce = 65536;

class Call {
 public:
  /// Uses no more threads than `keys` can keep busy: those of `lent`, if there is such a pool.
  Call(int threads, size_t keys, const std::atomic<bool>* stop, ThreadPool* lent = nullptr)
      : own_(static_cast<int>(std::clamp<size_t>(keys / kKeysForThread, 1, threads))),
        pool_(lent != nullptr ? *lent : own_),
        stop_(stop) {}

  void check_stop() const {
    if (stop_ != nullptr && *stop_) throw Interrupted("Interrupted.");
  }

  template <class Task>
  void for_each(size_t count, Task task) {
    pool_.run(count, own_.threads(), [&](size_t index, int) { task(index); });
  }

  /// Calls `task(first, count)` for consecutive parts of `[first, first + count)`.
  template <class Task>
  void for_blocks(size_t first, size_t count, Task task) {
    for_each(divide_up(count, kRecordsAtOnce), [&](size_t block) {
      const size_t begin = block * kRecordsAtOnce;
      task(first + begin, std::min(kRecordsAtOnce, count - begin));
    });
  }

 private:
  static constexpr size_t kKeysForThread = 4096;

  DefaultFloatMode float_mode_;
  ThreadPool own_;
  ThreadPool& pool_;
  const std::atomic<bool>* stop_;
};

}  // namespace headrace
