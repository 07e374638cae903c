// Decoded runs, in blocks that can be read in any order. Files allow no such reading.
#pragma once

#include <map>
#include <memory>
#include <span>
#include <vector>

#include "data/loader/cursor.h"
#include "storage/block_store.h"

namespace headrace {

/// Where one stream lies in a block.
struct BlockCells {
  const std::byte* values = nullptr;
  const int64_t* offsets = nullptr;
  /// The bytes that a row takes, unless the stream is ragged. Of a row of 8 bytes, upper ones that
  /// are 0 throughout the block are left out; a whole word can still be loaded at any row.
  size_t width = 0;
};

/// Keeps blocks in `memory` while that lasts, and then in scratch. All that it is given must
/// outlive it. `hold` needs the cache alone; the rest may run concurrently.
class BlockCache {
 public:
  BlockCache(const Source& source, const LoaderLayout& layout, std::span<const ColumnGroup> groups,
             size_t memory);

  /// What a cache takes beside `memory` to hold that many rows.
  static size_t index_bytes(uint64_t rows, size_t groups);

  /// Decodes those of `runs` that it lacks, on `workers` threads whose readers hold `reader_bytes`
  /// each. Other runs then go, unless memory has room for all. An error leaves none half done.
  void hold(Context& context, std::span<const RowRange> runs, int workers, size_t reader_bytes);

  size_t largest_block() const { return largest_block_; }

  /// One group of columns of one block.
  struct Extent {
    const BlockStore* slab = nullptr;
    size_t offset = 0;
    size_t size = 0;

    bool is_in_memory() const { return slab->bytes_in_memory() > 0; }
  };
  /// One for each group. The block's run must be held.
  std::span<const Extent> find(const Block& block) const;

  /// Fills `out[i * stride]` for each stream of the group. Copies to `buffer`, which must have
  /// room, unless the extent is in memory.
  static void open(const Extent& extent, const ColumnGroup& group, size_t rows,
                   std::span<std::byte> buffer, BlockCells* out, size_t stride);

 private:
  class Fill;
  struct Run {
    RowRange rows;
    std::vector<Extent> extents;  // Block after block.
    std::vector<std::shared_ptr<BlockStore>> slabs;
  };

  const Source& source_;
  const LoaderLayout& layout_;
  std::span<const ColumnGroup> groups_;
  Budget budget_;
  std::map<uint64_t, Run> runs_;  // By first row.
  double row_bytes_;              // The mean so far.
  size_t largest_block_ = 1;
};

}  // namespace headrace
