// Chooses which items of a column of lists, or places of a column of vectors, become features.
#pragma once

#include <vector>

#include "data/scan.h"
#include "features/feature.h"

namespace headrace {

struct ItemFeatures {
  /// Both in the order of their items. Members have no text yet.
  std::vector<Feature> frequent;
  /// Those that are 0 in nearly all rows.
  std::vector<Feature> rare;
  /// How many more there would be without the limit.
  size_t left_out = 0;
};

/// Memory that `survey_items` needs on one thread, beside the source's own.
size_t item_survey_memory();

/// Reads this rank's `pieces`, and gives every rank the same features. `column` has their name and
/// role. They come from a sample of whole rows, picked by a hash of their number.
ItemFeatures survey_items(Context& context, Source& source, PieceRange pieces,
                          const Feature& column, size_t most_items);

}  // namespace headrace
