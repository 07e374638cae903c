#include "data/loader/block_cache.h"

#include <algorithm>
#include <cstring>
#include <mutex>

#include "data/loader/word_kernels.h"
#include "runtime/context.h"
#include "storage/derived_files.h"

namespace headrace {
namespace {

constexpr size_t kWord = sizeof(uint64_t);

// A block holds its streams one after another, in whole words. Offsets come before ragged values,
// and a width and a spare word stand around narrowed ones.
size_t padded(size_t bytes) { return round_up(bytes, kWord); }

// Returns where the stream ends.
std::byte* put_stream(const Stream& stream, const CellWriter& cells, std::byte* out) {
  if (stream.row_bytes() != kWord) {
    out = std::ranges::copy(cells.offsets(), out).out;
    std::ranges::copy(cells.values(), out);
    return out + padded(cells.values().size());
  }
  const std::span words(reinterpret_cast<const uint64_t*>(cells.values().data()),
                        cells.values().size() / kWord);
  const uint64_t width = narrow_width(words);
  std::memcpy(out, &width, kWord);
  narrow(words, width, out + kWord);
  return out + padded(words.size() * width) + 2 * kWord;
}

}  // namespace

// Decodes some runs. Each thread appends blocks to a slab of its own, which the runs then share.
class BlockCache::Fill {
 public:
  Fill(BlockCache& cache, Context& context, std::vector<Run>& runs, int workers,
       size_t reader_bytes)
      : cache_(cache), context_(context), workers_(workers), reader_bytes_(reader_bytes) {
    for (const Run& run : runs) rows_ += run.rows.count;
    const auto expected = static_cast<size_t>(cache.row_bytes_ * static_cast<double>(rows_));
    slab_bytes_ = std::clamp<size_t>(expected / workers / 8, 64 * kKiB, 32 * kMiB);
    slab_bytes_ = std::min(slab_bytes_, std::max(cache.budget_.limit() / 8, kMiB));
    cut_tasks(runs);
    size_t certain = 0;
    for (const Stream& stream : cache.layout_.streams) {
      certain += rows_ * (stream.row_bytes() == kWord ? 1 : stream.row_bytes());
    }
    // A disk that is surely too small shows now, and not at the end.
    if (const size_t room = cache.budget_.available(); certain > room)
      scratch()->allocate(certain - room);
  }

  void run() {
    const size_t groups = cache_.groups_.size();
    context_.progress().begin("Decoding " + cache_.source_.description(), rows_, "rows");
    context_.parallel_for(
        tasks_.size() * groups, static_cast<int>(workers_.size()),
        [&](size_t i, int worker) { decode(tasks_[i / groups], i % groups, workers_[worker]); });
    context_.progress().end();
    size_t bytes = 0;
    for (const Worker& worker : workers_) {
      bytes += worker.written;
      cache_.largest_block_ = std::max(cache_.largest_block_, worker.largest_block);
    }
    cache_.row_bytes_ = static_cast<double>(bytes) / static_cast<double>(rows_);
  }

 private:
  // Consecutive blocks of a run.
  struct Stretch {
    Run* run = nullptr;
    uint64_t first = 0;
    uint64_t end = 0;
  };
  using Task = std::vector<Stretch>;

  struct Worker {
    std::shared_ptr<RecyclingPool> pool;
    std::shared_ptr<BlockStore> slab;
    std::vector<std::byte> block;
    size_t used = 0;
    size_t written = 0;
    size_t largest_block = 0;
  };

  // A piece can be read only from its start, so tasks part where pieces do. Each reads a little of
  // the next piece too, so none is short.
  void cut_tasks(std::vector<Run>& runs) {
    const Source& source = cache_.source_;
    const uint64_t least =
        std::clamp<uint64_t>(rows_ / workers_.size() / 4, kMaxBatchRows, 1 << 18);
    uint64_t task_rows = least;
    uint64_t piece_end = 0;
    for (Run& run : runs) {
      const uint64_t blocks = divide_up(run.rows.count, kBlockRows);
      run.extents.resize(blocks * cache_.groups_.size());
      for (uint64_t i = 0; i < blocks; ++i) {
        const RowRange rows = Block{run.rows, i}.rows();
        if (rows.first >= piece_end) {
          const Piece& piece = source.pieces()[source.piece_of(rows.first)];
          piece_end = piece.first_row + piece.rows;
          if (task_rows >= least) {
            tasks_.emplace_back();
            task_rows = 0;
          }
        }
        Task& task = tasks_.back();
        if (task.empty() || task.back().run != &run) task.push_back({&run, i, i});
        ++task.back().end;
        task_rows += rows.count;
      }
    }
  }

  void decode(const Task& task, size_t group, Worker& worker) {
    if (!worker.pool) worker.pool = RecyclingPool::make(reader_bytes_ / 4 * 3);
    const size_t groups = cache_.groups_.size();
    RowCursor cursor(context_, cache_.source_, cache_.layout_, cache_.groups_[group], worker.pool);
    for (const Stretch& stretch : task) {
      const BlockStore* shared = nullptr;
      uint64_t rows = 0;
      for (uint64_t i = stretch.first; i < stretch.end; ++i) {
        const RowRange block = Block{stretch.run->rows, i}.rows();
        stretch.run->extents[i * groups + group] =
            store(cache_.groups_[group], cursor.read(block), worker);
        if (worker.slab.get() != shared) share(worker.slab, *stretch.run);
        shared = worker.slab.get();
        rows += block.count;
        if (i % 64 != 63 && i + 1 < stretch.end) continue;
        context_.progress().advance((std::exchange(rows, 0) + group) / groups);
      }
    }
  }

  Extent store(const ColumnGroup& group, std::span<const CellWriter> cells, Worker& worker) {
    size_t room = 0;
    for (const CellWriter& each : cells)
      room += each.offsets().size() + each.values().size() + 3 * kWord;
    if (worker.block.size() < room) worker.block.resize(room);
    std::byte* end = worker.block.data();
    for (size_t i = 0; i < cells.size(); ++i) end = put_stream(group.streams[i], cells[i], end);
    const size_t size = end - worker.block.data();
    if (!worker.slab || worker.used + size > worker.slab->size()) {
      worker.slab = make_slab(std::max(size, slab_bytes_));
      worker.used = 0;
    }
    const Extent extent{worker.slab.get(), worker.used, size};
    worker.slab->write(extent.offset, size, worker.block.data());
    worker.used += size;
    worker.written += size;
    worker.largest_block = std::max(worker.largest_block, size);
    return extent;
  }

  void share(const std::shared_ptr<BlockStore>& slab, Run& run) {
    const std::scoped_lock lock(mutex_);
    if (std::ranges::count(run.slabs, slab) == 0) run.slabs.push_back(slab);
  }

  std::shared_ptr<BlockStore> make_slab(size_t size) {
    const std::scoped_lock lock(mutex_);
    const bool fits = size <= cache_.budget_.available();
    std::shared_ptr<File> file;
    if (!fits) file = slice_of_file(scratch(), std::exchange(spilled_, spilled_ + size), size);
    auto slab = std::make_shared<BlockStore>(cache_.budget_, size,
                                             [file]() mutable { return std::move(file); });
    slab->keep_in_memory(fits ? size : 0);
    return slab;
  }

  const std::shared_ptr<File>& scratch() {
    if (!scratch_) scratch_ = context_.scratch_file();
    return scratch_;
  }

  BlockCache& cache_;
  Context& context_;
  std::vector<Worker> workers_;
  size_t reader_bytes_;
  uint64_t rows_ = 0;
  size_t slab_bytes_ = 0;
  std::vector<Task> tasks_;

  std::mutex mutex_;
  std::shared_ptr<File> scratch_;
  uint64_t spilled_ = 0;
};

BlockCache::BlockCache(const Source& source, const LoaderLayout& layout,
                       std::span<const ColumnGroup> groups, size_t memory)
    : source_(source),
      layout_(layout),
      groups_(groups),
      budget_(memory, 0),
      row_bytes_(static_cast<double>(layout.fixed_row_bytes())) {}

size_t BlockCache::index_bytes(uint64_t rows, size_t groups) {
  return (rows / kBlockRows + 1) * groups * sizeof(Extent);
}

void BlockCache::hold(Context& context, std::span<const RowRange> runs, int workers,
                      size_t reader_bytes) {
  std::vector<Run> missing;
  uint64_t rows = 0;
  for (const RowRange& run : runs) {
    if (runs_.contains(run.first)) continue;
    missing.push_back({run});
    rows += run.count;
  }
  if (missing.empty()) return;
  const auto bytes = [&](uint64_t count) {
    return static_cast<size_t>(row_bytes_ * static_cast<double>(count)) +
           index_bytes(count, groups_.size());
  };
  if (bytes(source_.num_rows()) > budget_.limit() || bytes(rows) > budget_.available()) {
    std::erase_if(runs_, [&](const auto& entry) {
      return !std::ranges::binary_search(runs, entry.first, {}, &RowRange::first);
    });
  }
  try {
    Fill(*this, context, missing, workers, reader_bytes).run();
  } catch (const ResourceError& error) {
    fail<ResourceError>("{} With shuffle, a smaller shuffle_pool needs less.", error.what());
  }
  source_.drop_caches();
  for (Run& run : missing) runs_[run.rows.first] = std::move(run);
}

std::span<const BlockCache::Extent> BlockCache::find(const Block& block) const {
  return std::span(runs_.at(block.run.first).extents)
      .subspan(block.index * groups_.size(), groups_.size());
}

void BlockCache::open(const Extent& extent, const ColumnGroup& group, size_t rows,
                      std::span<std::byte> buffer, BlockCells* out, size_t stride) {
  const std::byte* at = extent.slab->view(extent.offset, extent.size, buffer).data();
  for (const Stream& stream : group.streams) {
    if (stream.is_ragged()) {
      *out = {at + (rows + 1) * kWord, reinterpret_cast<const int64_t*>(at)};
      at = out->values + padded(out->offsets[rows] * size_of(stream.type));
    } else if (stream.row_bytes() == kWord) {
      *out = {.values = at + kWord, .width = *reinterpret_cast<const uint64_t*>(at)};
      at = out->values + padded(rows * out->width) + kWord;
    } else {
      *out = {.values = at, .width = stream.row_bytes()};
      at += padded(rows * out->width);
    }
    if (&stream != &group.streams.back()) out += stride;
  }
}

}  // namespace headrace
