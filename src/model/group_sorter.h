// Brings together the scored rows of each group, wherever in a table they lie.
#pragma once

#include <functional>
#include <mutex>

#include "model/loss.h"
#include "runtime/context.h"

namespace headrace {

/// Fills `keys[0, batch.rows())`. Throws a DataError that names the first row without a group.
void read_groups(const Label& label, const Source& source, const Batch& batch, size_t column,
                 std::span<Key> keys);

class GroupSorter {
 public:
  /// Both must outlive this.
  GroupSorter(Context& context, const Label& label);

  /// Thread-safe.
  void add(const ScoredRows& rows, const Key* groups, uint64_t first_row);
  /// A group's rows come in no fixed order.
  void drain(const std::function<void(const ScoredRows& group)>& visit);

 private:
  const Label& label_;
  Reservation memory_;
  std::mutex mutex_;
  Sorter sorter_;
};

}  // namespace headrace
