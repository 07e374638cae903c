// From tests on bins back to tests on values, which is what other formats hold.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "forest/explain/forest_view.h"

namespace headrace {

/// Rows with a value up to `threshold` go to node `low`, and the others to `high`.
struct NumberSplit {
  /// How many of the feature's bins, after the one for missing values, go to `low`.
  size_t low_bins = 0;
  double threshold = 0;
  uint32_t low = 0;
  uint32_t high = 0;
  bool missing_is_low = false;
};

/// For any feature but a categorical one.
NumberSplit number_split(const CompactTree& tree, const CompactNode& node, const Feature& feature);

/// Numbers a category's values. Those that all its features put in the same bins share a code,
/// which keeps the sets of a large category short. Code 0 is for every value that is not listed.
struct CategoryCodes {
  std::vector<std::pair<std::string, uint32_t>> by_text;
  /// Shaped [codes, the player's used features].
  std::vector<uint8_t> bins;
  size_t count = 0;

  CategoryCodes() = default;
  /// Throws as `spellings_of` does.
  CategoryCodes(const ForestView& forest, const Player& player);

  /// Enough to make them, and to write them out.
  static size_t memory_bytes(const ForestView& forest, const Player& player);
};

/// `text`, and what Python's `str` may give for the same value, such as 7.0 for 7. Throws an
/// OptionError if the text was cut, or is not UTF-8.
std::vector<std::string> spellings_of(const std::string& column, const std::string& text, Key key);

}  // namespace headrace
