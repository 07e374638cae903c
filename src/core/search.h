// A binary search without branches, so that several overlap and none is mispredicted.
#pragma once

#include <algorithm>
#include <cstddef>
#include <span>
#include <utility>

namespace headrace {

/// How many of `sorted` are less than `value`.
template <class T>
size_t count_below(std::span<const T> sorted, T value) {
  if (sorted.empty()) return 0;
  size_t first = 0;
  for (size_t size = sorted.size(); size > 1; size -= size / 2)
    first += size / 2 * static_cast<size_t>(sorted[first + size / 2 - 1] < value);
  return first + static_cast<size_t>(sorted[first] < value);
}

/// The same, and quick if the answer is near `guess`.
template <class T>
size_t count_below(std::span<const T> sorted, T value, size_t guess) {
  size_t first = std::min(guess, sorted.size());
  size_t end = first;
  for (size_t step = 32; first > 0 && sorted[first - 1] >= value; step *= 2)
    end = std::exchange(first, first - std::min(first, step));
  for (size_t step = 32; end < sorted.size() && sorted[end] < value; step *= 2)
    first = std::exchange(end, std::min(sorted.size(), end + step));
  return first + count_below(sorted.subspan(first, end - first), value);
}

}  // namespace headrace
