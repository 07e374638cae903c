#include "data/csv_source.h"

#include <algorithm>
#include <atomic>
#include <mutex>
#include <nlohmann/json.hpp>

#include "core/error.h"
#include "core/text.h"
#include "data/convert.h"
#include "data/csv_columns.h"
#include "data/read_options.h"
#include "data/recycling_pool.h"
#include "runtime/context.h"

namespace headrace {
namespace {

constexpr size_t kBatchRows = 8192;
// A batch ends early once it has taken this much of the file, or has this many values.
constexpr size_t kBatchFileBytes = 2 * kMiB;
constexpr size_t kBatchValues = 384 * kKiB;
// What `spell` may add to a number: 1e+19 has twenty digits.
constexpr size_t kSpellingRoom = 20;

size_t batch_rows(size_t columns, uint64_t piece_rows) {
  return std::min<uint64_t>(piece_rows,
                            std::clamp<size_t>(kBatchValues / (columns + 1), 64, kBatchRows));
}

// The room that the text of a batch starts with.
size_t expected_text_bytes(const CsvColumn& column, size_t rows) {
  return rows * std::min<size_t>(column.longest, 16);
}

class CsvReader final : public BatchReader {
 public:
  CsvReader(const Source& source, const CsvIndex& index, const CsvFile& file, size_t piece,
            CsvRecords records, std::span<const ColumnRequest> columns,
            std::shared_ptr<RecyclingPool> pool)
      : source_(source),
        index_(index),
        file_(file),
        piece_(piece),
        columns_(columns.begin(), columns.end()),
        pool_(std::move(pool)),
        opened_(file.open()),
        records_(std::move(records)) {
    std::vector<size_t> positions(index.columns.size());
    for (size_t i = 0; i < file.columns->size(); ++i) positions[(*file.columns)[i]] = i;
    for (const ColumnRequest& request : columns) positions_.push_back(positions[request.index]);
    records_.start(*opened_, file.header.dialect, index.spans[piece].begin, index.spans[piece].end);
  }

  std::optional<Batch> next() override {
    const Piece& piece = index_.pieces[piece_];
    if (done_ == piece.rows) return std::nullopt;
    const size_t room = batch_rows(columns_.size(), piece.rows);
    std::vector<std::unique_ptr<CsvColumnBuilder>> builders;
    for (const ColumnRequest& request : columns_) {
      const CsvColumn& column = index_.columns[request.index];
      builders.push_back(CsvColumnBuilder::make(column, request.reading, room,
                                                expected_text_bytes(column, room), pool_.get()));
    }
    const uint64_t first = done_;
    const uint64_t last = std::min(piece.rows, first + room);
    const uint64_t end = records_.place().offset + kBatchFileBytes;
    while (done_ < last && records_.place().offset < end) done_ += parse(builders, last - done_);
    if (done_ == piece.rows) file_.data->check_unchanged();

    std::vector<ArrayPointer> arrays;
    arrays.reserve(builders.size());
    for (const auto& builder : builders) arrays.push_back(builder->finish());
    return make_batch(source_, columns_, std::move(arrays), piece_, piece.first_row + first,
                      done_ - first);
  }

 private:
  size_t parse(std::span<const std::unique_ptr<CsvColumnBuilder>> builders, size_t most) {
    const size_t stride = file_.columns->size();
    const size_t rows = records_.read(stride, most);
    if (rows == 0) file_.refuse_changed_rows();
    size_t bad_row = rows;
    size_t bad = 0;
    for (size_t i = 0; i < builders.size(); ++i) {
      const size_t added = builders[i]->add(records_.fields() + positions_[i], stride, rows);
      if (added < bad_row) std::tie(bad_row, bad) = std::pair(added, i);
    }
    if (bad_row < rows) {
      file_.data->check_unchanged();
      refuse_number(source_, columns_[bad].index, index_.pieces[piece_].first_row + done_ + bad_row,
                    records_.fields()[bad_row * stride + positions_[bad]].text());
    }
    return rows;
  }

  const Source& source_;
  const CsvIndex& index_;
  const CsvFile& file_;
  size_t piece_;
  std::vector<ColumnRequest> columns_;
  std::vector<size_t> positions_;  // In the file, for each request.
  std::shared_ptr<RecyclingPool> pool_;
  std::shared_ptr<File> opened_;
  CsvRecords records_;
  uint64_t done_ = 0;
};

// Sets `out[key]` to the value that all agree on, and otherwise to "mixed".
void show(Json& out, const char* key, const Json& value) {
  out[key] = !out.contains(key) || out[key] == value ? value : Json("mixed");
}

class CsvSource final : public FormatSource {
 public:
  CsvSource(std::shared_ptr<const FileSet> set, CsvSizes sizes)
      : set_(std::move(set)), sizes_(sizes) {
    if (set_->is_remote()) sizes_.window = kRemoteReadBytes;
  }

  std::string description() const override { return set_->description; }
  uint64_t fingerprint() override { return set_->fingerprint; }
  const std::vector<Piece>& pieces() const override { return index().pieces; }
  TypePointer native_type(size_t i) const override { return index().columns.at(i).native; }
  bool is_columnar() const override { return false; }
  bool needs_scan() const override { return !prepared_; }
  bool may_hold_nulls(size_t i) const override { return index().columns.at(i).has_gaps; }
  const ColumnNames& column_names() const override { return names_; }
  const DataFile& file_of(size_t piece) const override { return *csv_file_of(piece).data; }

  bool holds(size_t piece, size_t column) const override {
    return std::ranges::count(*csv_file_of(piece).columns, column) > 0;
  }

  const std::vector<Column>& schema() const override {
    HEADRACE_CHECK(prepared_);
    return schema_;
  }

  const std::vector<std::string>& names() override {
    const std::scoped_lock lock(header_mutex_);
    if (!has_headers_) read_headers();
    return names_.all();
  }

  // Before `prepare`, this takes all columns to be text, and no record to be longer than a window.
  size_t least_memory() override {
    const size_t columns = names().size();
    uint64_t bytes = 0;
    for (const CsvFile& file : files_) {
      bytes = std::max(bytes, file.header.form.is_plain() ? file.data->info.size : sizes_.piece);
    }
    const size_t rows = batch_rows(columns, bytes / (columns + 1) + 1);
    const size_t text = std::min<uint64_t>(bytes, kBatchFileBytes + sizes_.window);
    const size_t reading = CsvRecords::memory_bytes(sizes_.window, columns) +
                           columns * column_bytes(rows, rows * 16) +
                           text_room(text, rows * columns);
    return std::max(least_indexing_bytes(columns), reading);
  }

  void prepare(Context& context) override {
    const std::vector<std::string>& all = names();
    const std::scoped_lock lock(index_mutex_);
    // A rank that has its index already still does its share for those that lack one.
    if (!context.comm().any(!prepared_)) return;
    decode_files(context, description(), std::span(files_));
    CsvIndex found = index_csv(context, description(), files_, all, set_->options, sizes_);
    if (prepared_) return;
    index_ = std::move(found);
    report_skipped(context.progress());
    for (size_t i = 0; i < all.size(); ++i) schema_.push_back({all[i], index_.columns[i].type});
    for (const Piece& piece : index_.pieces) most_rows_ = std::max(most_rows_, piece.rows);
    for (const CsvSpan& span : index_.spans) {
      most_bytes_ = std::max(most_bytes_, span.end - span.begin.offset);
    }
    prepared_ = true;
  }

  std::string locate(uint64_t row) const override {
    const size_t piece = piece_of(row);
    const CsvSpan& span = index_.spans.at(piece);
    const CsvFile& file = files_[span.file];
    const auto opened = file.open();
    CsvRecords records = make_records();
    records.start(*opened, file.header.dialect, span.begin, span.end);
    uint64_t line = span.begin.line;
    for (uint64_t left = row - pieces()[piece].first_row + 1; left > 0;) {
      const size_t rows = records.read(file.columns->size(), left);
      if (rows == 0) break;
      line = records.line_of(rows - 1);
      left -= rows;
    }
    return fmt::format("{}, line {}", quote(file.data->path), line);
  }

  size_t reader_bytes(std::span<const ColumnRequest> columns) const override {
    const size_t rows = batch_rows(columns.size(), most_rows_);
    size_t bytes = CsvRecords::memory_bytes(longest_record(), schema().size());
    size_t text = 0;
    size_t text_values = 0;
    size_t copies = 0;
    size_t growth = 1;
    std::vector<size_t> requests(schema_.size());
    for (const ColumnRequest& request : columns) {
      const CsvColumn& column = index_.columns.at(request.index);
      const bool is_text = CsvColumnBuilder::makes_text(column, request.reading);
      bytes += column_bytes(rows, is_text ? expected_text_bytes(column, rows) : 0);
      if (!is_text) continue;
      text += rows * column.longest;
      text_values += rows;
      copies = std::max(copies, ++requests[request.index]);
      if (column.is_windows_1252) growth = 3;
    }
    const size_t taken = std::min<uint64_t>(most_bytes_, kBatchFileBytes + longest_record());
    return bytes + text_room(std::min(text, growth * copies * taken), text_values);
  }

  std::unique_ptr<BatchReader> read_using(
      size_t piece, std::span<const ColumnRequest> columns,
      const std::shared_ptr<RecyclingPool>& pool) const override {
    for (const ColumnRequest& request : columns) {
      const CsvColumn& column = index().columns[request.index];
      if (request.reading == Reading::kNumber && column.style == NumberStyle::kAmbiguous) {
        throw DataError(remark(request.index));
      }
    }
    return std::make_unique<CsvReader>(*this, index_, csv_file_of(piece), piece, make_records(),
                                       columns, pool);
  }

  std::vector<std::string> warnings(std::span<const ColumnRequest> columns) const override {
    std::vector<std::string> lines = Source::warnings(columns);
    for (const ColumnRequest& request : columns) {
      const CsvColumn& column = index().columns.at(request.index);
      if (column.type != ColumnType::kText || column.remark.empty()) continue;
      std::string line = remark(request.index);
      if (std::ranges::count(lines, line) == 0) lines.push_back(std::move(line));
    }
    return lines;
  }

  std::string remark(size_t index) const override {
    const CsvColumn& column = index_.columns.at(index);
    if (column.remark.empty()) return "";
    return fmt::format("{}, line {}: column {} holds {}, {}",
                       quote(files_[column.example.file].data->path), column.example.line,
                       quote(schema_[index].name), quote(column.example.text), column.remark);
  }

  void describe(Json& out) const override {
    const bool windows = std::ranges::any_of(index().columns, &CsvColumn::is_windows_1252);
    Json read = Json::object();
    for (const CsvFile& file : files_) {
      const CsvHeader& header = file.header;
      const char* guess = windows || !header.is_utf8 ? "windows-1252" : "utf-8";
      show(read, "compression",
           header.form.compression.empty() ? Json() : Json(header.form.compression));
      show(read, "encoding", header.form.encoding.empty() ? guess : header.form.encoding);
      show(read, "separator", header.dialect.separator);
      show(read, "skip_rows", header.skipped_lines);
      show(read, "header", header.is_present ? "yes" : "no");
    }
    for (const CsvColumn& column : index_.columns) {
      if (column.type == ColumnType::kFloat && column.style != NumberStyle::kAmbiguous) {
        show(read, "decimal", column.style == NumberStyle::kDecimalComma ? "comma" : "point");
      }
      if (column.shows_order) show(read, "date_order", name_of_date_order(column.date_order));
    }
    for (const char* key : {"decimal", "date_order"}) read.emplace(key, nullptr);
    const auto& stated = set_->options.null_values;
    read["null_values"] = stated ? Json(*stated) : Json(null_words());
    out["format"] = "csv";
    out["bad_rows"] = index_.bad_rows;
    out["empty_rows"] = index_.empty_rows;
    out["read"] = std::move(read);
  }

 private:
  static size_t column_bytes(size_t rows, size_t text) {
    return RecyclingPool::footprint(rows * 9 + text);
  }

  // Buffers of text double as they grow, and one at a time is held twice.
  static size_t text_room(size_t text, size_t values) {
    return RecyclingPool::footprint(3 * text + values * kSpellingRoom);
  }

  const CsvIndex& index() const {
    HEADRACE_CHECK(prepared_);
    return index_;
  }

  size_t longest_record() const { return std::max(sizes_.window, index().window); }
  CsvRecords make_records() const { return CsvRecords(longest_record(), sizes_.window); }

  const CsvFile& csv_file_of(size_t piece) const { return files_[index().spans.at(piece).file]; }

  void report_skipped(Progress& progress) const {
    const auto lines = [](uint64_t count, std::string_view kind) {
      return fmt::format("{} {}line{}", format_count(count), kind, count == 1 ? "" : "s");
    };
    const auto has_title = [](const CsvFile& file) { return file.header.has_title; };
    if (const auto file = std::ranges::find_if(files_, has_title); file != files_.end()) {
      progress.info(fmt::format("Skipped {} above the header of {}.",
                                lines(file->header.skipped_lines, ""), quote(file->data->path)));
    }
    if (std::ranges::any_of(index_.columns, &CsvColumn::is_windows_1252)) {
      progress.warn(fmt::format(
          "Some text of {} is not UTF-8, and is read as Windows-1252. If it is another, set {}.",
          description(), option_and_flag("encoding")));
    }
    if (index_.empty_rows > 0) {
      progress.warn(fmt::format(
          "Skipped {} of {} with nothing but separators. If those are rows, set {} to keep.",
          lines(index_.empty_rows, ""), description(), option_and_flag("empty_rows")));
    }
    if (index_.bad_rows > 0) {
      progress.warn(fmt::format("Skipped {} of {}. The first is {}", lines(index_.bad_rows, "bad "),
                                description(), index_.first_bad_row));
    }
  }

  void read_headers() {
    ColumnNames names;
    std::vector<CsvFile> files;
    const auto read = [&](const DataFile& data) { return read_csv_header(data, set_->options); };
    look_at_files<CsvHeader>(*set_, read, [&](size_t i, CsvHeader header) {
      if (header.names.empty()) return;
      const DataFile& data = set_->files[i];
      auto columns = std::make_shared<const std::vector<size_t>>(names.add(header.names, data));
      if (!files.empty() && *columns == *files.back().columns) columns = files.back().columns;
      header.names = std::vector<std::string>();
      TextFile text{&data, header.form};
      files.push_back({std::move(text), std::move(header), std::move(columns)});
    });
    names_ = std::move(names);
    files_ = std::move(files);
    has_headers_ = true;
  }

  std::shared_ptr<const FileSet> set_;
  CsvSizes sizes_;

  std::mutex header_mutex_;
  bool has_headers_ = false;
  ColumnNames names_;
  std::vector<CsvFile> files_;

  std::mutex index_mutex_;
  std::atomic<bool> prepared_ = false;
  CsvIndex index_;
  std::vector<Column> schema_;
  uint64_t most_rows_ = 0;
  uint64_t most_bytes_ = 0;
};

}  // namespace

std::shared_ptr<FormatSource> make_csv_source(std::shared_ptr<const FileSet> files,
                                              CsvSizes sizes) {
  return std::make_shared<CsvSource>(std::move(files), sizes);
}

}  // namespace headrace
