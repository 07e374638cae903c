#include "data/libsvm_source.h"

#include <arrow/type.h>

#include <algorithm>
#include <atomic>
#include <cmath>
#include <mutex>
#include <nlohmann/json.hpp>

#include "core/error.h"
#include "core/text.h"
#include "data/convert.h"
#include "data/libsvm_index.h"
#include "data/libsvm_lines.h"
#include "data/recycling_pool.h"
#include "data/types.h"
#include "data/vectors.h"
#include "runtime/context.h"

namespace headrace {
namespace {

constexpr size_t kBatchRows = 8192;
constexpr size_t kSampleBytes = 4 * kKiB;
// "1:1" and a space.
constexpr size_t kLeastEntryBytes = 4;

// In lower case, and before that of a compression.
std::string extension_of(std::string path) {
  path = in_lower_case(std::move(path));
  for (const std::string_view ending : {".gz", ".zst", ".bz2", ".lz4"}) {
    if (path.ends_with(ending)) path.resize(path.size() - ending.size());
  }
  return path.substr(std::min(path.size(), path.find_last_of("./")));
}

// The whole words at the start of a file, from its first row on.
std::string sample_of(const File& file, const TextForm& form) {
  std::string text;
  decode_text(file, form, [&](std::string_view more) {
    text += text.empty() ? without_mark(more) : more;
    size_t first = text.find_first_not_of(" \t\r\n");
    while (first < text.size() && text[first] == '#') {
      const size_t end = text.find_first_of("\r\n", first);
      if (end == std::string::npos) text.resize(first + 1);
      if (end == std::string::npos) break;
      first = text.find_first_not_of(" \t\r\n", end);
    }
    text.erase(0, first);
    return text.size() <= kSampleBytes;
  });
  if (text.size() > kSampleBytes)
    text.resize(std::min(text.find_last_of(" \t\r\n", kSampleBytes), kSampleBytes));
  return text;
}

// Shows `visit` each row of a sample. Returns false if one is not LibSVM.
bool for_each_row(std::string sample, const std::function<void(LibsvmLine)>& visit) {
  const size_t size = sample.size();
  sample.append(LibsvmLines::kPadding, '\n');
  try {
    for (size_t begin = 0, end = 0; begin < size; begin = end + 1) {
      end = sample.find_first_of("\r\n", begin);
      const LibsvmLine line(std::string_view(sample).substr(begin, end - begin));
      if (!line.at_end()) visit(line);
    }
  } catch (const DataError&) {
    return false;
  }
  return true;
}

// Nothing for a file without rows.
std::optional<LibsvmFile> look_at(const DataFile& data, const ReadOptions& options) {
  const auto opened = data.open();
  LibsvmFile file{{&data, find_text_form(*opened, options.encoding)}};
  const std::string sample = sample_of(*opened, file.form);
  if (sample.empty() || sample[0] == '#') return std::nullopt;
  // A row that is wrong is left to the index, which knows its line.
  for_each_row(sample.substr(0, sample.find_first_of("\r\n")), [&](LibsvmLine line) {
    line.take_label();
    file.has_qid = line.take_qid().has_value();
  });
  return file;
}

size_t reading_bytes(size_t text, size_t entries, size_t columns) {
  // Two batches, or one and a row of it that is being sorted.
  const size_t vectors = entries * (sizeof(int32_t) + sizeof(double) + sizeof(LibsvmEntry));
  return text + RecyclingPool::footprint(vectors + kBatchRows * 64) +
         columns * conversion_bytes(*arrow::float64(), Reading::kText, kBatchRows, 0);
}

// The columns of one batch.
class RowsBuilder {
 public:
  RowsBuilder(size_t rows, size_t entries, arrow::MemoryPool* pool)
      : room_(entries),
        labels_(rows, rows * sizeof(double), pool),
        qids_(rows, rows * sizeof(int64_t), pool),
        offsets_(rows + 1, (rows + 1) * sizeof(int32_t), pool),
        indexes_(0, entries * sizeof(int32_t), pool),
        values_(0, entries * sizeof(double), pool) {
    offsets_.values<int32_t>()[0] = 0;
  }

  size_t entries() const { return entries_; }

  /// Takes no more entries than there is room for.
  void add(LibsvmLine line, bool has_whole_labels) {
    const double label = line.take_label();
    if (std::isnan(label)) labels_.set_missing(rows_);
    if (has_whole_labels) {
      labels_.values<int64_t>()[rows_] = std::abs(label) < 0x1p53 ? static_cast<int64_t>(label) : 0;
    } else {
      labels_.values<double>()[rows_] = label;
    }
    qids_.values<int64_t>()[rows_] = line.take_qid().value_or(0);
    const size_t first = entries_;
    while (!line.at_end() && entries_ < room_) put(entries_++, line.take_entry());
    sort_from(first);
    offsets_.values<int32_t>()[++rows_] = static_cast<int32_t>(entries_);
  }

  /// `type` is the column's own. Call it once for each column.
  ArrayPointer finish(const std::string& name, const TypePointer& type, int32_t size,
                      arrow::MemoryPool* pool) {
    if (name != "features") return (name == "qid" ? qids_ : labels_).finish(type, rows_);
    return make_sparse_vectors(size, *offsets_.finish(arrow::int32(), rows_ + 1),
                               *indexes_.finish(arrow::int32(), entries_),
                               *values_.finish(arrow::float64(), entries_), pool);
  }

 private:
  void put(size_t at, LibsvmEntry entry) {
    indexes_.values<int32_t>()[at] = entry.index;
    values_.values<double>()[at] = entry.value;
  }

  // Spark's vectors must rise, and some writers' lines do not.
  void sort_from(size_t first) {
    const int32_t* indexes = indexes_.values<int32_t>();
    if (std::is_sorted(indexes + first, indexes + entries_)) return;
    std::vector<LibsvmEntry> row(entries_ - first);
    for (size_t i = first; i < entries_; ++i)
      row[i - first] = {indexes[i], values_.values<double>()[i]};
    std::ranges::sort(row, {}, &LibsvmEntry::index);
    for (const LibsvmEntry& entry : row) put(first++, entry);
  }

  size_t room_;
  size_t rows_ = 0;
  size_t entries_ = 0;
  ArrayWriter labels_;
  ArrayWriter qids_;
  ArrayWriter offsets_;
  ArrayWriter indexes_;
  ArrayWriter values_;
};

bool has_features(const Source& source, std::span<const ColumnRequest> columns) {
  return std::ranges::any_of(columns, [&](const ColumnRequest& request) {
    return source.schema()[request.index].type == ColumnType::kVector;
  });
}

class LibsvmReader final : public BatchReader {
 public:
  LibsvmReader(const Source& source, const LibsvmIndex& index, const LibsvmFile& file, size_t piece,
               std::span<const ColumnRequest> columns, std::shared_ptr<RecyclingPool> pool)
      : source_(source),
        index_(index),
        file_(file),
        piece_(piece),
        columns_(columns.begin(), columns.end()),
        pool_(std::move(pool)),
        lines_(index.spans[piece].end - index.spans[piece].begin),
        entries_left_(has_features(source, columns) ? index.spans[piece].entries : 0) {
    lines_.start(*file.open(), index.spans[piece].begin, index.spans[piece].end);
    file.data->check_unchanged();
  }

  std::optional<Batch> next() override {
    const Piece& piece = index_.pieces[piece_];
    const size_t rows = std::min<uint64_t>(kBatchRows, piece.rows - done_);
    if (rows == 0) return std::nullopt;
    RowsBuilder builder(rows, entries_left_, pool_.get());
    for (size_t row = 0; row < rows; ++row) {
      const auto line = lines_.next();
      if (!line) file_.refuse_changed_rows();
      builder.add(*line, index_.has_whole_labels);
    }
    entries_left_ -= builder.entries();
    const uint64_t first_row = piece.first_row + std::exchange(done_, done_ + rows);
    std::vector<ArrayPointer> native(source_.schema().size());
    std::vector<ArrayPointer> arrays;
    for (const ColumnRequest& request : columns_) {
      ArrayPointer& own = native[request.index];
      if (!own) {
        own = builder.finish(source_.schema()[request.index].name,
                             source_.native_type(request.index), index_.size, pool_.get());
      }
      arrays.push_back(convert(own, source_, request, first_row, pool_.get()));
    }
    return make_batch(source_, columns_, std::move(arrays), piece_, first_row, rows);
  }

 private:
  const Source& source_;
  const LibsvmIndex& index_;
  const LibsvmFile& file_;
  size_t piece_;
  std::vector<ColumnRequest> columns_;
  std::shared_ptr<RecyclingPool> pool_;
  LibsvmLines lines_;
  uint64_t entries_left_;
  uint64_t done_ = 0;
};

class LibsvmSource final : public FormatSource {
 public:
  explicit LibsvmSource(std::shared_ptr<const FileSet> set) : set_(std::move(set)) {}

  std::string description() const override { return set_->description; }
  uint64_t fingerprint() override { return set_->fingerprint; }
  const std::vector<Piece>& pieces() const override { return index().pieces; }
  const std::vector<Column>& schema() const override { return schema_; }
  bool is_columnar() const override { return false; }
  bool has_tag(size_t /*index*/, std::string_view tag) const override {
    return tag == kOpenEndedTag;
  }
  bool needs_scan() const override { return !prepared_; }
  const ColumnNames& column_names() const override { return names_; }
  const DataFile& file_of(size_t piece) const override { return *text_of(piece).data; }

  TypePointer native_type(size_t i) const override {
    return schema_.at(i).type == ColumnType::kVector ? vector_type() : usual_type(schema_[i].type);
  }
  bool may_hold_nulls(size_t i) const override {
    return schema_.at(i).name == "label" && index().lacks_labels;
  }
  bool holds(size_t piece, size_t column) const override {
    return schema_.at(column).name != "qid" || text_of(piece).has_qid;
  }

  const std::vector<std::string>& names() override {
    const std::scoped_lock lock(names_mutex_);
    if (!has_names_) read_starts();
    return names_.all();
  }

  // Before `prepare`, this takes no line to be much longer than a piece.
  size_t least_memory() override {
    names();
    uint64_t largest = 0;
    bool is_plain = true;
    for (const LibsvmFile& file : files_) {
      is_plain &= file.form.is_plain();
      largest = std::max(largest, file.form.is_plain() ? file.size() : UINT64_MAX);
    }
    const size_t text = std::min<uint64_t>(largest, kLibsvmPieceBytes);
    return std::max({is_plain ? 0 : kDecodingBytes, libsvm_indexing_bytes(largest),
                     prepared_ ? reading_bytes(most_text_, most_entries_, kLeastOpenColumns)
                               : reading_bytes(text, text / kLeastEntryBytes, kLeastOpenColumns)});
  }

  void prepare(Context& context) override {
    const std::vector<std::string>& all = names();
    const std::scoped_lock lock(index_mutex_);
    // A rank that has its index already still does its share for those that lack one.
    if (!context.comm().any(!prepared_)) return;
    decode_files(context, description(), std::span(files_));
    LibsvmIndex found = index_libsvm(context, description(), files_);
    if (prepared_) return;
    index_ = std::move(found);
    for (const std::string& name : all) {
      const bool is_whole = name == "qid" || index_.has_whole_labels;
      schema_.push_back({name, name == "features" ? ColumnType::kVector
                               : is_whole         ? ColumnType::kInteger
                                                  : ColumnType::kFloat});
    }
    for (const LibsvmSpan& span : index_.spans) {
      most_text_ = std::max(most_text_, span.end - span.begin);
      most_entries_ = std::max(most_entries_, span.entries);
    }
    prepared_ = true;
  }

  std::string locate(uint64_t row) const override {
    const size_t piece = piece_of(row);
    const LibsvmSpan& span = index_.spans[piece];
    LibsvmLines lines(span.end - span.begin);
    lines.start(*text_of(piece).open(), span.begin, span.end);
    for (uint64_t at = pieces()[piece].first_row; at <= row; ++at) lines.next();
    return fmt::format("{}, line {}", quote(file_of(piece).path),
                       span.lines_before + lines.lines());
  }

  size_t reader_bytes(std::span<const ColumnRequest> columns) const override {
    return reading_bytes(most_text_, has_features(*this, columns) ? most_entries_ : 0,
                         columns.size());
  }

  std::unique_ptr<BatchReader> read_using(
      size_t piece, std::span<const ColumnRequest> columns,
      const std::shared_ptr<RecyclingPool>& pool) const override {
    return std::make_unique<LibsvmReader>(*this, index(), text_of(piece), piece, columns, pool);
  }

  void describe(Json& out) const override {
    uint64_t entries = 0;
    for (const LibsvmSpan& span : index().spans) entries += span.entries;
    out["format"] = "libsvm";
    out["vector_size"] = index_.size;
    out["stored_values"] = entries;
  }

 private:
  const LibsvmIndex& index() const {
    HEADRACE_CHECK(prepared_);
    return index_;
  }
  const LibsvmFile& text_of(size_t piece) const { return files_[index().spans.at(piece).file]; }

  void read_starts() {
    ColumnNames names;
    std::vector<LibsvmFile> files;
    const auto look = [&](const DataFile& data) { return look_at(data, set_->options); };
    look_at_files<std::optional<LibsvmFile>>(*set_, look, [&](size_t, auto file) {
      if (!file) return;
      std::vector<std::string> own = {"label", "features"};
      if (file->has_qid) own.insert(own.begin() + 1, "qid");
      names.add(own, *file->data);
      files.push_back(std::move(*file));
    });
    names_ = std::move(names);
    files_ = std::move(files);
    has_names_ = true;
  }

  std::shared_ptr<const FileSet> set_;

  std::mutex names_mutex_;
  bool has_names_ = false;
  ColumnNames names_;
  std::vector<LibsvmFile> files_;

  std::mutex index_mutex_;
  std::atomic<bool> prepared_ = false;
  LibsvmIndex index_;
  std::vector<Column> schema_;
  uint64_t most_text_ = 0;
  uint64_t most_entries_ = 0;
};

}  // namespace

bool is_libsvm(const FileSet& files) {
  const ReadOptions& options = files.options;
  if (files.files.empty() || !options.separator.empty()) return false;
  const std::string extension = extension_of(files.files[0].path);
  if (extension == ".libsvm" || extension == ".svm" || extension == ".svmlight") return true;
  if (extension == ".csv" || extension == ".tsv" || !options.header.empty() ||
      !options.column_names.empty()) {
    return false;
  }
  const auto opened = files.files[0].open();
  const std::string sample = sample_of(*opened, find_text_form(*opened, options.encoding));
  // Tabs, or one pair in each row, may as well be a table with times of day.
  bool is_clear = false;
  const auto look = [&](LibsvmLine line) {
    line.take_label();
    size_t pairs = line.take_qid() ? 1 : 0;
    for (; !line.at_end(); ++pairs) line.take_entry();
    is_clear |= pairs > 1;
  };
  return sample.find('\t') == std::string::npos && for_each_row(sample, look) && is_clear;
}

std::shared_ptr<FormatSource> make_libsvm_source(std::shared_ptr<const FileSet> files) {
  return std::make_shared<LibsvmSource>(std::move(files));
}

}  // namespace headrace
