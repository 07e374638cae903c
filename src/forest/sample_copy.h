// A round's sample, copied out of the table. Trees then grow on the copy, so a round takes one pass
// over all rows: it adds the last round's trees, computes the gradients and writes the next sample.
//
// Rows land in the order in which threads finish. Sums of codes are exact, so the trees are those
// that growing in place would give.
#pragma once

#include <atomic>
#include <memory>
#include <span>

#include "forest/gradients.h"

namespace headrace {

class SampleCopy {
 public:
  /// With room for a little more than that `share` of `table`, which must outlive this.
  SampleCopy(Context& context, const BinnedRows& table, size_t outputs, double share);

  static size_t row_bytes(const BinLayout& layout, size_t outputs);

  const BinnedRows& bins() const { return bins_; }
  /// The caller shares out their memory, again after they have grown.
  BlockStore& bin_store() const { return *bins_.store; }
  BlockStore& code_store() const { return *codes_; }

  /// Adds `trees`, which are none or a round, to `scores`, and copies the sample of `round`.
  /// Returns false if some rank had too little room. Then it has grown, and needs to be filled
  /// again, without the trees.
  bool fill(Tiler& tiler, Gradients& gradients, std::span<const Tree> trees, BlockStore& scores,
            uint64_t round);

  TreeGradients of(const Gradients& gradients, size_t output) const {
    return gradients.of(output, *codes_, bins_.capacity());
  }

 private:
  void make_stores(uint64_t rows);
  void copy_tile(const Tile& tile, const BinBlocks& blocks, const GradientCode* codes);

  Context& context_;
  const BinnedRows& table_;
  size_t outputs_;
  BinnedRows bins_;
  std::unique_ptr<BlockStore> codes_;  // Shaped [outputs, capacity].
  std::atomic<uint64_t> taken_ = 0;
};

}  // namespace headrace
