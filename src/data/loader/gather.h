// From the blocks of a cache to batches.
#pragma once

#include <span>
#include <vector>

#include "data/loader/block_cache.h"

namespace headrace {

/// What each thread of `gather` holds, unless one block is larger.
constexpr size_t kGatherBytes = 4 * kMiB;

/// The batches of `picks`, whose runs the cache holds.
std::vector<BatchCells> gather(Context& context, int workers, const BlockCache& cache,
                               const LoaderLayout& layout, std::span<const ColumnGroup> groups,
                               const Picks& picks, arrow::MemoryPool* pool);

}  // namespace headrace
