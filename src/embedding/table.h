// What stands behind an EmbeddingTable: a back end, its resources, and the locks that order calls.
#pragma once

#include <pthread.h>

#include <memory>
#include <mutex>
#include <optional>

#include "core/fork.h"
#include "embedding/backend.h"
#include "embedding/record_format.h"
#include "embedding/shards.h"
#include "runtime/context.h"

namespace headrace {

class DeviceBackend;

/// Its members are for a `read`, a `write` or a `Pause` to use. These do not nest.
class Table {
 public:
  /// Without `options`, joins the table that the `backend` of `resources` has.
  /// `comm` stands for the running job's.
  Table(const std::optional<EmbeddingOptions>& options, const EmbeddingResources& resources,
        std::shared_ptr<FileSystem> files = local_file_system(),
        std::shared_ptr<Communicator> comm = nullptr);
  /// For a learner: on the threads, budget and workers of `context`, which must outlive it. Calls
  /// from within a task of that context must tell of no keys, and so stay on their thread.
  Table(const EmbeddingOptions& options, Context& context);
  /// One of several that have a lasting context together.
  Table(const EmbeddingOptions& options, std::shared_ptr<Context> context);
  ~Table();
  Table(const Table&) = delete;
  Table& operator=(const Table&) = delete;

  /// Runs `work(call)` beside other readers. `keys` tells how much work there is. It runs again if
  /// another table was published in place of this one meanwhile.
  template <class Work>
  auto read(size_t keys, Work work) {
    return repeat([&] {
      const Lock lock(*this, false);
      Call call = begin(keys);
      return work(call);
    });
  }

  /// Likewise, but alone.
  template <class Work>
  auto write(size_t keys, Work work) {
    check_writable();
    return repeat([&] {
      const std::scoped_lock turn(writers_);
      const Lock lock(*this, true);
      Call call = begin(keys);
      return work(call);
    });
  }

  /// A `read` that every worker makes, if the table is sharded. `action` is "a lookup", or the
  /// like.
  template <class Work>
  void read_together(std::string_view action, size_t keys, Work work) {
    if (!shards_) return read(keys, work);
    shards_->together(action, [&] { read(keys, work); });
  }

  /// Likewise a `write`.
  template <class Work>
  void write_together(std::string_view action, size_t keys, Work work) {
    if (!shards_) return write(keys, work);
    shards_->together(action, [&] {
      write(keys, [&](Call& call) {
        work(call);
        shards_->count(*backend_);
      });
    });
  }

  /// The `action` of a step, by which ranks whose schedules differ are refused. It takes a lock.
  std::string describe_step();

  /// `Backend::read`, from whichever shard has each key.
  void find(Call& call, Keys keys, const Backend::Reader& reader) {
    shards_ ? shards_->read(call, *format_, *backend_, keys, reader)
            : backend_->read(call, keys, reader);
  }

  /// Holds off writes and lets lookups go on, so that a long scan sees one state. Its owner holds a
  /// ForkDelay.
  class Pause {
   public:
    explicit Pause(Table& table);

    template <class Work>
    auto alone(Work work) const {
      const Lock lock(table_, true);
      return work();
    }

    /// Fills the next block of `scan` that holds any key, or returns false.
    bool next(Call& call, Scan& scan, RecordBlock& block) const;
    /// Gives `take` all blocks of a kind that hold any key.
    void scan(Scan scan, const std::function<void(const RecordBlock&)>& take) const;

    Table& table() const { return table_; }

   private:
    Table& table_;
    std::unique_lock<std::mutex> turn_;
  };

  Call begin(size_t keys) const { return {context_->threads(), keys, resources_.stop, lent_}; }

  /// For good, before other threads have it.
  void forbid_writes() { is_writable_ = false; }
  void check_writable() const;

  /// Only a `write` changes it.
  RecordFormat& format() { return *format_; }
  Backend& backend() { return *backend_; }
  /// That same back end, or null unless it is on a GPU. It needs no lock.
  DeviceBackend* on_device() { return on_device_; }
  /// Null unless it is sharded among several workers.
  Shards* shards() { return shards_.get(); }
  /// The save that this is one shard of, and so must not replace.
  struct Whole {
    std::string folder;
    uint64_t token = 0;
  };
  std::optional<Whole>& whole() { return whole_; }
  /// These two need no lock.
  Context& context() { return *context_; }
  const EmbeddingResources& resources() const { return resources_; }

 private:
  class Lock {
   public:
    Lock(Table& table, bool is_alone) : lock_(&table.lock_) {
      is_alone ? pthread_rwlock_wrlock(lock_) : pthread_rwlock_rdlock(lock_);
    }
    ~Lock() { pthread_rwlock_unlock(lock_); }
    Lock(const Lock&) = delete;
    Lock& operator=(const Lock&) = delete;

   private:
    pthread_rwlock_t* lock_;
  };

  template <class Attempt>
  auto repeat(Attempt attempt) {
    const ForkDelay delay;
    while (true) {
      try {
        return attempt();
      } catch (const Republished&) {
        follow_publication();
      }
    }
  }

  void follow_publication();
  void place_on(Device& device, size_t limit);

  EmbeddingResources resources_;
  std::shared_ptr<Context> context_;
  ThreadPool* lent_ = nullptr;
  bool is_writable_ = true;
  std::optional<RecordFormat> format_;
  std::unique_ptr<Backend> backend_;
  DeviceBackend* on_device_ = nullptr;
  std::unique_ptr<Shards> shards_;
  std::optional<Whole> whole_;
  std::mutex writers_;
  // Unlike std::shared_mutex, it does not let a stream of lookups starve a write.
  pthread_rwlock_t lock_ = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;
};

/// The job's, for a table that is `sharded`, and otherwise that of one rank.
std::shared_ptr<Communicator> communicator_for(const EmbeddingResources& resources);

}  // namespace headrace
