// From sources to what a network trains on: one pass that samples the numbers, and one that checks
// the labels. Ids need none.
#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "core/json.h"
#include "headrace/wide_and_deep.h"
#include "model/label.h"
#include "neural/inputs.h"

namespace headrace {

/// What stays the same when a model goes on learning.
struct NeuralSchema {
  NeuralInputs inputs;
  Label label;
  /// A network's scores are in this unit of a regression's label.
  double score_unit = 1;
};

/// The columns of an encoded source that follow the features. Their names are their numbers.
enum EncodedColumn : uint8_t { kTargetColumn, kWeightColumn, kHeldOutColumn, kAnswerColumns };

struct NeuralData {
  NeuralSchema schema;
  uint64_t rows = 0;
  /// Makes the mean weight of the training rows 1.
  double weight_scale = 1;
  std::vector<float> initial_scores;
  /// What a checkpoint must have been made from.
  std::shared_ptr<Json> identity;

  /// Encoded. The second is that of the validation data, if there is any.
  std::vector<std::shared_ptr<Source>> sources;
  std::vector<std::string> columns;
};

/// Fills in those `options` that concern the label and validation. `validation` may be null, and so
/// may `inherited`, which is that of a model to go on from. With `digests` it reads every value.
NeuralData prepare_neural_data(Context& context, const Dataset& data, const Dataset* validation,
                               WideAndDeepOptions& options, const NeuralSchema* inherited,
                               bool digests);

}  // namespace headrace
