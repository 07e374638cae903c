#include "forest/column_binner.h"

#include <algorithm>
#include <numeric>

#include "core/text.h"
#include "data/vectors.h"
#include "features/workflow/arrays.h"

namespace headrace {
namespace {

std::vector<Key> distinct_items(std::span<const Feature> features) {
  std::vector<Key> items;
  for (const Feature& feature : features) {
    if (feature.is_item()) items.push_back(feature.item);
  }
  std::ranges::sort(items);
  items.erase(std::ranges::unique(items).begin(), items.end());
  return items;
}

}  // namespace

Batch item_slice(const Batch& batch, size_t first) {
  constexpr auto kMostItems = static_cast<int64_t>(kItemBytes / 48);
  const auto begin = static_cast<int64_t>(first);
  auto rows = static_cast<int64_t>(std::min(kItemRows, batch.rows() - first));
  for (size_t column = 0; column < batch.columns(); ++column) {
    const ArrayPointer array = column_of(batch, column);
    const bool is_vector = array->type_id() == arrow::Type::STRUCT;
    if (!is_vector && !is_list(*array->type())) continue;
    const ListColumn lists = is_vector ? VectorColumn(*array).values : ListColumn(*array);
    while (rows > 1 && lists.start(begin + rows) - lists.start(begin) > kMostItems) rows /= 2;
  }
  return batch.slice(first, rows);
}

InputColumn input_of(const Feature& feature) {
  // By role.
  constexpr std::array kKinds = {InputKind::kNumber, InputKind::kCategory, InputKind::kCategory,
                                 InputKind::kList, InputKind::kVector};
  return {feature.name, kKinds.at(static_cast<size_t>(feature.role))};
}

void check_size(const Feature& feature, const InputValues& values) {
  if (feature.size == 0 || values.longest == 0) return;
  const uint64_t found = values.longest != feature.size ? values.longest : values.shortest;
  if (found == feature.size) return;
  fail<DataError>(
      "Column {} holds a vector of {} places, but those in training had {}. Give it the same "
      "places, in the same order.",
      quote(feature.name), format_count(found), format_count(feature.size));
}

std::vector<std::span<const Feature>> by_column(std::span<const Feature> features) {
  std::vector<std::span<const Feature>> runs;
  for (size_t first = 0, end = 0; first < features.size(); first = end) {
    while (end < features.size() && features[end].name == features[first].name) ++end;
    runs.push_back(features.subspan(first, end - first));
  }
  return runs;
}

ColumnBinner::ColumnBinner(std::span<const Feature> features)
    : features_(features),
      binners_(features.begin(), features.end()),
      slots_(distinct_items(features)) {}

void ColumnBinner::sort_items(const InputValues& values, ItemsBySlot& items) const {
  if (!features_[0].is_item()) return;
  // The items that are no feature's share the last slot.
  items.starts.assign(slots_.size() + 3, 0);
  items.slots.resize(values.keys.size());
  for (size_t i = 0; i < values.keys.size(); ++i) {
    ++items.starts[(items.slots[i] = slots_.find(values.keys[i])) + 2];
  }
  std::partial_sum(items.starts.begin(), items.starts.end(), items.starts.begin());
  items.rows.resize(values.keys.size());
  items.numbers.resize(values.keys.size());
  for (size_t row = 0; row + 1 < values.offsets.size(); ++row) {
    for (int64_t i = values.offsets[row]; i < values.offsets[row + 1]; ++i) {
      const uint32_t at = items.starts[items.slots[i] + 1]++;
      items.rows[at] = static_cast<uint32_t>(row);
      items.numbers[at] = features_[0].role == Role::kMember ? 1 : values.numbers[i];
    }
  }
}

void ColumnBinner::bin(size_t feature, const InputValues& values, const ItemsBySlot& items,
                       std::span<uint8_t> bins) const {
  const Feature& own = features_[feature];
  if (own.role == Role::kNumerical) return binners_[feature].bin(values.numbers, bins.data());
  if (!own.is_item()) return binners_[feature].bin(values.keys, bins.data());
  std::ranges::fill(bins, own.bin_of(0));
  const uint32_t slot = slots_.find(own.item);
  std::array<uint8_t, 1024> found;
  for (size_t at = items.starts[slot], end = items.starts[slot + 1]; at < end; at += found.size()) {
    const size_t count = std::min(found.size(), end - at);
    binners_[feature].bin(std::span(items.numbers).subspan(at, count), found.data());
    for (size_t i = 0; i < count; ++i) bins[items.rows[at + i]] = found[i];
  }
}

}  // namespace headrace
