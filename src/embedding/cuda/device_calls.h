// A table's calls on arrays that are on its GPU. They give the bits of the CPU's table.
#pragma once

#include "embedding/cuda/device_backend.h"
#include "embedding/table.h"

namespace headrace {

/// Keys of a write, each with its share of a row of values.
struct DeviceTerms {
  DeviceBuffer<int64_t> keys;
  DeviceBuffer<RowTerm> terms;
  /// Where each lookup's keys start.
  std::vector<int64_t> lookups;
  /// What the terms point into, if they have come from other workers.
  DeviceBuffer<float> values;
};

/// For one `read` or `write` of a table that is on a GPU. All work goes to the table's queue. A
/// call that throws has changed nothing on this worker.
class DeviceCalls {
 public:
  DeviceCalls(Table& table, Call& call);

  void lookup(std::span<const int64_t> keys, std::span<float> rows);
  void lookup_pooled(std::span<const int64_t> keys, const Bags& bags, std::span<float> rows);
  void contains(std::span<const int64_t> keys, std::span<bool> found);
  void upsert(std::span<const int64_t> keys, std::span<const float> rows);
  void accum(std::span<const int64_t> keys, std::span<const float> deltas);
  void apply_gradients(std::span<const DeviceGradients> lookups);
  void remove(std::span<const int64_t> keys);

 private:
  struct Found;

  Found find(std::span<const int64_t> keys);
  void gather(const Found& found, std::span<float> rows);
  void check(const Bags& bags, size_t keys);
  void make_terms(const DeviceGradients& lookup, RowTerm* terms);
  /// Those that this worker owns. `what` names the values, and is empty without any.
  DeviceTerms owned_terms(std::span<const DeviceGradients> lookups, std::string_view what);
  void write(const DeviceTerms& terms, bool adds);
  void initialize(const DeviceBackend::Plan& plan);

  Table& table_;
  Call& call_;
  DeviceBackend& backend_;
  TableQueue& queue_;
  const RowLayout& layout_;
};

}  // namespace headrace
