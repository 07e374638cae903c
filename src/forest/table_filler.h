// The pass that turns a source into LabelledRows, once its features are chosen.
#pragma once

#include "forest/training_data.h"
#include "model/validation.h"

namespace headrace {

/// Memory that `fill_table` needs on one thread, beside the source's own and that of `bin_rows`.
size_t filling_least_memory();

/// Fills the stores that `data.tables[index]` has, makes those of its sparse bins, and enters its
/// digests. The training table also gives categories and members their text. `split` is null unless
/// the table has `held_out`.
void fill_table(Context& context, Source& source, TrainingData& data, size_t index,
                const Weights& weights, const ColumnSplit* split, const MakeStore& make_store);

}  // namespace headrace
