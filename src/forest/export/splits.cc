#include "forest/export/splits.h"

#include <algorithm>
#include <limits>
#include <map>

#include "core/error.h"
#include "core/text.h"
#include "data/values.h"

namespace headrace {
namespace {

// The first bin of numbers that goes another way than the lowest, or else `bins`.
size_t first_turn(const CompactTree& tree, const CompactNode& node, const Feature& feature) {
  const size_t bins = feature.bins();
  if (node.test < CompactNode::kFirstSet) {
    const size_t first_right = node.test / 2 + node.test % 2;
    return first_right <= 1 ? bins : std::min(first_right, bins);
  }
  size_t turn = bins;
  for (size_t bin = 2; bin < bins; ++bin) {
    if (tree.goes_right(node, bin) == tree.goes_right(node, bin - 1)) continue;
    if (turn != bins) {
      fail<OptionError>("A split on {} is no threshold, so the model cannot be exported.",
                        quote(feature.title()));
    }
    turn = bin;
  }
  return turn;
}

}  // namespace

NumberSplit number_split(const CompactTree& tree, const CompactNode& node, const Feature& feature) {
  const size_t turn = first_turn(tree, node, feature);
  const bool low_is_right = tree.goes_right(node, 1);
  return {.low_bins = turn - 1,
          .threshold = turn < feature.bins() ? feature.edges[turn - 2]
                                             : std::numeric_limits<double>::infinity(),
          .low = node.left + (low_is_right ? 1 : 0),
          .high = node.left + (low_is_right ? 0 : 1),
          .missing_is_low = tree.goes_right(node, kMissingBin) == low_is_right};
}

std::vector<std::string> spellings_of(const std::string& column, const std::string& text, Key key) {
  if (key_of(text) != key) {
    fail<OptionError>(
        "Column {} has a value of more than {} bytes, {}, of which the model keeps only the start "
        "and a hash. To export a model, train it on shorter values or ignore the column.",
        quote(column), kMaxCategoryBytes, quote(text));
  }
  if (!is_utf8(text)) {
    fail<OptionError>(
        "Column {} has the value {}, and an exported model can hold only UTF-8. Recode the column "
        "or ignore it, and train again.",
        quote(column), quote(text));
  }
  std::vector<std::string> spellings = {text};
  SpellBuffer buffer;
  for (const std::string& other :
       {text + ".0", text + " 00:00:00", std::string("True"), std::string("False")}) {
    if (other != text && respell(other, buffer) == text) spellings.push_back(other);
  }
  return spellings;
}

CategoryCodes::CategoryCodes(const ForestView& forest, const Player& player) {
  const size_t width = player.used.size();
  std::string unlisted;  // A bin for each feature.
  for (const uint32_t f : player.used) {
    unlisted +=
        static_cast<char>(forest.feature(f).role == Role::kCategorical ? kRareBin : kMissingBin);
  }
  struct Value {
    const std::string* text;
    std::string bins;
  };
  std::map<Key, Value> values;
  for (size_t i = 0; i < width; ++i) {
    const Feature& feature = forest.feature(player.used[i]);
    for (size_t k = 0; k < feature.keys.size(); ++k) {
      Value& value = values.try_emplace(feature.keys[k], Value{&feature.categories[k], unlisted})
                         .first->second;
      value.bins[i] =
          static_cast<char>(feature.role == Role::kCategorical ? 2 + k : feature.key_bins[k]);
    }
  }
  std::map<std::string_view, uint32_t> codes = {{unlisted, 0}};
  for (const auto& [key, value] : values) codes.emplace(value.bins, 0);
  bins.assign(unlisted.begin(), unlisted.end());
  count = 1;
  for (auto& [own, code] : codes) {
    if (own == unlisted) continue;
    code = static_cast<uint32_t>(count++);
    bins.insert(bins.end(), own.begin(), own.end());
  }
  for (const auto& [key, value] : values) {
    for (std::string& text : spellings_of(player.feature->name, *value.text, key)) {
      by_text.emplace_back(std::move(text), codes[value.bins]);
    }
  }
  std::ranges::sort(by_text);
}

size_t CategoryCodes::memory_bytes(const ForestView& forest, const Player& player) {
  size_t values = 0;
  size_t text_bytes = 0;
  for (const uint32_t f : player.used) {
    size_t bytes = 0;
    for (const std::string& text : forest.feature(f).categories) bytes += text.size();
    values = std::max(values, forest.feature(f).keys.size());
    text_bytes = std::max(text_bytes, bytes);
  }
  return values * (320 + 40 * player.used.size()) + 6 * text_bytes;
}

}  // namespace headrace
