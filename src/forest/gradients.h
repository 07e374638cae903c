// The pass that turns scores into each round's gradient codes.
#pragma once

#include <array>
#include <vector>

#include "forest/gradient_code.h"
#include "forest/labelled_rows.h"
#include "forest/row_sampler.h"

namespace headrace {

/// One output's gradients, for a tree to fit.
struct TreeGradients {
  const BlockStore& codes;
  uint64_t first_code = 0;
  GradientScale scale;
  /// The gain, in units, that one free parameter earns by chance: mean g^2 over mean h.
  double noise = 0;
};

class Gradients {
 public:
  /// `all_rows` counts every rank's. The references must outlive this.
  Gradients(Context& context, const Label& label, const LabelledRows& rows, uint64_t all_rows,
            const SampleRule& rule, int workers);

  static size_t row_bytes(size_t outputs) {
    return LabelledRows::scored_row_bytes(outputs) + outputs * sizeof(GradientCode) +
           2 * sizeof(float);
  }
  static size_t bytes_per_worker(size_t outputs);

  /// Null, except for ranking. The caller shares out its memory.
  BlockStore* ranking_store() { return ranked_.get(); }

  /// Fills `codes`, shaped [outputs, rows]. They depend on `scores` and `round` alone, and not on
  /// earlier calls.
  void compute(Tiler& tiler, const BlockStore& scores, uint64_t round, BlockStore& codes);

  /// For a caller with a pass of its own, which cannot be for ranking. Returns the codes, shaped
  /// [outputs, rows of the tile], at the start of the tile's buffer.
  const GradientCode* encode_tile(const Tile& tile, const BlockStore& scores, uint64_t round);
  /// The right scales are known only after a pass. The last round's usually are the same, and if
  /// this returns false, the pass has to run again.
  bool settle();

  /// `codes` is shaped [outputs, capacity].
  TreeGradients of(size_t output, const BlockStore& codes, uint64_t capacity) const {
    return {codes, output * capacity, scales_[output], noise_[output]};
  }

 private:
  // Of one output. All are integers, so that ranks can merge them. The sums cover a sample.
  struct Spread {
    std::array<int64_t, 256> gradient_exponents;
    std::array<int64_t, 256> hessian_exponents;
    int64_t squared_gradients;
    int64_t hessians;
    LargestGradient largest;
  };

  void rank_groups(Tiler& tiler, const BlockStore& scores);
  void measure_spread(const GradientRun& run, size_t output, const GradientCode* codes,
                      Spread& spread) const;
  /// Returns whether the scale that was used is the one that the spread calls for.
  bool settle_scale(size_t output);

  Context& context_;
  const Label& label_;
  const LabelledRows& rows_;
  uint64_t all_rows_;
  uint64_t seed_;
  uint64_t spread_step_;
  RowSampler sampler_;
  size_t outputs_;
  std::unique_ptr<BlockStore> ranked_;  // The gradients and then the hessians, as floats.
  std::vector<GradientScale> scales_;
  std::vector<double> noise_;
  Buffer<Spread> spreads_;  // Shaped [workers, outputs].
  Buffer<float> floats_;    // Shaped [workers, 2, outputs, rows of a run].
};

}  // namespace headrace
