// Passes over all rows. A tile is as many consecutive rows as one thread holds at once; since all
// sums are integers, how rows are cut into tiles changes no result.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>

#include "runtime/context.h"

namespace headrace {

struct Tile {
  uint64_t first = 0;  ///< Counted from this rank's first row.
  size_t rows = 0;
  int worker = 0;
  /// The worker's own, with `bytes_per_row` for each row.
  std::span<std::byte> buffer;
};

class Tiler {
 public:
  /// Takes at most `memory`, or the least that it needs. `widest_row` bounds `bytes_per_row`.
  Tiler(Context& context, size_t memory, size_t widest_row);

  static size_t least_memory(size_t widest_row);

  /// `bytes_per_row` covers every block that `visit` opens for a tile.
  void run(uint64_t rows, size_t bytes_per_row, const std::function<void(const Tile&)>& visit);

  int workers() const { return workers_; }
  void limit_workers(int workers) { workers_ = std::min(workers_, workers); }

 private:
  Context& context_;
  int workers_;
  size_t tile_bytes_;
  Reservation blocks_;
  Buffer<std::byte> buffers_;
};

}  // namespace headrace
