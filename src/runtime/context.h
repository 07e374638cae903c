// The resources of one call. Engine code takes all it uses from here, and reads no global.
#pragma once

#include <atomic>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>

#include "comm/communicator.h"
#include "core/budget.h"
#include "core/math.h"
#include "core/progress.h"
#include "core/thread_pool.h"
#include "headrace/resources.h"
#include "storage/block_store.h"
#include "storage/file_system.h"
#include "storage/sorter.h"

namespace headrace {

/// What all loaders and tables of this process that state no `memory` have together: its share of
/// 70% of what was free when the first of those that now exist asked.
std::shared_ptr<Budget> shared_budget(size_t local_workers);

/// Must outlive everything that is made from it.
class Context {
 public:
  /// Throws OptionError for bad resources. `files` stands for the local disk.
  explicit Context(const Resources& resources,
                   std::shared_ptr<FileSystem> files = local_file_system(),
                   std::shared_ptr<Communicator> comm = std::make_shared<Communicator>());

  /// For what lasts from call to call, on any thread. It leaves this thread's float mode alone, and
  /// without a stated `memory` it draws on the `shared_budget`.
  static std::unique_ptr<Context> lasting(const Resources& resources, size_t local_workers,
                                          std::shared_ptr<FileSystem> files = local_file_system());

  /// A lasting one with this one's threads and scratch, and a budget of `bytes` or the shared one.
  std::unique_ptr<Context> lasting_part(std::optional<size_t> bytes) const;

  int threads() const { return pool_.threads(); }
  /// For work that must not stop half way.
  ThreadPool& pool() { return pool_; }
  bool states_memory() const { return states_memory_; }
  Budget& budget() { return *budget_; }
  bool shares_budget() const { return shares_budget_; }
  Progress& progress() { return progress_; }
  Communicator& comm() { return *comm_; }
  FileSystem& files() { return *files_; }
  /// `files`, or the stores' if `uri` is on one. Rewrites `uri` as `file_system_for` does.
  FileSystem& files_for(std::string& uri);

  /// Vanishes when it is dropped, or if the process is killed.
  std::shared_ptr<File> scratch_file() { return files_->create_scratch(scratch_); }

  /// For what spills. It must not be called once this is gone.
  OpenScratch scratch_opener() {
    return [this] { return scratch_file(); };
  }
  /// Memory for each of `sorters` that work at once: together half of what is available.
  Reservation reserve_for_sorting(size_t sorters = 1);
  /// The caller holds `bytes` of that.
  Sorter make_sorter(size_t bytes) {
    return {bytes, scratch_opener(), [this] { check_stop(); }};
  }
  /// `size` zeros that spill to scratch, once `keep_in_memory` has said how many.
  std::unique_ptr<BlockStore> make_store(uint64_t size);
  /// Divides `bytes` of memory among the stores that are not null: the first get theirs first.
  void share_memory(size_t bytes, std::span<BlockStore* const> stores) const;

  /// Calls `reserve` the first time that it sees `owner`, and holds what that returns.
  void keep(const void* owner, const std::function<Reservation()>& reserve);

  /// Throws Interrupted if the caller has asked to stop, or a WorkerError if the job has failed.
  /// Call it every 100 ms of work or sooner.
  void check_stop() const;

  /// `ThreadPool::run`, with a `check_stop` before each task.
  void parallel_for(size_t count, int workers, const ThreadPool::Task& task);
  void parallel_for(size_t count, const ThreadPool::Task& task) {
    parallel_for(count, threads(), task);
  }

  /// How many threads can each have `bytes` within `available`: at least 1.
  int workers_within(size_t available, size_t bytes) const;

 private:
  std::shared_ptr<FileSystem> files_;
  std::shared_ptr<FileSystem> stores_;
  std::shared_ptr<Communicator> comm_;
  std::string scratch_;
  const std::atomic<bool>* stop_;
  std::optional<DefaultFloatMode> float_mode_;  // For the calling thread; the pool has its own.
  ThreadPool pool_;
  std::shared_ptr<Budget> budget_;
  bool states_memory_;
  bool shares_budget_ = false;
  Progress progress_;
  std::map<const void*, Reservation> kept_;
};

}  // namespace headrace
