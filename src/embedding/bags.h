// The weight that each key has in its bag.
#pragma once

#include <cstddef>

#include "headrace/embedding_table.h"

namespace headrace {

/// Throws a DataError unless the bags divide that many keys among them.
void check_bags(const Bags& bags, size_t keys);

/// Goes through the keys of checked bags in order.
class BagCursor {
 public:
  /// Starts before the key at `first`.
  BagCursor(const Bags& bags, size_t first);

  /// Moves to the next key, and returns its factor in the bag's sum.
  float next() {
    if (place_ >= end_) enter_bag();
    const size_t place = place_++;
    return bags_.weights.empty() ? factor_ : bags_.weights[place] * factor_;
  }

  size_t bag() const { return bag_; }
  bool is_first_of_bag() const { return place_ - 1 == static_cast<size_t>(bags_.offsets[bag_]); }

 private:
  void enter_bag();

  const Bags& bags_;
  size_t place_;
  size_t bag_;
  size_t end_ = 0;
  float factor_ = 1;
};

/// The first start of a bag from `place` on.
size_t next_bag_start(const Bags& bags, size_t place);

}  // namespace headrace
