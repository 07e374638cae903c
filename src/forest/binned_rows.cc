#include "forest/binned_rows.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <mutex>

#include "core/math.h"

namespace headrace {
namespace {

// Not a multiple of 4 KiB, or the columns would compete for the same cache sets.
constexpr size_t kColumnBytes = kMaxBatchRows + 64;

struct Workspace {
  std::array<double, kMaxBatchRows> numbers;
  std::array<uint8_t, kMaxStride * kColumnBytes> columns;
  std::array<std::byte, kMaxStride * kMaxBatchRows> block;
};

// Rows whose output stays in the first-level cache.
constexpr size_t kRun = 256;
static_assert(kMaxBatchRows % kRun == 0);

// Four columns make a word for each row, so that there are a quarter as many scattered stores.
void interleave_four(const uint8_t* __restrict columns, size_t rows, size_t stride, uint8_t* out) {
  std::array<uint8_t, 4 * kRun> words;
  for (size_t row = 0; row < kRun; ++row) {
#pragma GCC unroll 4
    for (size_t c = 0; c < 4; ++c) words[4 * row + c] = columns[c * kColumnBytes + row];
  }
#pragma GCC unroll 4
  for (size_t row = 0; row < rows; ++row) std::memcpy(out + row * stride, &words[4 * row], 4);
}

void interleave(const uint8_t* columns, size_t width, size_t rows, size_t stride, uint8_t* out) {
  for (size_t first = 0; first < rows; first += kRun) {
    const size_t end = std::min(rows, first + kRun);
    size_t c = 0;
    for (; c + 4 <= width; c += 4) {
      interleave_four(columns + c * kColumnBytes + first, end - first, stride,
                      out + first * stride + c);
    }
    for (; c < width; ++c) {
      const uint8_t* column = columns + c * kColumnBytes;
#pragma GCC unroll 4
      for (size_t row = first; row < end; ++row) out[row * stride + c] = column[row];
    }
  }
}

}  // namespace

BinLayout::BinLayout(size_t features)
    : features(features),
      stride(features == 0 ? 4 : round_up(divide_up(features, divide_up(features, kMaxStride)), 4)),
      groups(divide_up(features, stride)) {}

std::shared_ptr<const uint8_t> BinnedRows::read_group(const Tile& tile, size_t group) const {
  return store->read<uint8_t>((group * rows + tile.first) * layout.stride,
                              tile.rows * layout.stride);
}

BinBlocks BinnedRows::read(const Tile& tile) const {
  BinBlocks blocks{.stride = layout.stride};
  blocks.columns.reserve(layout.features);
  for (size_t group = 0; group < layout.groups; ++group) {
    const uint8_t* bins = blocks.groups.emplace_back(read_group(tile, group)).get();
    for (size_t i = 0; i < layout.width(group); ++i) blocks.columns.push_back(bins + i);
  }
  return blocks;
}

size_t binning_least_memory(std::span<const Feature> features) {
  size_t bytes = sizeof(Workspace);
  for (const Feature& feature : features) bytes += Binner::memory_bytes(feature);
  return bytes;
}

size_t binning_least_memory(size_t features) {
  return features * Binner::kMostBytes + sizeof(Workspace);
}

void bin_rows(Context& context, Source& source, PieceRange pieces,
              std::span<const Feature> features, BinnedRows& out, const BinningHooks& hooks) {
  const Reservation tables =
      context.budget().reserve(features.size() * Binner::kMostBytes, "bin the rows");
  const std::vector<Binner> binners(features.begin(), features.end());
  std::vector<ColumnRequest> columns = hooks.others;
  for (const Feature& feature : features) {
    columns.push_back({source.index_of(feature.name, "feature"), feature.reading()});
  }
  const size_t others = hooks.others.size();
  const size_t stride = out.layout.stride;
  const uint64_t first_row = rows_of(source, pieces).first_row;
  const Pages spaces(context.threads() * sizeof(Workspace));
  // Threads may hold different columns of the same rows, and a spilled block is rewritten whole.
  std::array<std::mutex, 64> piece_locks;
  const bool spills = out.store->bytes_in_memory() < out.store->size();

  const auto visit = [&](const Batch& batch, int worker) {
    Workspace& space = reinterpret_cast<Workspace*>(spaces.data())[worker];
    if (others > 0 && batch.first_column == 0) hooks.on_others(batch, worker);
    const size_t end = batch.first_column + batch.columns() - others;
    for (size_t first = std::max(batch.first_column, others) - others; first < end;) {
      const size_t group = first / stride;
      const size_t width = std::min(end, (group + 1) * stride) - first;
      for (size_t i = 0; i < width; ++i) {
        const size_t column = first + i + others - batch.first_column;
        uint8_t* bins = &space.columns[i * kColumnBytes];
        binners[first + i].bin(batch, column, space.numbers, bins);
        if (hooks.on_bins) hooks.on_bins(first + i, batch, column, bins, worker);
      }
      std::unique_lock lock(piece_locks[batch.piece % piece_locks.size()], std::defer_lock);
      if (spills) lock.lock();
      out.store->edit<uint8_t>((group * out.rows + batch.first_row - first_row) * stride,
                               batch.rows() * stride, space.block, [&](uint8_t* block) {
                                 interleave(space.columns.data(), width, batch.rows(), stride,
                                            block + first % stride);
                               });
      first += width;
    }
  };
  scan(context, source, pieces, columns, others, sizeof(Workspace) + hooks.bytes_per_thread, visit);
}

}  // namespace headrace
