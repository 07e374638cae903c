// A table as a network's batches hold it, computed as it is read.
#pragma once

#include <memory>
#include <optional>

#include "model/validation.h"
#include "neural/neural_data.h"

namespace headrace {

/// Which rows are held out, and what they weigh.
struct RowRoles {
  std::optional<Weights> weights;
  std::optional<ColumnSplit> split;
  /// Without a `split`. 1 holds out all rows.
  double held_out_ratio = 0;
  uint64_t seed = 0;
};

/// Has the `EncodedColumn`s after a column for each feature: scaled numbers, keys or lists of keys.
/// `source` must be prepared. Those columns are the last that it has.
std::shared_ptr<Source> encode_source(const std::shared_ptr<Source>& source,
                                      const NeuralSchema& schema, const RowRoles& roles);

}  // namespace headrace
