#include "data/loader/feed.h"

#include <algorithm>
#include <cstring>

#include "data/loader/encoder.h"
#include "data/loader/gather.h"
#include "runtime/context.h"

namespace headrace {
namespace {

constexpr size_t kGroupColumns = 8;
constexpr size_t kMostSteps = 512;
constexpr uint64_t kUnshuffledRowsAtOnce = 1 << 18;
// Ragged streams may need this much for the steps that are taken at once.
constexpr size_t kRaggedChunkBytes = 64 * kMiB;
// Beside its values: the picks and moves of a row, and the objects around an array.
constexpr size_t kRowOverhead = 24;
constexpr size_t kArrayOverhead = 512;

size_t less(size_t a, size_t b) { return a - std::min(a, b); }

size_t reader_bytes(const Source& source, const ColumnGroup& group) {
  size_t block = 0;
  for (const Stream& stream : group.streams) block += kBlockRows * stream.row_bytes();
  return source.reader_bytes(group.requests) - source.shared_bytes() + 2 * block;
}

// Groups of at most `most` columns and, unless they have only one, of at most `room` bytes.
std::vector<ColumnGroup> cut_groups(const Source& source, const LoaderLayout& layout, size_t most,
                                    size_t room) {
  std::vector<ColumnGroup> groups;
  for (size_t first = 0; first < layout.columns.size(); first += groups.back().columns.size()) {
    const size_t left = layout.columns.size() - first;
    size_t count = divide_up(left, divide_up(left, most));
    while (count > 1 && reader_bytes(source, {layout, first, count}) > room)
      count -= divide_up(count, 8);
    groups.emplace_back(layout, first, count);
  }
  return groups;
}

bool has_large_pieces(const Source& source) {
  return source.pieces().size() <= 4 || source.num_rows() / source.pieces().size() >= kMaxBatchRows;
}

std::shared_ptr<void> owner_of(const std::shared_ptr<arrow::Buffer>& buffer) {
  return {buffer, buffer->mutable_data()};
}

template <size_t kBytes>
void spread(const std::byte* from, size_t rows, std::byte* to, size_t stride) {
  for (size_t row = 0; row < rows; ++row)
    std::memcpy(to + row * stride, from + row * kBytes, kBytes);
}

// A few rows at a time, so that those of the matrix stay in the CPU's cache until they are whole.
std::shared_ptr<arrow::Buffer> stack(const LoaderLayout& layout, const LoadedTensor& tensor,
                                     const BatchCells& cells, size_t rows, size_t stride,
                                     arrow::MemoryPool* pool) {
  constexpr size_t kRowsAtOnce = 128;
  auto matrix = allocate_cells(rows * stride, pool);
  for (size_t first = 0; first < rows; first += kRowsAtOnce) {
    const size_t count = std::min(kRowsAtOnce, rows - first);
    std::byte* to = matrix->mutable_data_as<std::byte>() + first * stride;
    for (const size_t stream : tensor.streams) {
      const size_t bytes = layout.streams[stream].row_bytes();
      const std::byte* from = cells[stream].values->data_as<std::byte>() + first * bytes;
      if (bytes == 8) {
        spread<8>(from, count, to, stride);
      } else if (bytes == 4) {
        spread<4>(from, count, to, stride);
      } else {
        for (size_t row = 0; row < count; ++row)
          std::memcpy(to + row * stride, from + row * bytes, bytes);
      }
      to += bytes;
    }
  }
  return matrix;
}

Tensor make_tensor(const LoaderLayout& layout, const LoadedTensor& wanted, const BatchCells& cells,
                   size_t rows, arrow::MemoryPool* pool) {
  const Stream& stream = layout.streams[wanted.streams[0]];
  const Cells& own = cells[wanted.streams[0]];
  if (wanted.is_offsets)
    return {wanted.name, ElementType::kInt64, rows + 1, 0, owner_of(own.offsets)};
  if (stream.is_ragged()) {
    return {wanted.name, stream.type, own.values->size() / size_of(stream.type), 0,
            owner_of(own.values)};
  }
  size_t columns = 0;
  for (const size_t i : wanted.streams) columns += layout.streams[i].items;
  const auto values = wanted.streams.size() == 1 ? own.values
                                                 : stack(layout, wanted, cells, rows,
                                                         columns * size_of(stream.type), pool);
  return {wanted.name, stream.type, rows, wanted.is_matrix ? columns : 0, owner_of(values)};
}

Tensor make_row_numbers(const std::string& name, const Picks& picks, size_t batch,
                        arrow::MemoryPool* pool) {
  const size_t begin = batch == 0 ? 0 : picks.ends[batch - 1];
  const size_t rows = picks.ends[batch] - begin;
  const auto buffer = allocate_cells(rows * sizeof(int64_t), pool);
  for (size_t i = 0; i < rows; ++i)
    buffer->mutable_data_as<uint64_t>()[i] = picks.row_number(begin + i);
  return {name, ElementType::kInt64, rows, 0, owner_of(buffer)};
}

size_t bytes_of(const BatchCells& batch) {
  size_t bytes = 0;
  for (const Cells& cells : batch)
    bytes += cells.values->capacity() + (cells.offsets ? cells.offsets->size() : 0);
  return bytes;
}

}  // namespace

Feed::Feed(Context& context, Source& source, const LoaderOptions& options, int ranks,
           bool are_staged)
    : source_(source),
      options_(options),
      layout_(
          make_layout(source, options,
                      [&](size_t column) { return find_vector_size(context, source, column); })),
      batch_rows_(std::min<uint64_t>(options.batch_size, divide_up(source.num_rows(), ranks))) {
  const bool is_ragged = layout_.is_ragged();
  if (!is_ragged) row_bytes_ = layout_.fixed_row_bytes();
  const size_t step = step_bytes(static_cast<double>(layout_.fixed_row_bytes()));
  const uint64_t rows = options.shuffle ? options.shuffle_buffer / ranks : kUnshuffledRowsAtOnce;
  most_steps_ = std::clamp<size_t>(divide_up(rows, batch_rows_), 1, kMostSteps);
  const size_t available = context.budget().available();
  chunk_bytes_ = std::max(
      step, std::min(available / 6, most_steps_ * step + (is_ragged ? kRaggedChunkBytes : 0)));
  const size_t batches = chunks_at_once() * chunk_bytes_ + step;  // The caller holds one more.
  const size_t staging = are_staged ? (is_ragged ? chunk_bytes_ : step) * 5 / 4 : 0;
  const size_t other = batches + staging + source.shared_bytes() +
                       RowOrder::memory_bytes(source.num_rows(), options);
  if (!plan_direct(context, less(available, other))) plan_cache(context, other);
  pool_ = RecyclingPool::make(batches);
}

size_t Feed::step_bytes(double row_bytes) const {
  const auto bytes = static_cast<size_t>(row_bytes * static_cast<double>(batch_rows_));
  return bytes + bytes / 16 + batch_rows_ * kRowOverhead + layout_.streams.size() * kArrayOverhead;
}

// Without shuffling, a reader for every column can stay open, if they all fit.
bool Feed::plan_direct(const Context& context, size_t room) {
  if (options_.shuffle || !source_.is_columnar() || !has_large_pieces(source_)) return false;
  const size_t columns = layout_.columns.size();
  // Threads wait for each other after every chunk, so each should get several groups.
  const size_t most =
      std::max(divide_up(columns, size_t{4} * context.threads()), source_.schema().size() / 16);
  groups_ = cut_groups(source_, layout_, most, SIZE_MAX);
  for (const ColumnGroup& group : groups_) reader_bytes_ += reader_bytes(source_, group);
  workers_ = context.threads();
  return reader_bytes_ <= room;
}

void Feed::plan_cache(Context& context, size_t other_bytes) {
  const size_t room = less(context.budget().available(), other_bytes);
  const size_t columns = layout_.columns.size();
  // Opening a reader takes time for every column of the table, however few rows it has.
  const size_t most =
      has_large_pieces(source_) ? std::max(kGroupColumns, source_.schema().size() / 64) : columns;
  // That takes memory too. Fewer readers then serve better than readers of one column each.
  const size_t share =
      std::max(room / 2 / context.threads(),
               std::min(less(room / 4 * 3, kGatherBytes),
                        2 * less(source_.reader_bytes({}), source_.shared_bytes())));
  groups_ = source_.is_columnar() ? cut_groups(source_, layout_, most, share)
                                  : cut_groups(source_, layout_, columns, SIZE_MAX);
  reader_bytes_ = 0;
  for (const ColumnGroup& group : groups_)
    reader_bytes_ = std::max(reader_bytes_, reader_bytes(source_, group));
  const size_t each = reader_bytes_ + kGatherBytes;
  workers_ = context.workers_within(room / 4 * 3, each);
  const uint64_t held =
      options_.shuffle ? std::min<uint64_t>(source_.num_rows(), 2 * options_.shuffle_pool) : 0;
  const size_t needed = workers_ * each + BlockCache::index_bytes(held, groups_.size());
  // The chunks take up to half of any budget, so a figure that would do allows for that.
  if (needed > room) {
    const size_t with_chunks =
        (other_bytes - chunks_at_once() * chunk_bytes_ + needed) * 6 / (6 - chunks_at_once());
    context.budget().require(std::max(other_bytes + needed, with_chunks),
                             "load batches of " + source_.description());
  }
  cache_.emplace(source_, layout_, groups_, less(room, needed) / 16 * 15);
}

Feed::Epoch::Epoch(Feed& feed, Context& context, uint64_t epoch)
    : feed_(feed), context_(context), order_(RowOrder::make(feed.source_, feed.options_, epoch)) {
  if (feed.cache_) return;
  cursors_.reserve(feed.groups_.size());
  for (const ColumnGroup& group : feed.groups_) {
    // A pool for each, since threads would queue for one.
    double share = 0;
    for (const Stream& stream : group.streams)
      share += static_cast<double>(stream.is_ragged() ? sizeof(int64_t) : stream.row_bytes());
    share /= static_cast<double>(feed.layout_.fixed_row_bytes());
    const auto batches = static_cast<size_t>(2 * share * static_cast<double>(feed.chunk_bytes_));
    cursors_.emplace_back(context, feed.source_, feed.layout_, group,
                          RecyclingPool::make(reader_bytes(feed.source_, group) / 4 * 3 + batches));
  }
}

size_t Feed::Epoch::steps_at_once() const {
  if (!feed_.row_bytes_) return 1;
  return std::clamp<size_t>(feed_.chunk_bytes_ / feed_.step_bytes(*feed_.row_bytes_), 1,
                            feed_.most_steps_);
}

// Ragged rows may be far longer than the last ones were, so those go a step at a time.
std::vector<BatchCells> Feed::Epoch::read_directly(std::span<const Step> steps) {
  const size_t at_once = feed_.layout_.is_ragged() ? 1 : steps.size();
  std::vector<BatchCells> batches;
  for (size_t bytes = 0; batches.size() < steps.size();) {
    const size_t first = batches.size();
    batches.resize(first + at_once, BatchCells(feed_.layout_.streams.size()));
    context_.parallel_for(cursors_.size(), [&](size_t group, int) {
      for (size_t i = first; i < batches.size(); ++i) {
        const RowRange rows{steps[i].positions.first + steps[i].share.first, steps[i].share.count};
        cursors_[group].take(rows,
                             std::span(batches[i]).subspan(feed_.groups_[group].first_stream()));
      }
    });
    bytes += bytes_of(batches.back());
    if (bytes + bytes_of(batches.back()) > feed_.chunk_bytes_) break;
  }
  return batches;
}

// Without shuffling, the rows so far say little of the next, but the cache has their sizes.
size_t Feed::Epoch::steps_that_fit(const Picks& picks) const {
  size_t bytes = 0;
  size_t block = 0;
  for (size_t step = 0; step < picks.ends.size(); ++step) {
    for (; picks.ends[step] > 0 && block <= picks.rows[picks.ends[step] - 1] >> kBlockBits;
         ++block) {
      for (const auto& extent : feed_.cache_->find(picks.blocks[block])) bytes += extent.size;
    }
    if (bytes > feed_.chunk_bytes_) return std::max<size_t>(step, 1);
  }
  return picks.ends.size();
}

std::vector<LoaderBatch> Feed::Epoch::take(std::span<const Step> steps) {
  const LoaderLayout& layout = feed_.layout_;
  const std::string& row_number = feed_.options_.row_number;
  arrow::MemoryPool* pool = feed_.pool_.get();
  Picks picks = feed_.cache_ || !row_number.empty() ? order_->pick(steps) : Picks();
  if (feed_.cache_) feed_.cache_->hold(context_, picks.runs, feed_.workers_, feed_.reader_bytes_);
  if (feed_.cache_ && layout.is_ragged() && !feed_.options_.shuffle) {
    picks = order_->pick(steps.first(steps_that_fit(picks)));
  }
  std::vector<BatchCells> cells = feed_.cache_ ? gather(context_, feed_.workers_, *feed_.cache_,
                                                        layout, feed_.groups_, picks, pool)
                                               : read_directly(steps);
  steps = steps.first(cells.size());
  if (layout.is_ragged()) {
    size_t bytes = 0;
    size_t rows = 1;
    for (const BatchCells& batch : cells) bytes += bytes_of(batch);
    for (const Step& step : steps) rows += step.share.count;
    feed_.row_bytes_ = static_cast<double>(bytes) / static_cast<double>(rows);
  }
  std::vector<LoaderBatch> batches(steps.size());
  context_.parallel_for(steps.size(), [&](size_t i, int) {
    LoaderBatch& batch = batches[i];
    batch.rows = steps[i].share.count;
    batch.global_rows = steps[i].positions.count;
    for (const LoadedTensor& tensor : layout.tensors) {
      (tensor.is_label ? batch.labels : batch.features)
          .push_back(make_tensor(layout, tensor, cells[i], batch.rows, pool));
    }
    if (!row_number.empty()) batch.features.push_back(make_row_numbers(row_number, picks, i, pool));
    cells[i].clear();
  });
  return batches;
}

}  // namespace headrace
