#include "forest/tiler.h"

#include <algorithm>

#include "core/math.h"

namespace headrace {
namespace {

// Large enough that mapping a tile from a file costs little beside the work on it.
constexpr size_t kBestTileBytes = 4 * kMiB;
constexpr size_t kRowStep = 256;
constexpr size_t kFewestRowsToShare = 2048;
constexpr std::string_view kPurpose = "pass over the rows";

size_t least_tile_bytes(size_t widest_row) {
  return round_up(std::max(256 * kKiB, kRowStep * widest_row), 4 * kKiB);
}

// A block that is mapped is rounded to whole pages, at both ends. A row has one for every 4 bytes
// at most, so the blocks of a least tile can take several times their size.
size_t slack(size_t widest_row) { return std::min<size_t>(widest_row / 4 + 4, 2048) * 8 * kKiB; }

}  // namespace

size_t Tiler::least_memory(size_t widest_row) {
  return 2 * least_tile_bytes(widest_row) + slack(widest_row);
}

Tiler::Tiler(Context& context, size_t memory, size_t widest_row)
    : context_(context), workers_(context.workers_within(memory, least_memory(widest_row))) {
  const size_t share = memory / workers_ - std::min(memory / workers_, slack(widest_row));
  tile_bytes_ = std::max(least_tile_bytes(widest_row),
                         std::min(kBestTileBytes, share / 2 / (4 * kKiB) * (4 * kKiB)));
  blocks_ = context.budget().reserve(workers_ * (tile_bytes_ + slack(widest_row)), kPurpose);
  buffers_ = {context.budget(), workers_ * tile_bytes_, kPurpose};
}

void Tiler::run(uint64_t rows, size_t bytes_per_row,
                const std::function<void(const Tile&)>& visit) {
  // Several tiles for each worker even out their speeds.
  const uint64_t share = round_up(divide_up(rows, size_t{8} * workers_), kRowStep);
  const size_t tile_rows = std::min<uint64_t>(tile_bytes_ / bytes_per_row / kRowStep * kRowStep,
                                              std::max<uint64_t>(share, kFewestRowsToShare));
  context_.parallel_for(divide_up(rows, tile_rows), workers_, [&](size_t i, int worker) {
    const uint64_t first = i * tile_rows;
    visit({first, std::min<uint64_t>(tile_rows, rows - first), worker,
           buffers_.span().subspan(worker * tile_bytes_, tile_bytes_)});
  });
}

}  // namespace headrace
