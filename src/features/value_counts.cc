#include "features/value_counts.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

namespace headrace {
namespace {

uint64_t rows_in(const KeyCounts& counts) {
  uint64_t all = 0;
  counts([&](Key, uint64_t rows) { all += rows; });
  return all;
}

// At least `low` and below `high`. Beside an infinity, all finite numbers stay on the other side.
double edge_between(Key low_key, Key high_key) {
  const double low = number_of(low_key);
  const double high = number_of(high_key);
  if (std::isinf(low)) return low;
  if (std::isinf(high)) return std::numeric_limits<double>::max();
  const double middle = low / 2 + high / 2;
  return middle >= low && middle < high ? middle : low;
}

}  // namespace

KeyCounts counts_of(std::span<const Key> sorted) {
  return [sorted](const auto& visit) {
    for (size_t begin = 0, end = 0; begin < sorted.size(); begin = end) {
      while (end < sorted.size() && sorted[end] == sorted[begin]) ++end;
      visit(sorted[begin], end - begin);
    }
  };
}

std::vector<double> quantiles(const KeyCounts& counts, std::span<const double> shares) {
  const auto last = static_cast<double>(rows_in(counts)) - 1;
  std::vector<double> found(shares.size(), std::numeric_limits<double>::quiet_NaN());
  double seen = 0;
  counts([&](Key key, uint64_t rows) {
    const double begin = std::exchange(seen, seen + static_cast<double>(rows));
    for (size_t i = 0; i < shares.size(); ++i) {
      const double place = shares[i] * last;
      const double below = std::floor(place);
      if (below >= begin && below < seen) found[i] = number_of(key);
      if (below + 1 == begin && place > below)
        found[i] = found[i] * (begin - place) + number_of(key) * (place - below);
    }
  });
  return found;
}

std::vector<double> quantile_edges(const KeyCounts& counts, size_t most) {
  uint64_t heavy = rows_in(counts) / (most + 1) + 1;
  size_t owed = 0;  // Edges beside heavy values, which light bins must not use up.
  bool after_heavy = false;
  size_t light_rows_left = 0;
  size_t runs_left = 0;
  // Fewer values count as heavy if their edges would leave too few for the others.
  for (;; heavy *= 2) {
    owed = light_rows_left = runs_left = 0;
    counts([&](Key, uint64_t count) {
      const bool is_heavy = count >= heavy;
      owed += (std::exchange(after_heavy, is_heavy) || is_heavy) && runs_left > 0 ? 1 : 0;
      light_rows_left += is_heavy ? 0 : count;
      ++runs_left;
    });
    if (owed + light_rows_left / (2 * heavy) <= most) break;
  }
  std::vector<double> edges;
  Key last = kMissingKey;
  size_t in_bin = 0;
  counts([&](Key key, uint64_t count) {
    const size_t edges_left = most - edges.size();
    // The light rows that remain, the open bin's included, share the bins that heavy values leave.
    const size_t light_bins = edges_left + 1 - std::min(edges_left, owed);
    const bool full = in_bin * light_bins >= light_rows_left + in_bin || in_bin >= 4 * heavy;
    const bool is_heavy = count >= heavy;
    const bool is_owed = (std::exchange(after_heavy, is_heavy) || is_heavy) && in_bin > 0;
    if (in_bin > 0 && edges_left > 0 &&
        (is_owed || (edges_left > owed && (full || runs_left <= edges_left)))) {
      edges.push_back(edge_between(last, key));
      in_bin = 0;
    }
    owed -= is_owed ? 1 : 0;
    light_rows_left -= is_heavy ? 0 : count;
    in_bin += count;
    --runs_left;
    last = key;
  });
  return edges;
}

// Keeps the counts of the best `most_values` only, so the least of them is the cut.
void VocabularyCut::see(uint64_t rows) {
  if (rows < limits_.least_count) return;
  if (values_ < limits_.most_values) {
    ++values_by_count_[rows];
    ++values_;
  } else if (values_ > 0 && rows > values_by_count_.begin()->first) {
    ++values_by_count_[rows];
    if (--values_by_count_.begin()->second == 0) values_by_count_.erase(values_by_count_.begin());
  }
}

bool VocabularyCut::admits(uint64_t rows) {
  if (values_ == 0) return false;
  auto& [least, places] = *values_by_count_.begin();
  if (rows != least || places == 0) return rows > least;
  --places;
  return true;
}

}  // namespace headrace
