// Taking each batch's rows in turn would miss the CPU's cache at every value. So the work goes by
// bundles of blocks: one stream of a bundle fits that cache, and serves all batches before the
// next.
#include "data/loader/gather.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <numeric>

#include "data/loader/word_kernels.h"
#include "runtime/context.h"

namespace headrace {
namespace {

constexpr size_t kMostBundleBlocks = 64;
// With fewer of its rows wanted than one in this many, a bundle is not worth unpacking.
constexpr size_t kRowsPerMove = 8;

struct Move {
  uint32_t from = 0;  // A block of the bundle, times kBlockRows, plus a row.
  uint32_t to = 0;    // A row of the batch.

  size_t block() const { return from >> kBlockBits; }
  size_t row() const { return from % kBlockRows; }
};

struct Bundle {
  std::span<const Block> blocks;
  uint64_t used = 0;  // A bit for each block.
  std::vector<Move> moves;
  std::vector<uint32_t> ends;  // Of each batch's moves.

  bool is_dense() const { return moves.size() * kRowsPerMove >= blocks.size() * kBlockRows; }
};

std::vector<Bundle> make_bundles(const Picks& picks, size_t most_blocks) {
  std::vector<Bundle> bundles;
  std::vector<uint32_t> bundle_of;
  for (size_t i = 0; i < picks.windows.size(); ++i) {
    const size_t end = i + 1 < picks.windows.size() ? picks.windows[i + 1] : picks.blocks.size();
    for (size_t first = picks.windows[i]; first < end; first += most_blocks) {
      const size_t count = std::min(most_blocks, end - first);
      bundle_of.insert(bundle_of.end(), count, bundles.size());
      bundles.push_back({std::span(picks.blocks).subspan(first, count)});
    }
  }
  std::vector<uint32_t> counts(bundles.size());
  for (const uint32_t pick : picks.rows) ++counts[bundle_of[pick >> kBlockBits]];
  for (size_t i = 0; i < bundles.size(); ++i) bundles[i].moves.reserve(counts[i]);
  size_t begin = 0;
  for (const size_t end : picks.ends) {
    for (size_t i = begin; i < end; ++i) {
      Bundle& bundle = bundles[bundle_of[picks.rows[i] >> kBlockBits]];
      const auto first = static_cast<uint32_t>(bundle.blocks.data() - picks.blocks.data());
      const Move move{picks.rows[i] - first * kBlockRows, static_cast<uint32_t>(i - begin)};
      bundle.moves.push_back(move);
      bundle.used |= uint64_t{1} << move.block();
    }
    for (Bundle& bundle : bundles) bundle.ends.push_back(bundle.moves.size());
    begin = end;
  }
  std::erase_if(bundles, [](const Bundle& bundle) { return bundle.used == 0; });
  return bundles;
}

template <class Word>
Word load(const BlockCells& block, size_t row) {
  Word word = 0;
  std::memcpy(&word, block.values + row * (sizeof word == 8 ? block.width : sizeof word),
              sizeof word);
  return sizeof word == 8 ? word & UINT64_MAX >> (64 - 8 * block.width) : word;
}

// Memory is far quicker in order than at random, so the rows first come into the CPU's cache.
template <class Word>
void unpack(const Bundle& bundle, const BlockCells* from, Word* __restrict words) {
  for (size_t i = 0; i < bundle.blocks.size(); ++i, words += kBlockRows) {
    const BlockCells block = from[i];
    const size_t rows = block.values != nullptr ? bundle.blocks[i].rows().count : 0;
    if (block.width == sizeof(Word)) {
      std::memcpy(words, block.values, rows * sizeof(Word));
      continue;
    }
#pragma GCC unroll 8
    for (size_t row = 0; row < rows; ++row) words[row] = load<Word>(block, row);
  }
}

template <class Word>
void move_unpacked(std::span<const Move> moves, const Word* __restrict words, Word* __restrict to) {
  if (moves.back().to - moves.front().to + 1 != moves.size()) {
    for (const Move move : moves) to[move.to] = words[move.from];
    return;
  }
  std::array<Word, kBlockRows> run;
  for (size_t first = 0; first < moves.size(); first += run.size()) {
    const size_t count = std::min(run.size(), moves.size() - first);
#pragma GCC unroll 8
    for (size_t i = 0; i < count; ++i) run[i] = words[moves[first + i].from];
    copy_past_cache(reinterpret_cast<std::byte*>(to + moves[first].to),
                    reinterpret_cast<const std::byte*>(run.data()), count * sizeof(Word));
  }
}

void move_rows(std::span<const Move> moves, const BlockCells* from, size_t bytes, std::byte* to) {
  for (const Move move : moves) {
    std::memcpy(to + move.to * bytes, from[move.block()].values + move.row() * bytes, bytes);
  }
}

// Leaves each row's length where its end will be.
void move_lengths(std::span<const Move> moves, const BlockCells* from, Cells& to) {
  auto* offsets = to.offsets->mutable_data_as<int64_t>();
  for (const Move move : moves) {
    const int64_t* row = from[move.block()].offsets + move.row();
    offsets[move.to + 1] = row[1] - row[0];
  }
}

void move_items(std::span<const Move> moves, const BlockCells* from, size_t size, Cells& to) {
  const auto* offsets = to.offsets->data_as<int64_t>();
  for (const Move move : moves) {
    const BlockCells& block = from[move.block()];
    const int64_t* row = block.offsets + move.row();
    std::memcpy(to.values->mutable_data() + offsets[move.to] * size, block.values + row[0] * size,
                (row[1] - row[0]) * size);
  }
}

class Gatherer {
 public:
  Gatherer(const BlockCache& cache, std::span<const ColumnGroup> groups,
           std::vector<BatchCells>& batches)
      : cache_(cache), groups_(groups), batches_(batches) {}

  /// The first pass moves all but the items of ragged streams, and the second those.
  void move(const Bundle& bundle, size_t group_index, bool is_second_pass) {
    const ColumnGroup& group = groups_[group_index];
    open(bundle, group_index);
    for (size_t i = 0; i < group.streams.size(); ++i) {
      const Stream& stream = group.streams[i];
      const BlockCells* from = &cells_[i * bundle.blocks.size()];
      const size_t index = group.first_stream() + i;
      if (stream.is_ragged()) {
        for_each_batch(bundle, index, [&](std::span<const Move> moves, Cells& to) {
          is_second_pass ? move_items(moves, from, size_of(stream.type), to)
                         : move_lengths(moves, from, to);
        });
      } else if (!is_second_pass) {
        move_fixed(bundle, from, index, stream.row_bytes());
      }
    }
    finish_copies();
  }

 private:
  template <class Use>
  void for_each_batch(const Bundle& bundle, size_t stream, Use use) {
    size_t begin = 0;
    for (size_t batch = 0; batch < batches_.size(); begin = bundle.ends[batch++]) {
      if (bundle.ends[batch] == begin) continue;
      use(std::span(bundle.moves).subspan(begin, bundle.ends[batch] - begin),
          batches_[batch][stream]);
    }
  }

  void move_fixed(const Bundle& bundle, const BlockCells* from, size_t stream, size_t bytes) {
    if (bytes == 8) return move_words<uint64_t>(bundle, from, stream);
    if (bytes == 4) return move_words<uint32_t>(bundle, from, stream);
    if (bytes == 1) return move_words<uint8_t>(bundle, from, stream);
    for_each_batch(bundle, stream, [&](std::span<const Move> moves, Cells& to) {
      move_rows(moves, from, bytes, to.values->mutable_data_as<std::byte>());
    });
  }

  template <class Word>
  void move_words(const Bundle& bundle, const BlockCells* from, size_t stream) {
    const size_t rows = bundle.blocks.size() * kBlockRows;
    const bool unpacks = bundle.is_dense();
    if (unpacks && words_.size() < rows * sizeof(Word)) words_.resize(rows * sizeof(Word));
    auto* words = reinterpret_cast<Word*>(words_.data());
    if (unpacks) unpack(bundle, from, words);
    for_each_batch(bundle, stream, [&](std::span<const Move> moves, Cells& cells) {
      Word* to = cells.values->mutable_data_as<Word>();
      if (unpacks) return move_unpacked(moves, words, to);
      for (const Move move : moves) to[move.to] = load<Word>(from[move.block()], move.row());
    });
  }

  void open(const Bundle& bundle, size_t group) {
    const size_t count = bundle.blocks.size();
    cells_.assign(groups_[group].streams.size() * count, {});
    size_t copied = 0;
    extents_.assign(count, nullptr);
    for (size_t i = 0; i < count; ++i) {
      if ((bundle.used >> i & 1) == 0) continue;
      extents_[i] = &cache_.find(bundle.blocks[i])[group];
      copied += extents_[i]->is_in_memory() ? 0 : extents_[i]->size;
    }
    for (size_t i = 0; i < count && bundle.is_dense(); ++i) {
      if (extents_[i] != nullptr && extents_[i]->is_in_memory()) prefetch(*extents_[i]);
    }
    if (buffer_.size() < copied) buffer_.resize(copied);
    std::span room(buffer_);
    for (size_t i = 0; i < count; ++i) {
      if (extents_[i] == nullptr) continue;
      BlockCache::open(*extents_[i], groups_[group], bundle.blocks[i].rows().count, room,
                       &cells_[i], count);
      if (!extents_[i]->is_in_memory()) room = room.subspan(extents_[i]->size);
    }
  }

  static void prefetch(const BlockCache::Extent& extent) {
    const std::span<const std::byte> bytes = extent.slab->view(extent.offset, extent.size, {});
    for (size_t at = 0; at < bytes.size(); at += 64) __builtin_prefetch(&bytes[at], 0, 2);
  }

  const BlockCache& cache_;
  std::span<const ColumnGroup> groups_;
  std::vector<BatchCells>& batches_;
  std::vector<const BlockCache::Extent*> extents_;
  std::vector<BlockCells> cells_;  // Stream after stream, each for all blocks.
  std::vector<std::byte> buffer_;
  std::vector<std::byte> words_;
};

std::vector<BatchCells> allocate_batches(const LoaderLayout& layout, const Picks& picks,
                                         arrow::MemoryPool* pool) {
  std::vector<BatchCells> batches;
  size_t begin = 0;
  for (const size_t end : picks.ends) {
    const size_t rows = end - std::exchange(begin, end);
    BatchCells& batch = batches.emplace_back(layout.streams.size());
    for (size_t i = 0; i < batch.size(); ++i) {
      const Stream& stream = layout.streams[i];
      if (stream.is_ragged()) batch[i].offsets = allocate_cells((rows + 1) * sizeof(int64_t), pool);
      if (!stream.is_ragged()) batch[i].values = allocate_cells(rows * stream.row_bytes(), pool);
    }
  }
  return batches;
}

void allocate_items(const LoaderLayout& layout, BatchCells& batch, arrow::MemoryPool* pool) {
  for (size_t i = 0; i < batch.size(); ++i) {
    if (!layout.streams[i].is_ragged()) continue;
    const std::span<int64_t> offsets(batch[i].offsets->mutable_data_as<int64_t>(),
                                     batch[i].offsets->size() / sizeof(int64_t));
    offsets[0] = 0;
    std::partial_sum(offsets.begin(), offsets.end(), offsets.begin());
    batch[i].values = allocate_cells(offsets.back() * size_of(layout.streams[i].type), pool);
  }
}

}  // namespace

std::vector<BatchCells> gather(Context& context, int workers, const BlockCache& cache,
                               const LoaderLayout& layout, std::span<const ColumnGroup> groups,
                               const Picks& picks, arrow::MemoryPool* pool) {
  const size_t most_blocks =
      std::clamp<size_t>(kGatherBytes / cache.largest_block(), 1, kMostBundleBlocks);
  const std::vector<Bundle> bundles = make_bundles(picks, most_blocks);
  std::vector<BatchCells> batches = allocate_batches(layout, picks, pool);
  std::vector<Gatherer> gatherers(workers, Gatherer(cache, groups, batches));
  const auto pass = [&](bool is_second) {
    // Threads work on different groups where they can, and so write to different arrays.
    context.parallel_for(bundles.size() * groups.size(), workers, [&](size_t i, int worker) {
      const size_t group = i % groups.size();
      if (is_second && std::ranges::none_of(groups[group].streams, &Stream::is_ragged)) return;
      gatherers[worker].move(bundles[i / groups.size()], group, is_second);
    });
  };
  pass(false);
  if (!layout.is_ragged()) return batches;
  for (BatchCells& batch : batches) allocate_items(layout, batch, pool);
  pass(true);
  return batches;
}

}  // namespace headrace
