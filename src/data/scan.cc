#include "data/scan.h"

#include <algorithm>

#include "core/error.h"
#include "core/machine.h"
#include "core/math.h"
#include "data/recycling_pool.h"
#include "runtime/context.h"

namespace headrace {
namespace {

// Few enough for their pages to stay in the CPU's cache, and to share one row group among threads.
constexpr size_t kChunkColumns = 8;
// Opening a reader takes time for every column of the table, so a wide one gets larger chunks.
constexpr size_t kMostChunks = 64;

// Consecutive requests that one reader serves.
struct Chunk {
  size_t begin = 0;
  size_t size = 0;
};

struct Plan {
  std::vector<Chunk> chunks;
  size_t reader_bytes = 0;  // For the largest chunk, without what readers share.
};

// Chunks of at most `room` bytes, unless they cannot be cut.
Plan cut_columns(const Source& source, std::span<const ColumnRequest> columns, size_t together,
                 size_t room) {
  const auto bytes = [&](size_t begin, size_t size) {
    return source.reader_bytes(columns.subspan(begin, size)) - source.shared_bytes();
  };
  if (!source.is_columnar() || columns.empty()) {
    return {{{0, columns.size()}}, bytes(0, columns.size())};
  }
  const size_t chunk_columns = std::max(kChunkColumns, source.schema().size() / kMostChunks);
  Plan plan;
  for (size_t begin = 0; begin < columns.size(); begin += plan.chunks.back().size) {
    const size_t left = columns.size() - begin;
    const size_t most = divide_up(left, divide_up(left, chunk_columns));
    size_t size = begin == 0 ? std::clamp<size_t>(together, 1, left) : 1;
    while (size < most && bytes(begin, size + 1) <= room) ++size;
    plan.chunks.push_back({begin, size});
    plan.reader_bytes = std::max(plan.reader_bytes, bytes(begin, size));
  }
  return plan;
}

// Which of several bad values comes first depends on how the columns were cut. Reading them one
// by one throws the same error under any budget.
void throw_first_error(Context& context, const Source& source, size_t piece,
                       std::span<const ColumnRequest> columns) {
  for (const ColumnRequest& column : columns) {
    const auto reader = source.read(piece, {&column, 1});
    while (reader->next()) context.check_stop();
  }
}

}  // namespace

PieceRange pieces_of_rank(const Source& source, int rank, int ranks) {
  // A piece belongs to the rank whose share of the rows holds its middle.
  const auto first_of = [&](int owner) -> size_t {
    const auto share = __uint128_t{source.num_rows()} * 2 * owner;
    const auto is_before = [&](const Piece& piece) {
      return (__uint128_t{piece.first_row} * 2 + piece.rows) * ranks < share;
    };
    return std::ranges::partition_point(source.pieces(), is_before) - source.pieces().begin();
  };
  return {first_of(rank), first_of(rank + 1)};
}

void scan(Context& context, const Source& source, PieceRange pieces,
          std::span<const ColumnRequest> columns, size_t together, size_t visitor_bytes,
          const std::function<void(const Batch& batch, int worker)>& visit) {
  if (pieces.begin >= pieces.end) return;
  source.load(context);
  const auto less = [](size_t a, size_t b) { return a - std::min(a, b); };
  const size_t available = less(context.budget().available(), source.shared_bytes());
  // Fewer threads are better than readers that spend most of their memory on being open.
  const size_t open_bytes =
      source.is_columnar() ? source.reader_bytes({}) - source.shared_bytes() : 0;
  const size_t room = std::max(available / context.threads(), std::min(available, 2 * open_bytes));
  const Plan plan = cut_columns(source, columns, together, less(room, visitor_bytes));
  const size_t tasks = (pieces.end - pieces.begin) * plan.chunks.size();
  const size_t worker_bytes = plan.reader_bytes + visitor_bytes;
  const auto workers = std::min<size_t>(context.workers_within(available, worker_bytes), tasks);

  // The visitor may reserve its own share, so that is only required here.
  const std::string purpose = "read " + source.description();
  context.budget().require(source.shared_bytes() + workers * worker_bytes, purpose);
  const Reservation reservation =
      context.budget().reserve(source.shared_bytes() + workers * plan.reader_bytes, purpose);

  std::vector<std::shared_ptr<RecyclingPool>> pools(workers);
  context.parallel_for(tasks, static_cast<int>(workers), [&](size_t task, int worker) {
    const size_t piece = pieces.begin + task / plan.chunks.size();
    const size_t part = task % plan.chunks.size();
    const Chunk chunk = plan.chunks[part];
    if (!pools[worker]) pools[worker] = RecyclingPool::make(plan.reader_bytes / 4 * 3);
    auto reader = source.read_using(piece, columns.subspan(chunk.begin, chunk.size), pools[worker]);
    const auto next = [&] {
      try {
        return reader->next();
      } catch (const DataError&) {
        reader.reset();
        pools[worker].reset();
        if (source.is_columnar()) throw_first_error(context, source, piece, columns);
        throw;
      }
    };
    // Each chunk counts for its share of the rows, and the shares add up exactly.
    const auto share = [&](uint64_t rows) { return (rows + part) / plan.chunks.size(); };
    uint64_t done = 0;
    while (std::optional<Batch> batch = next()) {
      context.check_stop();
      batch->first_column = chunk.begin;
      visit(*batch, worker);
      context.progress().advance(share(done + batch->rows()) - share(done));
      done += batch->rows();
    }
  });
  source.drop_caches();
  // Trimming takes milliseconds in a process with a large heap, and a small scan leaves little.
  if (reservation.bytes() >= 4 * kMiB) trim_heap();
}

void scan_in_order(Context& context, const Source& source, std::span<const ColumnRequest> columns,
                   const std::function<void(const Batch& batch)>& visit) {
  source.load(context);
  const Reservation reading =
      context.budget().reserve(source.reader_bytes(columns), "read " + source.description());
  const auto pool = RecyclingPool::make(reading.bytes() / 4 * 3);
  for (size_t piece = 0; piece < source.pieces().size(); ++piece) {
    const auto reader = source.read_using(piece, columns, pool);
    while (const std::optional<Batch> batch = reader->next()) {
      context.check_stop();
      visit(*batch);
      context.progress().advance(batch->rows());
    }
  }
  source.drop_caches();
}

Batch RangeReader::read(uint64_t first, uint64_t end) {
  if (const size_t piece = source_.piece_of(first);
      !batch_ || batch_->piece != piece || batch_->first_row > first) {
    batch_.reset();
    reader_.reset();
    reader_ = open_(piece);
  }
  while (!batch_ || batch_->first_row + batch_->rows() <= first) {
    batch_.reset();
    batch_ = reader_->next();
    HEADRACE_CHECK(batch_);
  }
  const size_t skipped = first - batch_->first_row;
  const size_t rows = std::min<uint64_t>(batch_->rows() - skipped, end - first);
  return rows == batch_->rows() ? *batch_ : batch_->slice(skipped, rows);
}

}  // namespace headrace
