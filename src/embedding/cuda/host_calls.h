// Calls with the host's arrays on a table that is on a GPU. Their arguments go there whole.
#pragma once

#include <list>

#include "embedding/cuda/device_calls.h"

namespace headrace {

/// As DeviceCalls, and each returns once it is done.
class HostCalls {
 public:
  HostCalls(Table& table, Call& call) : calls_(table, call), queue_(table.on_device()->queue()) {}

  void lookup(Keys keys, std::span<float> rows);
  void lookup_pooled(Keys keys, const Bags& bags, std::span<float> rows);
  void contains(Keys keys, std::span<bool> found);
  void upsert(Keys keys, std::span<const float> rows) { calls_.upsert(send(keys), send(rows)); }
  void accum(Keys keys, std::span<const float> deltas) { calls_.accum(send(keys), send(deltas)); }
  void apply_gradients(std::span<const LookupGradients> lookups);
  void remove(Keys keys) { calls_.remove(send(keys)); }

 private:
  template <class T>
  std::span<const T> send(std::span<const T> values) {
    const auto& sent = sent_.emplace_back(queue_.upload(std::as_bytes(values)));
    return {reinterpret_cast<const T*>(sent.data()), values.size()};
  }
  std::span<const int64_t> send(Keys keys);
  Bags send(const Bags& bags) { return {send(bags.offsets), send(bags.weights), bags.combiner}; }
  template <class T, class Fill>
  void fetch(std::span<T> results, Fill fill);

  DeviceCalls calls_;
  TableQueue& queue_;
  std::list<DeviceBuffer<std::byte>> sent_;
};

}  // namespace headrace
