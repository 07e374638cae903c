// Dataset::to_parquet. Rows in their own order go straight to the files, and the others through the
// external sort. What a file holds depends only on the rows and the options.
#include <arrow/record_batch.h>
#include <arrow/type.h>

#include <algorithm>
#include <bit>
#include <mutex>
#include <unordered_set>

#include "core/machine.h"
#include "core/options.h"
#include "core/random.h"
#include "data/arrow_status.h"
#include "data/convert.h"
#include "data/output.h"
#include "data/partitions.h"
#include "data/recycling_pool.h"
#include "data/row_codec.h"
#include "data/scan.h"
#include "data/staged_folder.h"
#include "data/wide_reader.h"
#include "headrace/dataset.h"
#include "runtime/ranks.h"

namespace headrace {
namespace {

constexpr uint64_t kFileRows = uint64_t{1} << 20;
constexpr size_t kGroupBytes = 16 * kMiB;
// Sorted rows are handed on in batches of about this size.
constexpr size_t kHandfulBytes = 512 * kKiB;

// A Feistel network on as many bits as `count` needs, applied again until the result is below that.
uint64_t shuffled_place(uint64_t key, uint64_t row, uint64_t count) {
  const auto half = static_cast<unsigned>(std::bit_width(count) + 1) / 2;
  const uint64_t mask = (uint64_t{1} << half) - 1;
  do {
    for (uint64_t round = 0; round < 8; ++round)
      row =
          (row & mask) << half | ((row >> half) ^ (mix(key + round + ((row & mask) << 3)) & mask));
  } while (row >= count);
  return row;
}

class Writing {
 public:
  Writing(Context& context, const Source& source, const WriteOptions& options,
          std::vector<size_t> partitions, StagedFolder& folder)
      : context_(context),
        source_(source),
        options_(options),
        partitions_(std::move(partitions)),
        folder_(folder),
        rows_(source.num_rows()),
        files_(options.output_files.value_or(
            partitions_.empty() ? std::clamp<uint64_t>(divide_up(rows_, kFileRows), 1, 100000)
                                : 1)) {
    if (rows_ == 0) partitions_.clear();
    arrow::FieldVector fields;
    for (size_t i = 0; i < source.schema().size(); ++i) {
      if (std::ranges::count(partitions_, i) > 0) continue;
      columns_.push_back({i});
      fields.push_back(
          arrow::field(source.schema()[i].name, types_.emplace_back(source.native_type(i))));
      if (is_sorted() && !can_encode(*types_.back())) {
        fail<DataError>(
            "Column {} has type {}, which cannot be shuffled or partitioned. Leave it out with "
            "select.",
            quote(fields.back()->name()), quote(types_.back()->ToString()));
      }
    }
    if (fields.empty())
      fail<OptionError>(
          "partition_on names every column, so the files would be empty. Leave one out of it.");
    schema_ = arrow::schema(std::move(fields));
    for (const size_t i : partitions_) columns_.push_back({i});
    writer_bytes_ = 2 * kGroupBytes + types_.size() * 256 * kKiB +
                    (folder.files().is_remote() ? kUploadBytes : 0);
  }

  bool is_sorted() const { return rows_ > 0 && (options_.shuffle || !partitions_.empty()); }

  // Loads the source in what writing leaves, and chooses how to read. Refuses too small a budget.
  void plan() {
    const auto needed = [&](size_t reader) {
      const size_t sorting = 2 * Sorter::kLeastBytes + 4 * kHandfulBytes;
      return is_sorted() ? std::max(reader, writer_bytes_) + sorting : reader + writer_bytes_;
    };
    const size_t direct = source_.reader_bytes(columns_);
    const size_t least = least_reader_bytes(source_, columns_);
    {
      const Reservation kept =
          context_.budget().reserve(needed(least), "write " + source_.description());
      source_.load(context_);
    }
    reader_bytes_ = needed(direct) <= context_.budget().available() ? direct : least;
    is_through_scratch_ = reader_bytes_ < direct;
  }

  void run() {
    for (size_t file = 0; file < files_ && partitions_.empty() && context_.comm().rank() == 0;
         ++file) {
      if (start_of(file) == start_of(file + 1)) Part(*this, StagedFolder::part_name(file)).commit();
    }
    is_sorted() ? write_sorted() : write_in_order();
    source_.drop_caches();
  }

 private:
  class Part {
   public:
    Part(const Writing& writing, const std::string& name)
        : folder_(writing.folder_),
          output_(Output::open(writing.folder_.files(), writing.folder_.place_for(name))),
          encoder_(make_parquet_encoder(writing.schema_, *output_,
                                        {.bytes = kGroupBytes,
                                         .rows = writing.options_.row_group_size.value_or(0),
                                         .budget = &writing.context_.budget()})) {}

    void write(const arrow::RecordBatch& batch) { encoder_->write(batch); }
    void commit() {
      encoder_->finish();
      folder_.add(*output_);
    }

   private:
    const StagedFolder& folder_;
    std::unique_ptr<Output> output_;
    std::unique_ptr<TableEncoder> encoder_;
  };

  struct Bin {
    std::mutex mutex;
    std::optional<Sorter> sorter;
  };

  uint64_t start_of(size_t file) const {
    return static_cast<uint64_t>(__uint128_t{rows_} * file / files_);
  }
  size_t file_of(uint64_t place) const {
    return static_cast<size_t>((__uint128_t{place + 1} * files_ - 1) / rows_);
  }

  std::unique_ptr<BatchReader> open(size_t piece,
                                    const std::shared_ptr<RecyclingPool>& pool) const {
    return is_through_scratch_
               ? read_through_scratch(source_, piece, columns_, context_.scratch_file())
               : source_.read_using(piece, columns_, pool);
  }

  // Each thread takes files that follow each other, so that few pieces are read twice.
  void write_in_order() {
    const Communicator& comm = context_.comm();
    std::vector<size_t> own;
    uint64_t rows = 0;
    for (size_t file = files_ * comm.rank() / comm.size();
         file < files_ * (comm.rank() + 1) / comm.size(); ++file) {
      if (start_of(file) == start_of(file + 1) ||
          folder_.finished().contains(StagedFolder::part_name(file)))
        continue;
      own.push_back(file);
      rows += start_of(file + 1) - start_of(file);
    }
    const size_t workers = std::min<size_t>(
        context_.workers_within(context_.budget().available(), reader_bytes_ + writer_bytes_),
        own.size());
    const Reservation held = context_.budget().reserve(workers * (reader_bytes_ + writer_bytes_),
                                                       "write " + source_.description());
    context_.progress().begin("Writing", rows, "rows");
    context_.parallel_for(workers, [&](size_t task, int) {
      const auto pool = RecyclingPool::make(reader_bytes_ / 4 * 3);
      RangeReader cursor(source_, [&](size_t piece) { return open(piece, pool); });
      for (size_t i = own.size() * task / workers; i < own.size() * (task + 1) / workers; ++i) {
        Part part(*this, StagedFolder::part_name(own[i]));
        for (uint64_t row = start_of(own[i]); row < start_of(own[i] + 1);) {
          context_.check_stop();
          const Batch batch = cursor.read(row, start_of(own[i] + 1));
          part.write(
              *arrow::RecordBatch::Make(schema_, batch.data->num_rows(), batch.data->columns()));
          row += batch.rows();
          context_.progress().advance(batch.rows());
        }
        part.commit();
      }
    });
    context_.progress().end();
  }

  // A bin has the rows of some files, and is written by one thread.
  void write_sorted() {
    const size_t reading_bytes = reader_bytes_ + 4 * kHandfulBytes;
    const size_t thread_bytes = std::max(reading_bytes, writer_bytes_ + 4 * kHandfulBytes);
    const size_t available = context_.budget().available();
    const size_t workers =
        context_.workers_within(available, thread_bytes + 8 * Sorter::kLeastBytes);
    const Reservation held =
        context_.budget().reserve(workers * thread_bytes, "write " + source_.description());
    const Reservation sorting = context_.reserve_for_sorting(workers);
    std::vector<Bin> bins(workers);
    for (Bin& bin : bins) bin.sorter.emplace(context_.make_sorter(sorting.bytes() / workers));
    for (const std::string& name : folder_.finished()) {
      const size_t cut = name.rfind('/') + 1;
      finished_.insert(hash_bytes(name.substr(0, cut)) +
                       std::strtoull(&name[cut + std::strlen("part-")], nullptr, 10));
    }
    context_.progress().begin("Sorting", rows_, "rows");
    std::vector<std::shared_ptr<RecyclingPool>> pools(workers);
    context_.parallel_for(source_.pieces().size(), static_cast<int>(workers),
                          [&](size_t piece, int worker) {
                            if (!pools[worker])
                              pools[worker] = RecyclingPool::make(reader_bytes_ / 4 * 3);
                            const auto reader = open(piece, pools[worker]);
                            while (const std::optional<Batch> batch = reader->next())
                              deal(*batch, bins, pools[worker].get());
                          });
    pools.clear();
    source_.drop_caches();
    trim_heap();
    context_.progress().begin("Writing", dealt_, "rows");
    context_.parallel_for(workers, [&](size_t i, int) { write_bin(*bins[i].sorter); });
    context_.progress().end();
  }

  // A key is the folder and the row's place.
  void deal(const Batch& batch, std::vector<Bin>& bins, arrow::MemoryPool* pool) {
    context_.check_stop();
    const std::vector<ArrayPointer>& arrays = batch.data->columns();
    const RowEncoder encoder({arrays.data(), types_.size()});
    std::vector<ArrayPointer> values;
    for (const ArrayPointer& array : std::span(arrays).subspan(types_.size()))
      values.push_back(as_text(array, pool));
    const uint64_t order = random_key(options_.seed, Purpose::kWrittenOrder);
    const Communicator& comm = context_.comm();
    std::string key;
    std::string row;
    uint64_t dealt = 0;
    for (size_t i = 0; i < batch.rows(); ++i) {
      key.clear();
      for (size_t p = 0; p < values.size(); ++p)
        key += partition_folder(source_.schema()[partitions_[p]].name, *values[p],
                                static_cast<int64_t>(i));
      const uint64_t place = options_.shuffle ? shuffled_place(order, batch.first_row + i, rows_)
                                              : batch.first_row + i;
      const uint64_t file = hash_bytes(key) + file_of(place);
      if (std::cmp_not_equal(file % comm.size(), comm.rank()) || finished_.contains(file)) continue;
      put_ordered(place, key);
      row.clear();
      encoder.put(static_cast<int64_t>(i), row);
      Bin& bin = bins[file / comm.size() % bins.size()];
      const std::scoped_lock lock(bin.mutex);
      bin.sorter->add(key, row);
      ++dealt;
    }
    dealt_ += dealt;
    context_.progress().advance(batch.rows());
  }

  void write_bin(Sorter& sorter) {
    RowDecoder decoder(types_);
    std::optional<Part> part;
    std::string folder;
    uint64_t end = 0;
    const auto hand_on = [&] {
      const auto rows = static_cast<int64_t>(decoder.rows());
      if (rows > 0) part->write(*arrow::RecordBatch::Make(schema_, rows, decoder.finish()));
      context_.progress().advance(rows);
    };
    sorter.drain([&](const KeyValue& record) {
      const std::string_view own_folder =
          record.key.substr(0, record.key.size() - sizeof(uint64_t));
      const uint64_t place = get_ordered(record.key.substr(own_folder.size()));
      if (place >= end || own_folder != folder) {
        hand_on();
        if (part) part->commit();
        folder = own_folder;
        end = start_of(file_of(place) + 1);
        part.emplace(*this, folder + StagedFolder::part_name(file_of(place)));
      }
      decoder.add(record.value);
      if (decoder.bytes() >= kHandfulBytes) hand_on();
    });
    hand_on();
    if (part) part->commit();
  }

  Context& context_;
  const Source& source_;
  const WriteOptions& options_;
  std::vector<size_t> partitions_;
  StagedFolder& folder_;
  uint64_t rows_;
  size_t files_;
  /// Those of the files, and then the partitions.
  std::vector<ColumnRequest> columns_;
  std::vector<TypePointer> types_;
  std::shared_ptr<arrow::Schema> schema_;
  size_t reader_bytes_ = 0;
  size_t writer_bytes_ = 0;
  bool is_through_scratch_ = false;
  std::unordered_set<uint64_t> finished_;
  std::atomic<uint64_t> dealt_ = 0;
};

}  // namespace

void Dataset::to_parquet(const std::string& path, const WriteOptions& options,
                         const WriteResources& resources) const {
  check_options(options);
  check_options(resources);
  run_in_job(resources, resources.workers, "for writing Parquet", [&](Context& context) {
    const std::vector<size_t> partitions =
        source_->find_columns(options.partition_on, "partition_on");
    StagedFolder folder(context, path, *source_);
    source_->prepare(context);
    for (const size_t column : partitions)
      check_readable(*source_, std::array{ColumnRequest{column, Reading::kText}});
    Writing writing(context, *source_, options, partitions, folder);
    writing.plan();
    Json facts = options_to_json(options);
    if (context.comm().size() > 1) {
      facts.update(identity_of(*source_));
      check_ranks_agree(context.comm(), facts);
    }
    folder.begin(
        hash_bytes(to_text(options_to_json(options)) + HEADRACE_VERSION, source_->fingerprint()));
    writing.run();
    folder.commit();
  });
}

}  // namespace headrace
