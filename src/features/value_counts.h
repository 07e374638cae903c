// What forests, workflows and networks learn from how often each value of a column occurs: its
// quantiles and its vocabulary. The counts may be a sample's or exact, in memory or on disk.
#pragma once

#include <bit>
#include <cstdint>
#include <functional>
#include <map>
#include <span>
#include <vector>

namespace headrace {

/// Stands for a value in eight bytes. Numbers keep their order; text is hashed.
using Key = uint64_t;
constexpr Key kMissingKey = 0;

constexpr Key key_of(double number) {
  const auto bits = std::bit_cast<uint64_t>(number + 0.0);  // Makes -0 into 0.
  return number != number ? kMissingKey : (bits >> 63) != 0 ? ~bits : bits | uint64_t{1} << 63;
}
constexpr double number_of(Key key) {
  return std::bit_cast<double>((key >> 63) != 0 ? key ^ uint64_t{1} << 63 : ~key);
}

/// Shows each distinct key with its rows, in rising order. It is called several times.
using KeyCounts = std::function<void(const std::function<void(Key key, uint64_t rows)>& visit)>;

/// `sorted` must outlive the result.
KeyCounts counts_of(std::span<const Key> sorted);

/// The numbers below which these `shares` of the rows lie, interpolated between neighbours. NaN
/// without rows.
std::vector<double> quantiles(const KeyCounts& counts, std::span<const double> shares);

/// At most `most` rising edges that cut the rows into about equal parts. One of at most `most + 1`
/// values gets a part of its own, and so does a frequent one if there are edges enough. An edge is
/// the last number of its part.
std::vector<double> quantile_edges(const KeyCounts& counts, size_t most);

struct VocabularyLimits {
  uint64_t least_count = 0;
  uint64_t most_values = UINT64_MAX;
};

/// Chooses the most frequent values, and of equally frequent ones the first, without holding any.
/// Show it all counts through `see`, and then again, in the values' order, through `admits`.
class VocabularyCut {
 public:
  explicit VocabularyCut(VocabularyLimits limits) : limits_(limits) {}

  void see(uint64_t rows);
  bool admits(uint64_t rows);

 private:
  VocabularyLimits limits_;
  // How many values have each count. n rows have fewer than sqrt(2n) counts.
  std::map<uint64_t, uint64_t> values_by_count_;
  uint64_t values_ = 0;
};

}  // namespace headrace
