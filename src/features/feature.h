// How a column's values become one byte each.
#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <vector>

#include "core/bytes.h"
#include "data/batch.h"
#include "features/key_places.h"
#include "features/survey.h"

namespace headrace {

constexpr size_t kMaxBins = 256;
constexpr uint8_t kMissingBin = 0;
/// Of a categorical feature: the values that are too rare for a bin of their own, or unseen.
constexpr uint8_t kRareBin = 1;
constexpr size_t kMaxEdges = kMaxBins - 2;
constexpr size_t kMaxCategories = kMaxBins - 2;
/// A longer category keeps only this much of its text. Its key tells it apart.
constexpr size_t kMaxCategoryBytes = 256;

/// The values are stored.
enum class Role : uint8_t {
  kNumerical,
  kCategorical,
  kStatistic,  ///< A number that was learned for each frequent value of a category.
  kMember,     ///< 1 if a list holds an item, and otherwise 0.
  kComponent,  ///< One place of a vector, which is 0 where a sparse one leaves it out.
};

struct Feature {
  /// That of its column, which several features may share.
  std::string name;
  Role role = Role::kNumerical;
  /// Rising. A number is in bin 1 + (how many edges are below it).
  std::vector<double> edges;
  /// Category `i` is in bin 2 + i. A value is matched by its hash, in `keys`.
  std::vector<std::string> categories;
  std::vector<Key> keys;
  /// Of a statistic: the bin of each category instead. Other values are in kMissingBin.
  std::vector<uint8_t> key_bins;
  /// A member's key, or 1 more than a component's place.
  Key item = kMissingKey;
  /// Of a component: the places that every vector has, or 0 if they differ.
  uint64_t size = 0;
  /// A member's text, or which statistic it is.
  std::string detail;

  size_t bins() const { return 2 + (role == Role::kCategorical ? keys.size() : edges.size()); }
  bool is_item() const { return role >= Role::kMember; }
  /// For a number that is not NaN.
  uint8_t bin_of(double number) const;
  /// What people know it by: "tags[red]" or "vector[3]" for an item, and otherwise its name.
  std::string title() const;
  Reading reading() const { return role == Role::kNumerical ? Reading::kNumber : Reading::kText; }
  size_t memory_bytes() const;
};

/// Edges that give bins of about equal rows. A value that is frequent, or one of at most 255, gets
/// a bin of its own.
std::vector<double> choose_edges(const ColumnSummary& summary);
/// All the values if they are few, and otherwise the most frequent that the sample has twice.
std::vector<Key> choose_categories(const ColumnSummary& summary);
/// The `most` frequent values that the sample has twice.
std::vector<Key> repeating_values(const ColumnSummary& summary, size_t most);

/// Hands over the encoded features one by one, so that they are never in memory twice.
void write_features(std::span<const Feature> features,
                    const std::function<void(std::string_view)>& append);
std::vector<Feature> read_features(ByteReader& in);

/// A feature, laid out for speed. Thread-safe.
class Binner {
 public:
  explicit Binner(const Feature& feature);

  /// Fills `bins[0, batch.rows())`. `numbers` is room to work in, as long as the batch.
  void bin(const Batch& batch, size_t column, std::span<double> numbers, uint8_t* bins) const;
  /// The same for values that have been read, by the feature's role.
  void bin(std::span<const double> numbers, uint8_t* bins) const;
  void bin(std::span<const Key> keys, uint8_t* bins) const;

  static size_t memory_bytes(const Feature& feature);
  /// Of a numerical or categorical feature.
  static constexpr size_t kMostBytes = 13 * 1024;

 private:
  std::vector<double> edges_;  // Padded with infinity to a power of two.
  KeyPlaces places_;
  std::vector<uint8_t> bins_;  // By place.
};

}  // namespace headrace
