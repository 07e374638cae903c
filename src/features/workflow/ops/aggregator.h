// The aggregates of one column over one group after another, in bounded memory.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "features/workflow/moments.h"
#include "runtime/context.h"

namespace headrace {

/// Values in any order, which come back sorted. Many of them spill.
class Bag {
 public:
  static constexpr size_t kBytes = 2 * Sorter::kLeastBytes;

  explicit Bag(Context& context) : context_(context) {}

  void add(std::string_view value);
  /// Leaves the bag empty.
  void drain(const std::function<void(std::string_view)>& visit);

 private:
  Context& context_;
  std::vector<std::string> held_;
  size_t bytes_ = 0;
  std::optional<Sorter> sorter_;
};

/// Takes values and gives results in the row codec.
class Aggregator {
 public:
  /// `aggs` are those of docs/operators.md.
  Aggregator(Context& context, std::vector<std::string> aggs, bool is_ascending);

  static bool is_arithmetic(std::string_view agg);
  /// Beside `held_bytes`.
  size_t memory_bytes() const {
    return ((counts_distinct_ ? 1 : 0) + (takes_median_ ? 1 : 0)) * Bag::kBytes;
  }
  size_t held_bytes() const { return list_.size(); }
  size_t results() const { return aggs_.size(); }

  /// `number` counts only for arithmetic.
  void add(std::string_view value, double number);
  /// Appends a result to each of `out`, and starts the next group.
  void finish(std::span<std::string> out);

 private:
  double arithmetic(std::string_view agg);

  std::vector<std::string> aggs_;
  bool is_ascending_;
  bool lists_;
  bool counts_distinct_;
  bool takes_median_;
  bool sums_;
  int64_t count_ = 0;
  std::string list_;
  std::string first_;
  std::string last_;
  std::string least_;
  std::string greatest_;
  Moments moments_;
  Bag distinct_;
  Bag numbers_;
};

}  // namespace headrace
