#include "features/feature.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>
#include <utility>

#include "core/text.h"
#include "features/bin_kernels.h"

namespace headrace {
namespace {

// Calls `visit(key, count)` for each distinct key.
template <class Visit>
void for_each_run(std::span<const Key> sorted, Visit visit) {
  for (size_t begin = 0, end = 0; begin < sorted.size(); begin = end) {
    while (end < sorted.size() && sorted[end] == sorted[begin]) ++end;
    visit(sorted[begin], end - begin);
  }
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

std::vector<double> edges_by_rank(std::span<const Key> sample) {
  const size_t heavy = sample.size() / (kMaxEdges + 1) + 1;
  size_t owed = 0;  // Edges beside heavy values, which light bins must not use up.
  bool after_heavy = false;
  size_t light_rows_left = 0;
  size_t runs_left = 0;
  for_each_run(sample, [&](Key, size_t count) {
    const bool is_heavy = count >= heavy;
    owed += (std::exchange(after_heavy, is_heavy) || is_heavy) && runs_left > 0 ? 1 : 0;
    light_rows_left += is_heavy ? 0 : count;
    ++runs_left;
  });
  std::vector<double> edges;
  Key last = kMissingKey;
  size_t in_bin = 0;
  for_each_run(sample, [&](Key key, size_t count) {
    const size_t edges_left = kMaxEdges - edges.size();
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

}  // namespace

std::vector<double> choose_edges(const ColumnSummary& summary) {
  if (!summary.distinct || summary.distinct->size() > kMaxEdges + 1) {
    return edges_by_rank(summary.sample);
  }
  std::vector<double> edges;
  Key last = kMissingKey;
  for (const auto& [key, text] : *summary.distinct) {
    if (last != kMissingKey) edges.push_back(edge_between(last, key));
    last = key;
  }
  return edges;
}

std::vector<Key> choose_categories(const ColumnSummary& summary) {
  std::vector<Key> keys;
  if (summary.distinct && summary.distinct->size() <= kMaxCategories) {
    for (const auto& [key, text] : *summary.distinct) keys.push_back(key);
    return keys;
  }
  using Run = std::pair<size_t, Key>;
  std::vector<Run> best;  // A heap with the rarest on top.
  for_each_run(summary.sample, [&](Key key, size_t count) {
    if (count < 2) return;
    best.emplace_back(count, key);
    std::ranges::push_heap(best, std::greater());
    if (best.size() <= kMaxCategories) return;
    std::ranges::pop_heap(best, std::greater());
    best.pop_back();
  });
  for (const Run& run : best) keys.push_back(run.second);
  std::ranges::sort(keys);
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
    const Key key = key_of(text[row]);
    size_t slot = key % kSlots;
    // Zero if the slot holds this key or none: one branch that is seldom taken, not two that are.
    while (std::min(slot_keys[slot] ^ key, slot_keys[slot]) != 0) slot = (slot + 1) % kSlots;
    bins[row] = slot_bins[slot];
  }
}

}  // namespace headrace
