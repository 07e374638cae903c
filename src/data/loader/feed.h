// Makes a loader's batches, several at a time. It divides the budget, and chooses between reading
// straight into batches and going through a cache. Neither changes what a batch holds.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "data/loader/block_cache.h"

namespace headrace {

/// Lasts from epoch to epoch. `source` and `options` must outlive it.
class Feed {
 public:
  /// Takes what the budget has available. Throws a ResourceError if that is too little. If its
  /// batches `are_staged` for a GPU, it leaves room for that.
  Feed(Context& context, Source& source, const LoaderOptions& options, int ranks,
       bool are_staged = false);

  /// One pass over the rows. The feed and the context must outlive it.
  class Epoch {
   public:
    Epoch(Feed& feed, Context& context, uint64_t epoch);

    /// How many steps to `take` next.
    size_t steps_at_once() const;
    /// The batches of the first steps: at least one, and all unless ragged rows are too long for
    /// that. Steps ascend, within a call and from one to the next.
    std::vector<LoaderBatch> take(std::span<const Step> steps);

   private:
    std::vector<BatchCells> read_directly(std::span<const Step> steps);
    size_t steps_that_fit(const Picks& picks) const;

    Feed& feed_;
    Context& context_;
    std::unique_ptr<RowOrder> order_;
    std::vector<RowCursor> cursors_;
  };

 private:
  bool plan_direct(const Context& context, size_t room);
  void plan_cache(Context& context, size_t other_bytes);
  // One is made while another waits. Stacking copies the one that is made.
  size_t chunks_at_once() const { return options_.stack.empty() ? 2 : 3; }
  size_t step_bytes(double row_bytes) const;

  Source& source_;
  const LoaderOptions& options_;
  LoaderLayout layout_;
  std::vector<ColumnGroup> groups_;
  size_t batch_rows_;
  size_t most_steps_ = 1;
  size_t chunk_bytes_ = 0;   // For the steps that are taken at once.
  size_t reader_bytes_ = 0;  // Of one reader or, without a cache, of all.
  int workers_ = 1;
  std::optional<double> row_bytes_;  // Unknown for ragged streams, until some rows are seen.
  std::shared_ptr<RecyclingPool> pool_;
  std::optional<BlockCache> cache_;
};

}  // namespace headrace
