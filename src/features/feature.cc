#include "features/feature.h"

#include <algorithm>
#include <bit>
#include <limits>
#include <utility>

#include "core/text.h"
#include "features/bin_kernels.h"

namespace headrace {

std::vector<double> choose_edges(const ColumnSummary& summary) {
  if (!summary.distinct || summary.distinct->size() > kMaxEdges + 1) {
    return quantile_edges(counts_of(summary.sample), kMaxEdges);
  }
  const auto each_once = [&](const auto& visit) {
    for (const auto& [key, text] : *summary.distinct) visit(key, 1);
  };
  return quantile_edges(each_once, kMaxEdges);
}

std::vector<Key> choose_categories(const ColumnSummary& summary) {
  std::vector<Key> keys;
  if (summary.distinct && summary.distinct->size() <= kMaxCategories) {
    for (const auto& [key, text] : *summary.distinct) keys.push_back(key);
    return keys;
  }
  const KeyCounts counts = counts_of(summary.sample);
  VocabularyCut cut({.least_count = 2, .most_values = kMaxCategories});
  counts([&](Key, uint64_t rows) { cut.see(rows); });
  counts([&](Key key, uint64_t rows) {
    if (cut.admits(rows)) keys.push_back(key);
  });
  return keys;
}

size_t Feature::memory_bytes() const {
  size_t bytes = sizeof(Feature) + name.size() + edges.capacity() * sizeof(double) +
                 keys.capacity() * (sizeof(Key) + sizeof(std::string));
  for (const std::string& category : categories) bytes += category.size() + 16;
  return bytes;
}

void write_features(std::span<const Feature> features,
                    const std::function<void(std::string_view)>& append) {
  ByteWriter out;
  out.put<uint64_t>(features.size());
  for (const Feature& feature : features) {
    out.put(feature.name);
    out.put(feature.role);
    out.put(feature.edges);
    out.put(feature.keys);
    out.put(feature.categories);
    if (out.bytes().size() >= 64 * kKiB) append(std::exchange(out, {}).bytes());
  }
  append(out.bytes());
}

std::vector<Feature> read_features(ByteReader& in) {
  std::vector<Feature> features(in.get_count(33));
  for (Feature& feature : features) {
    feature.name = in.get<std::string>();
    feature.role = in.get<Role>();
    feature.edges = in.get_vector<double>();
    feature.keys = in.get_vector<Key>();
    feature.categories = in.get_vector<std::string>();
    const auto out_of_order = [](double a, double b) { return !(a < b); };
    in.expect(is_utf8(feature.name) && feature.role <= Role::kCategorical &&
                  feature.edges.size() <= kMaxEdges && feature.keys.size() <= kMaxCategories &&
                  feature.keys.size() == feature.categories.size() &&
                  std::ranges::adjacent_find(feature.edges, out_of_order) == feature.edges.end(),
              "a feature is malformed");
  }
  return features;
}

Binner::Binner(const Feature& feature) {
  if (feature.role == Role::kNumerical) {
    edges_ = feature.edges;
    edges_.resize(std::bit_ceil(edges_.size() + 1), std::numeric_limits<double>::infinity());
    return;
  }
  slot_keys_.resize(kSlots, kMissingKey);
  slot_bins_.resize(kSlots, kRareBin);
  for (size_t i = 0; i < feature.keys.size(); ++i) {
    size_t slot = feature.keys[i] % kSlots;
    while (slot_keys_[slot] != kMissingKey) slot = (slot + 1) % kSlots;
    slot_keys_[slot] = feature.keys[i];
    slot_bins_[slot] = static_cast<uint8_t>(2 + i);
  }
}

inline uint8_t Binner::find(Key key, const Key* slot_keys, const uint8_t* slot_bins) {
  size_t slot = key % kSlots;
  // Zero if the slot holds this key or none: one branch that is seldom taken, not two that are.
  while (std::min(slot_keys[slot] ^ key, slot_keys[slot]) != 0) slot = (slot + 1) % kSlots;
  return slot_bins[slot];
}

void Binner::bin(std::span<const double> numbers, uint8_t* bins) const {
  bin_numbers(edges_, numbers, bins);
}

void Binner::bin(std::span<const Key> keys, uint8_t* bins) const {
  for (const Key key : keys)
    *bins++ = key == kMissingKey ? kMissingBin : find(key, slot_keys_.data(), slot_bins_.data());
}

void Binner::bin(const Batch& batch, size_t column, std::span<double> numbers,
                 uint8_t* bins) const {
  const size_t rows = batch.rows();
  if (!edges_.empty()) {
    if (const auto floats = batch.floats(column); !floats.empty())
      return bin_numbers(edges_, floats, bins);
    batch.numbers(column, numbers);
    bin_numbers(edges_, numbers.first(rows), bins);
    return;
  }
  const TextColumn text = batch.text(column);
  const Key* slot_keys = slot_keys_.data();
  const uint8_t* slot_bins = slot_bins_.data();
  for (size_t row = 0; row < rows; ++row) {
    if (text.is_missing(row)) {
      bins[row] = kMissingBin;
      continue;
    }
    bins[row] = find(key_of(text[row]), slot_keys, slot_bins);
  }
}

}  // namespace headrace
