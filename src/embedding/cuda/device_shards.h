// Takes the keys of a sharded table's call from GPU to GPU. Every worker makes these together.
#pragma once

#include "comm/device_communicator.h"
#include "embedding/cuda/device_calls.h"

namespace headrace {

/// How many keys go to each worker, and come from each.
class DeviceRoute {
 public:
  /// `lookups` is the number of those that this worker has.
  DeviceRoute(Table& table, std::span<const int64_t> keys, size_t lookups);

  /// Of the keys, in the order in which they go out.
  const uint32_t* places() const { return sorted_.places.data(); }
  size_t sent() const { return sent_.back(); }
  size_t received() const { return received_.back(); }
  /// On any worker.
  size_t most_lookups() const { return most_lookups_; }

  /// Sends `width` values for each key to its owner or, if it `returns`, back from there.
  template <class T>
  DeviceBuffer<T> trade(const DeviceBuffer<T>& values, size_t width, bool returns = false) {
    auto arriving = queue_.workspace<T>((returns ? sent() : received()) * width);
    trade_bytes(reinterpret_cast<std::byte*>(values.data()),
                reinterpret_cast<std::byte*>(arriving.data()), width * sizeof(T), returns);
    return arriving;
  }

 private:
  void trade_bytes(std::byte* leaving, std::byte* arriving, size_t bytes, bool returns);

  Table& table_;
  TableQueue& queue_;
  TableQueue::Sorted sorted_;
  // Where each worker's keys start, and where the last one's end.
  std::vector<uint32_t> sent_;
  std::vector<size_t> received_;
  size_t most_lookups_ = 0;
};

/// Keys on their way to their owners, for a reply.
class DeviceQuestion {
 public:
  DeviceQuestion(Table& table, std::span<const int64_t> keys);

  /// What the workers ask of this one.
  std::span<const int64_t> asked() const { return asked_.span(); }
  /// Sends `width` values for each of those, and gives the replies to this worker's own keys.
  template <class T>
  DeviceBuffer<T> reply(const DeviceBuffer<T>& answers, size_t width) {
    return route_.trade(answers, width, true);
  }
  /// Which reply belongs to each key.
  DeviceBuffer<uint32_t> take_places() { return std::move(places_); }

 private:
  DeviceRoute route_;
  DeviceBuffer<uint32_t> places_;
  DeviceBuffer<int64_t> asked_;
};

/// What this worker owns of all workers' terms, with `width` values each: lookup by lookup, and
/// within each rank by rank, as one process would have them. It has no `lookups` if no worker has.
DeviceTerms route_terms(Table& table, const DeviceTerms& own, size_t width);

}  // namespace headrace
