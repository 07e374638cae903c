// This rank's share of each batch of an encoded source, through the Loader's feed.
#pragma once

#include <deque>
#include <optional>

#include "data/loader/feed.h"
#include "neural/examples.h"
#include "neural/neural_data.h"

namespace headrace {

/// Views, valid until the next batch is taken.
struct EncodedBatch {
  size_t rows = 0;
  std::vector<FeatureValues> features;
  const float* targets = nullptr;
  const float* weights = nullptr;
  const uint8_t* held_out = nullptr;

  std::vector<uint32_t> rows_where(bool is_held_out) const;
};

/// A batch holds the same rows, over all ranks, however many those are.
class EncodedBatches {
 public:
  /// Keeps `bytes` of the budget or, if it cannot do with that, all but `spared`. The references
  /// must outlive it.
  EncodedBatches(Context& context, const NeuralData& data, Source& source, int64_t batch_size,
                 int64_t seed, size_t bytes, size_t spared);

  /// In an epoch.
  uint64_t size() const { return steps_.size(); }
  /// Quickest if it follows the one before.
  EncodedBatch take(uint64_t epoch, uint64_t step);

 private:
  void plan(Source& source, size_t bytes);

  Context& context_;
  const NeuralInputs& inputs_;
  LoaderOptions options_;
  Steps steps_;
  Reservation reservation_;
  std::optional<Feed> feed_;
  std::optional<Feed::Epoch> epoch_;
  std::pair<uint64_t, uint64_t> next_;
  std::deque<LoaderBatch> waiting_;
  LoaderBatch held_;
};

}  // namespace headrace
