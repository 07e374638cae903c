#include "forest/binned_rows.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <mutex>

#include "core/math.h"
#include "data/vectors.h"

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

bool has_items(std::span<const Feature> features) {
  return std::ranges::any_of(features, &Feature::is_item);
}

// One pass of `bin_rows`.
class RowBinner {
 public:
  RowBinner(Context& context, Source& source, std::span<const Feature> features, BinnedRows& out,
            const BinningHooks& hooks, uint64_t first_row)
      : features_(features),
        runs_(runs_of(features, out.layout)),
        out_(out),
        hooks_(hooks),
        requests_(hooks.others),
        first_row_(first_row),
        has_items_(has_items(features)),
        spaces_(context.threads() * sizeof(Workspace)),
        opened_(context.threads()),
        spills_(out.store->bytes_in_memory() < out.store->size()) {
    for (size_t run = 0; run < runs_.size() && start_of(run) < out.layout.features; ++run)
      binners_.emplace_back(runs_[run]);
    for (const auto run : runs_) {
      requests_.push_back(request_for(source, input_of(run[0])));
      has_sizes_.push_back(run[0].size > 0 &&
                           !source.has_tag(requests_.back().index, kOpenEndedTag));
    }
  }

  const std::vector<ColumnRequest>& requests() const { return requests_; }

  void visit(const Batch& batch, int worker) {
    if (!hooks_.others.empty() && batch.first_column == 0) hooks_.on_others(batch, worker);
    for (size_t first = 0; first < batch.rows();) {
      const Batch slice = has_items_ ? item_slice(batch, first) : batch;
      bin_batch(slice, worker);
      first += slice.rows();
    }
  }

 private:
  // A column's values, for the features that share them.
  struct Opened {
    InputValues values;
    ItemsBySlot items;
  };

  size_t start_of(size_t run) const {
    return run < runs_.size() ? runs_[run].data() - features_.data() : features_.size();
  }

  void bin_batch(const Batch& batch, int worker) {
    Workspace& space = reinterpret_cast<Workspace*>(spaces_.data())[worker];
    auto& [values, items] = opened_[worker];
    const size_t others = hooks_.others.size();
    const size_t end = std::max(batch.first_column + batch.columns(), others) - others;
    const size_t begin = std::max(batch.first_column, others) - others;
    const size_t stride = out_.layout.stride;
    size_t unwritten = start_of(begin);
    for (size_t run = begin; run < end; ++run) {
      const size_t column = run + others - batch.first_column;
      const bool is_plain = runs_[run].size() == 1 && !runs_[run][0].is_item();
      values.numbers.clear();  // Lists have none.
      if (!is_plain) values.read(batch, column, input_of(runs_[run][0]).kind);
      if (has_sizes_[run]) check_size(runs_[run][0], values);
      if (run >= binners_.size()) {
        hooks_.on_sparse(start_of(run), batch, column, values);
        continue;
      }
      const ColumnBinner& binner = binners_[run];
      binner.sort_items(values, items);
      for (size_t i = 0, f = start_of(run); i < binner.size(); ++i, ++f) {
        uint8_t* bins = &space.columns[(f - unwritten) * kColumnBytes];
        is_plain ? binner[0].bin(batch, column, space.numbers, bins)
                 : binner.bin(i, values, items, {bins, batch.rows()});
        if (hooks_.on_bins) hooks_.on_bins(f, batch, column, bins, worker);
        if ((f + 1) % stride == 0 || f + 1 == std::min(start_of(end), out_.layout.features))
          write(batch, std::exchange(unwritten, f + 1), f + 1, space);
      }
    }
  }

  // Features `[first, end)`, which lie in one group.
  void write(const Batch& batch, size_t first, size_t end, Workspace& space) {
    const size_t stride = out_.layout.stride;
    // Threads may hold different columns of the same rows, and a spilled block is rewritten whole.
    std::unique_lock lock(piece_locks_[batch.piece % piece_locks_.size()], std::defer_lock);
    if (spills_) lock.lock();
    out_.store->edit<uint8_t>((first / stride * out_.rows + batch.first_row - first_row_) * stride,
                              batch.rows() * stride, space.block, [&](uint8_t* block) {
                                interleave(space.columns.data(), end - first, batch.rows(), stride,
                                           block + first % stride);
                              });
  }

  std::span<const Feature> features_;
  std::vector<std::span<const Feature>> runs_;
  BinnedRows& out_;
  const BinningHooks& hooks_;
  std::vector<ColumnRequest> requests_;
  std::vector<bool> has_sizes_;  // By run: whether its vectors must be as long as in training.
  uint64_t first_row_;
  bool has_items_;
  Pages spaces_;
  std::vector<Opened> opened_;
  bool spills_;
  std::vector<ColumnBinner> binners_;  // For the dense runs.
  std::array<std::mutex, 64> piece_locks_;
};

size_t bytes_per_thread(std::span<const Feature> features) {
  return sizeof(Workspace) + (has_items(features) ? kItemBytes : 2 * kMaxBatchRows * sizeof(Key));
}

size_t binner_bytes(std::span<const Feature> features) {
  size_t bytes = 0;
  for (const Feature& feature : features) bytes += Binner::memory_bytes(feature);
  return bytes;
}

}  // namespace

BinLayout::BinLayout(size_t features)
    : features(features),
      stride(features == 0 ? 4 : round_up(divide_up(features, divide_up(features, kMaxStride)), 4)),
      groups(divide_up(features, stride)) {}

std::shared_ptr<const uint8_t> BinnedRows::read_group(const Tile& tile, size_t group) const {
  return store->read<uint8_t>((group * capacity() + tile.first) * layout.stride,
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

std::vector<uint32_t> BinnedRows::sparse_among(const Tree& tree, size_t begin, size_t end) const {
  std::vector<uint32_t> found;
  for (size_t i = begin; i < end; ++i) {
    if (!tree.is_leaf(i) && tree.nodes()[i].feature >= layout.features)
      found.push_back(tree.nodes()[i].feature);
  }
  std::ranges::sort(found);
  found.erase(std::ranges::unique(found).begin(), found.end());
  return found;
}

void BinnedRows::read_filled(
    const Tile& tile, std::span<const uint32_t> wanted,
    const std::function<void(const BinBlocks&, size_t, size_t)>& visit) const {
  constexpr size_t kRows = SparseBins::kBlockRows;
  const size_t stride = layout.stride;
  const BinBlocks dense = read(tile);
  if (!sparse) return visit(dense, 0, tile.rows);
  // Laid out as more groups, so that they have the stride of the dense features.
  std::vector<uint8_t> zeros(round_up(wanted.size(), stride) * kRows);
  const auto place_of = [&](size_t i) { return i / stride * stride * kRows + i % stride; };
  for (size_t i = 0; i < wanted.size(); ++i) {
    for (size_t row = 0; row < kRows; ++row)
      zeros[place_of(i) + row * stride] = sparse->zero_bins[wanted[i] - layout.features];
  }
  BinBlocks blocks{.stride = stride};
  // A row at a leaf reads some feature too, and makes nothing of it.
  const std::array<uint8_t, kRows * kMaxStride> any{};
  blocks.columns.assign(layout.features + sparse->features(), any.data());
  for (size_t i = 0; i < wanted.size(); ++i) blocks.columns[wanted[i]] = &zeros[place_of(i)];
  std::vector<std::span<const SparseEntry>> found(wanted.size());
  // A feature's entries lie at about the same place in each block, and so can be fetched early.
  std::vector<size_t> places(wanted.size());
  for (size_t first = 0; first < tile.rows; first += kRows) {
    for (size_t f = 0; f < layout.features; ++f)
      blocks.columns[f] = dense.columns[f] + first * stride;
    const SparseBlock block = sparse->read(tile.first + first);
    for (size_t i = 0; i < wanted.size(); ++i) {
      const uint32_t* cells = &sparse->first_cells[wanted[i] - layout.features];
      uint8_t* column = &zeros[place_of(i)];
      found[i] = block.within(cells[0], cells[1], places[i]);
      places[i] = found[i].data() - block.entries.data();
      for (const int near : {-32, -16, 0, 16, 32})
        __builtin_prefetch(found[i].data() + block.entries.size() + near);
      for (const SparseEntry entry : found[i])
        column[SparseBins::row_of(entry) * stride] = SparseBins::cell_of(entry) - cells[0];
    }
    visit(blocks, first, std::min(kRows, tile.rows - first));
    for (size_t i = 0; i < wanted.size(); ++i) {
      uint8_t* column = &zeros[place_of(i)];
      for (const SparseEntry entry : found[i])
        column[SparseBins::row_of(entry) * stride] = sparse->zero_bins[wanted[i] - layout.features];
    }
  }
}

std::vector<std::span<const Feature>> runs_of(std::span<const Feature> features,
                                              const BinLayout& layout) {
  auto runs = by_column(features.first(layout.features));
  for (const auto run : by_column(features.subspan(layout.features))) runs.push_back(run);
  return runs;
}

size_t binning_least_memory(std::span<const Feature> features) {
  return binner_bytes(features) + bytes_per_thread(features);
}

size_t binning_least_memory(size_t features) {
  return features * Binner::kMostBytes + bytes_per_thread({});
}

void bin_rows(Context& context, Source& source, PieceRange pieces,
              std::span<const Feature> features, BinnedRows& out, const BinningHooks& hooks) {
  const Reservation tables = context.budget().reserve(binner_bytes(features), "bin the rows");
  RowBinner binner(context, source, features, out, hooks, rows_of(source, pieces).first_row);
  scan(context, source, pieces, binner.requests(), hooks.others.size(),
       bytes_per_thread(features) + hooks.bytes_per_thread,
       [&](const Batch& batch, int worker) { binner.visit(batch, worker); });
}

}  // namespace headrace
