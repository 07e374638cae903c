// From sources to binned rows: two passes, or none if a cache has them.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "forest/labelled_rows.h"
#include "headrace/forest_options.h"
#include "model/label.h"

namespace headrace {

struct TrainingData {
  /// The dense ones, sorted by name, then any statistics, and then the sparse ones.
  std::vector<Feature> features;
  Label label;
  int weight_exponent = 0;
  /// Over all ranks.
  uint64_t all_rows = 0;
  /// What the learner will see of each column, by a description such as "column 'age'". These do
  /// not depend on files, formats or ranks.
  std::map<std::string, uint64_t> digests;
  /// For the user.
  std::vector<std::string> notes;
  std::vector<std::string> warnings;

  /// The training rows, then those of the validation data if there is any.
  std::vector<LabelledRows> tables;
  /// Until the statistics are made: the keys and the text of each large category.
  std::vector<Feature> vocabularies;
  Reservation reservation;

  /// Sets `reservation` to what the features and the vocabularies take, and `more`. Checks that
  /// `spared` is still left, so that the figure in an error does.
  void reserve(Budget& budget, size_t more, size_t spared);
  /// Moves rows to disk if that is needed to have `bytes` available, and some to spare.
  void make_room(Context& context, size_t bytes) const;

  /// For the features' edges, and for categories with short names.
  static size_t memory_bytes(size_t features) { return features * 16 * kKiB; }
};

std::string encode_feature(const Feature& feature);

/// What a learner wants of its data.
struct ReadingPlan {
  ForestOptions options;
  /// The least memory that it trains in, with that many features.
  std::function<size_t(size_t features)> needed_later;
  Objective objective = Objective::kUsual;
  /// If it is set, the data has no say in it.
  std::optional<Label> label;
  /// Whether rare items are stored as SparseBins.
  bool keeps_sparse = false;
  /// Of a vocabulary. With 0 there are none.
  size_t most_values = 0;
};

/// `validation` may be null. Before it reads a row it refuses a budget that is too small for
/// itself, or for what is needed later. Tells the user the roles of the columns.
TrainingData read_training_data(Context& context, Source& source, Source* validation,
                                const ReadingPlan& plan, const MakeStore& make_store);

/// Shows the notes and the warnings.
void announce(Context& context, const TrainingData& data);

}  // namespace headrace
