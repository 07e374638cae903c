#include "embedding/bags.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "core/error.h"

namespace headrace {

void check_bags(const Bags& bags, size_t keys) {
  const std::span<const int64_t> offsets = bags.offsets;
  if (offsets.empty() || offsets.front() != 0 || std::cmp_not_equal(offsets.back(), keys)) {
    fail<DataError>(
        "offsets must start with 0 and end with the number of keys, which is {}, but {}. They have "
        "one entry more than there are bags.",
        keys,
        offsets.empty() ? "are empty"
                        : fmt::format("run from {} to {}", offsets.front(), offsets.back()));
  }
  if (const auto fall = std::ranges::is_sorted_until(offsets); fall != offsets.end()) {
    fail<DataError>("offsets fall from {} to {} at index {}. Give where each bag starts, in order.",
                    fall[-1], fall[0], fall - offsets.begin());
  }
  if (!bags.weights.empty() && bags.weights.size() != keys) {
    fail<DataError>("There are {} weights for {} keys. Give one for each.", bags.weights.size(),
                    keys);
  }
}

BagCursor::BagCursor(const Bags& bags, size_t first)
    : bags_(bags),
      place_(first),
      bag_(std::ranges::upper_bound(bags.offsets, static_cast<int64_t>(first)) -
           bags.offsets.begin() - 1) {}

void BagCursor::enter_bag() {
  while (std::cmp_less_equal(bags_.offsets[bag_ + 1], place_)) ++bag_;
  end_ = bags_.offsets[bag_ + 1];
  if (bags_.combiner == Combiner::kSum) return;
  const size_t begin = bags_.offsets[bag_];
  const bool is_mean = bags_.combiner == Combiner::kMean;
  double total = bags_.weights.empty() ? static_cast<double>(end_ - begin) : 0;
  for (size_t i = begin; i < end_ && !bags_.weights.empty(); ++i) {
    const double weight = bags_.weights[i];
    total += is_mean ? weight : weight * weight;
  }
  factor_ = total == 0 ? 0 : static_cast<float>(1 / (is_mean ? total : std::sqrt(total)));
}

size_t next_bag_start(const Bags& bags, size_t place) {
  return *std::ranges::lower_bound(bags.offsets, static_cast<int64_t>(place));
}

}  // namespace headrace
