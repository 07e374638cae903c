// What the models of both forest learners share: features that become bins, and trees over those.
#pragma once

#include <mutex>
#include <span>
#include <vector>

#include "forest/binned_rows.h"
#include "forest/column_binner.h"
#include "forest/compact_tree.h"
#include "model/predictor.h"

namespace headrace {

class TreeModel : public Predictor {
 public:
  /// Trees use only the first `used` features, and only those are read. Among them, those of one
  /// column are next to each other.
  TreeModel(ModelInfo info, std::vector<Feature> features, size_t used);

  std::span<const Feature> features() const { return features_; }
  std::span<const Feature> used_features() const { return features().first(used_); }

  /// An output is its initial score plus the sum of its trees, or their mean if this is true.
  /// Sums are the scores of `predict_row`. Means are a value less the label's offset, the
  /// probability of the second of two classes, or that of each of more.
  virtual bool averages() const = 0;
  /// One for each output.
  virtual std::span<const float> initial_scores() const = 0;
  virtual size_t num_trees() const = 0;
  /// Thread-safe. It may come from a file, and then costs memory only while it is held.
  virtual CompactTree tree(size_t index) const = 0;

  const std::vector<InputColumn>& inputs() const final { return inputs_; }
  size_t bytes_per_row() const override { return BinLayout(used_).row_bytes(); }
  bool mark_known(const std::string& column, std::span<const Key> keys,
                  std::span<uint8_t> known) const final;
  /// Adds `features`.
  void describe(Json& description) const override;

  /// The used features of `pieces`, in memory as far as `least_memory` leaves room.
  BinnedRows bin(Context& context, Source& source, PieceRange pieces) const;
  /// The same for rows as `score_few` takes them, shaped [rows, few_stride()].
  std::vector<uint8_t> bin_few(size_t rows, std::span<const InputValues> values) const;
  size_t few_stride() const { return round_up(std::max<size_t>(used_, 1), 4); }

 private:
  std::vector<Feature> features_;
  size_t used_;
  std::vector<InputColumn> inputs_;  // Those that are read come first.
  // Made by the first call that needs them.
  mutable std::once_flag laid_out_;
  mutable std::vector<ColumnBinner> binners_;
};

}  // namespace headrace
