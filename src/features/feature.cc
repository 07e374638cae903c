#include "features/feature.h"

#include <algorithm>
#include <bit>
#include <limits>
#include <utility>

#include "core/search.h"
#include "core/text.h"
#include "features/bin_kernels.h"

namespace headrace {
namespace {

bool is_well_formed(const Feature& feature) {
  const auto out_of_order = [](double a, double b) { return !(a < b); };
  const auto is_a_bin = [&](uint8_t bin) { return bin < feature.bins(); };
  const bool is_statistic = feature.role == Role::kStatistic;
  return is_utf8(feature.name) && feature.role <= Role::kComponent &&
         feature.edges.size() <= kMaxEdges &&
         std::ranges::adjacent_find(feature.edges, out_of_order) == feature.edges.end() &&
         (is_statistic || feature.keys.size() <= kMaxCategories) &&
         feature.keys.size() == feature.categories.size() &&
         feature.key_bins.size() == (is_statistic ? feature.keys.size() : 0) &&
         std::ranges::all_of(feature.key_bins, is_a_bin) &&
         feature.is_item() == (feature.item != kMissingKey);
}

}  // namespace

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
  return repeating_values(summary, kMaxCategories);
}

std::vector<Key> repeating_values(const ColumnSummary& summary, size_t most) {
  std::vector<Key> keys;
  const KeyCounts counts = counts_of(summary.sample);
  VocabularyCut cut({.least_count = 2, .most_values = most});
  counts([&](Key, uint64_t rows) { cut.see(rows); });
  counts([&](Key key, uint64_t rows) {
    if (cut.admits(rows)) keys.push_back(key);
  });
  return keys;
}

uint8_t Feature::bin_of(double number) const {
  return static_cast<uint8_t>(1 + count_below<double>(edges, number));
}

std::string Feature::title() const {
  if (!is_item()) return name;
  return fmt::format("{}[{}]", name, role == Role::kMember ? detail : std::to_string(item - 1));
}

size_t Feature::memory_bytes() const {
  size_t bytes = sizeof(Feature) + name.size() + detail.size() + key_bins.size() +
                 edges.capacity() * sizeof(double) +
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
    if (feature.role > Role::kCategorical) {
      out.put(feature.key_bins);
      out.put(feature.item);
      out.put(feature.size);
      out.put(feature.detail);
    }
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
    if (feature.role > Role::kCategorical) {
      feature.key_bins = in.get_vector<uint8_t>();
      feature.item = in.get<Key>();
      feature.size = in.get<uint64_t>();
      feature.detail = in.get<std::string>();
    }
    in.expect(is_well_formed(feature), "a feature is malformed");
  }
  return features;
}

Binner::Binner(const Feature& feature) : places_(feature.keys), bins_(feature.key_bins) {
  if (feature.role == Role::kStatistic) {
    bins_.push_back(kMissingBin);
  } else if (feature.role == Role::kCategorical) {
    for (size_t i = 0; i < feature.keys.size(); ++i) bins_.push_back(static_cast<uint8_t>(2 + i));
    bins_.push_back(kRareBin);
  } else {
    edges_.assign(std::bit_ceil(feature.edges.size() + 1), std::numeric_limits<double>::infinity());
    std::ranges::copy(feature.edges, edges_.begin());
  }
}

size_t Binner::memory_bytes(const Feature& feature) {
  return sizeof(Binner) + 256 + 2 * feature.edges.size() * sizeof(double) +
         KeyPlaces::memory_bytes(feature.keys.size()) + 2 * feature.keys.size();
}

void Binner::bin(std::span<const double> numbers, uint8_t* bins) const {
  bin_numbers(edges_, numbers, bins);
}

void Binner::bin(std::span<const Key> keys, uint8_t* bins) const {
  for (const Key key : keys) *bins++ = key == kMissingKey ? kMissingBin : bins_[places_.find(key)];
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
  for (size_t row = 0; row < rows; ++row) {
    bins[row] = text.is_missing(row) ? kMissingBin : bins_[places_.find(key_of(text[row]))];
  }
}

}  // namespace headrace
