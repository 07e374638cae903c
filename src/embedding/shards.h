// A table whose keys are divided among the workers of a job. Each call on it is made by all of
// them, and does what one process would do with their arguments joined in rank order.
#pragma once

#include <atomic>
#include <list>
#include <memory>
#include <string>
#include <vector>

#include "comm/communicator.h"
#include "embedding/backend.h"
#include "embedding/record_format.h"

namespace headrace {

/// The keys that a worker owns, from all workers' arguments, each with a row of its own.
struct OwnedRows {
  std::vector<LookupGradients> runs;

  // What those point into.
  Reservation reservation;
  std::vector<std::string> messages;
  std::list<std::vector<std::string_view>> texts;
};

class Shards {
 public:
  /// Throws an OptionError unless every rank has the same options, and all or none a `device`.
  Shards(std::shared_ptr<Communicator> comm, const RecordFormat& format, Device* device = nullptr);

  Communicator& comm() const { return *comm_; }
  /// `Communicator::together`. `action` is "a lookup", or the like.
  void together(std::string_view action, const std::function<void()>& work) const;

  /// The rows of all shards, as last set or counted.
  uint64_t size() const { return size_; }
  void set_size(uint64_t rows) { size_ = rows; }
  void count(const Backend& own);

  /// `Backend::read` for keys of any shard. Each distinct key goes out once, and the records that
  /// come back hold only their rows.
  void read(Call& call, const RecordFormat& format, const Backend& own, Keys keys,
            const Backend::Reader& reader) const;

  /// Sends each key to its owner, with `width` values. Repeats are not summed first, since that
  /// would make a row's bits depend on the number of workers. The arguments must be checked.
  OwnedRows route(Backend& own, std::span<const LookupGradients> lookups, size_t width) const;

 private:
  std::shared_ptr<Communicator> comm_;
  std::string name_;
  std::atomic<uint64_t> size_ = 0;
};

}  // namespace headrace
