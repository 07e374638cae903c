#include "data/file_source.h"

#include <arrow/array.h>
#include <arrow/record_batch.h>
#include <arrow/scalar.h>

#include <algorithm>
#include <filesystem>
#include <mutex>
#include <set>

#include "core/hash.h"
#include "core/options.h"
#include "data/arrow_status.h"
#include "data/convert.h"
#include "data/csv_source.h"
#include "data/forwarding_source.h"
#include "data/libsvm_source.h"
#include "data/parquet_source.h"
#include "data/partitions.h"
#include "data/read_options.h"
#include "data/recycling_pool.h"
#include "data/types.h"
#include "runtime/context.h"

namespace headrace {
namespace {

// Adds to the columns of a file those that have one value throughout it.
class CompletingReader final : public BatchReader {
 public:
  /// `constants` has one value for each column, or null for those that `stored` gives.
  CompletingReader(const Source& source, size_t piece, std::span<const ColumnRequest> columns,
                   std::vector<ArrayPointer> constants, std::unique_ptr<BatchReader> stored,
                   std::shared_ptr<RecyclingPool> pool)
      : source_(source),
        piece_(piece),
        columns_(columns.begin(), columns.end()),
        pool_(std::move(pool)),
        constants_(std::move(constants)),
        stored_(std::move(stored)) {
    const Piece& place = source.pieces()[piece];
    const auto rows = static_cast<int64_t>(std::min<uint64_t>(place.rows, kMaxBatchRows));
    for (size_t i = 0; i < columns.size(); ++i) {
      if (!constants_[i]) continue;
      const ArrayPointer one =
          convert(constants_[i], source, columns[i], place.first_row, pool_.get());
      const auto value = check(one->GetScalar(0), "hold a batch");
      constants_[i] = check(arrow::MakeArrayFromScalar(*value, rows, pool_.get()), "hold a batch");
    }
  }

  std::optional<Batch> next() override {
    const Piece& place = source_.pieces()[piece_];
    if (done_ == place.rows) return std::nullopt;
    const std::optional<Batch> batch = stored_ ? stored_->next() : std::nullopt;
    const size_t rows =
        batch ? batch->rows() : std::min<uint64_t>(place.rows - done_, kMaxBatchRows);
    std::vector<ArrayPointer> arrays;
    int taken = 0;
    for (const ArrayPointer& constant : constants_) {
      if (constant) arrays.push_back(constant->Slice(0, static_cast<int64_t>(rows)));
      if (!constant && batch) arrays.push_back(batch->data->column(taken++));
    }
    const uint64_t first_row = place.first_row + std::exchange(done_, done_ + rows);
    return make_batch(source_, columns_, std::move(arrays), piece_, first_row, rows);
  }

 private:
  const Source& source_;
  size_t piece_;
  std::vector<ColumnRequest> columns_;
  std::shared_ptr<RecyclingPool> pool_;
  std::vector<ArrayPointer> constants_;
  std::unique_ptr<BatchReader> stored_;
  uint64_t done_ = 0;
};

// The source of the right format, which only a look at a file can tell. After its columns come the
// partition keys that no file has.
class FileSource final : public ForwardingSource {
 public:
  explicit FileSource(FileSet set)
      : set_(std::make_shared<const FileSet>(std::move(set))), keys_(find_partition_keys(*set_)) {}

  std::string description() const override { return set_->description; }
  uint64_t fingerprint() override { return set_->fingerprint; }
  const std::vector<Column>& schema() const override { return schema_; }

  bool reads_file(const std::string& path) const override {
    std::string place = path;
    const FileInfo info = file_system_for(place)->info(place);
    return std::ranges::any_of(set_->files, [&](const DataFile& file) {
      return file.info.size == info.size && is_within(file.path, path);
    });
  }

  const std::vector<std::string>& names() override {
    const std::vector<std::string>& stored = inner().names();
    const std::scoped_lock lock(mutex_);
    if (has_names_) return names_;
    names_ = stored;
    stored_columns_ = stored.size();
    for (const PartitionKey& key : keys_) {
      if (std::ranges::count(stored, key.name) == 0) names_.push_back(key.name);
    }
    check_column_count(names_.size(), description());
    if (!names_.empty()) check_stated_types(set_->options, names_, description());
    has_names_ = true;
    return names_;
  }

  void prepare(Context& context) override {
    // Loading the footers with a context lets the user interrupt it.
    if (inner().is_columnar()) inner().prepare(context);
    names();
    inner().prepare(context);
    const std::scoped_lock lock(mutex_);
    if (schema_.size() == names_.size()) return;
    schema_ = format_->schema();
    for (size_t i = stored_columns_; i < names_.size(); ++i) {
      schema_.push_back({names_[i], column_type_of(*key_of(i)->type)});
    }
    find_absences();
    if (!is_csv_) warn_of_unused_options(context.progress());
  }

  TypePointer native_type(size_t index) const override {
    return index < stored_columns_ ? inner().native_type(index) : key_of(index)->type;
  }
  std::string remark(size_t index) const override {
    return index < stored_columns_ ? inner().remark(index) : "";
  }

  bool may_hold_nulls(size_t index) const override {
    const PartitionKey* key = key_of(index);
    return absences_[index] != nullptr || (key != nullptr && key->has_nulls) ||
           (index < stored_columns_ && inner().may_hold_nulls(index));
  }

  size_t reader_bytes(std::span<const ColumnRequest> columns) const override {
    size_t bytes = inner().reader_bytes(stored_among(columns));
    for (const ColumnRequest& request : columns) {
      if (request.index < stored_columns_) continue;
      bytes += RecyclingPool::footprint(kMaxBatchRows * (9 + key_of(request.index)->longest));
    }
    return bytes;
  }

  std::vector<std::string> warnings(std::span<const ColumnRequest> columns) const override {
    return inner().warnings(stored_among(columns));
  }

  void describe(Json& out) const override {
    out["files"] = set_->files.size();
    out["partition_keys"] = Json::array();
    for (const PartitionKey& key : keys_) out["partition_keys"].push_back(key.name);
    inner().describe(out);
  }

  std::unique_ptr<BatchReader> read_using(
      size_t piece, std::span<const ColumnRequest> columns,
      const std::shared_ptr<RecyclingPool>& pool) const override {
    check_readable(*this, columns);
    std::vector<ColumnRequest> stored;
    std::vector<ArrayPointer> constants(columns.size());
    for (size_t i = 0; i < columns.size(); ++i) {
      const size_t index = columns[i].index;
      check_is_everywhere(index);
      if (index < stored_columns_ &&
          (format_->column_names().absence(index) == nullptr || format_->holds(piece, index))) {
        stored.push_back(columns[i]);
      } else {
        const DataFile& file = format_->file_of(piece);
        constants[i] = partition_array(value_in(file, index).value_or(PartitionValue()),
                                       native_type(index), file);
      }
    }
    auto reader = stored.empty() ? nullptr : format_->read_using(piece, stored, pool);
    if (reader && stored.size() == columns.size()) return reader;
    return std::make_unique<CompletingReader>(*this, piece, columns, std::move(constants),
                                              std::move(reader), pool);
  }

 private:
  Source& inner() const override {
    const std::scoped_lock lock(format_mutex_);
    if (!format_) {
      // The last file counts too, so that an error blames a README and not the data beside it.
      const auto& files = set_->files;
      const bool parquet =
          !files.empty() && (parquet_footer_size(*files[0].open()) ||
                             (files.size() > 1 && parquet_footer_size(*files.back().open())));
      is_csv_ = !parquet && !is_libsvm(*set_);
      format_ = parquet   ? make_parquet_source(set_)
                : is_csv_ ? make_csv_source(set_)
                          : make_libsvm_source(set_);
    }
    return *format_;
  }

  const PartitionKey* key_of(size_t index) const {
    const auto found = std::ranges::find(keys_, names_.at(index), &PartitionKey::name);
    return found == keys_.end() ? nullptr : &*found;
  }

  std::optional<PartitionValue> value_in(const DataFile& file, size_t index) const {
    for (const PartitionValue& value : partition_values(file.path, set_->root_depth)) {
      if (value.key == names_[index]) return value;
    }
    return std::nullopt;
  }

  std::vector<ColumnRequest> stored_among(std::span<const ColumnRequest> columns) const {
    std::vector<ColumnRequest> stored(columns.begin(), columns.end());
    std::erase_if(stored, [&](ColumnRequest request) { return request.index >= stored_columns_; });
    return stored;
  }

  void find_absences() {
    absences_.resize(names_.size());
    for (size_t i = 0; i < names_.size(); ++i) {
      if (key_of(i) == nullptr) {
        absences_[i] = format_->column_names().absence(i);
        continue;
      }
      for (size_t piece = 0; piece < pieces().size() && absences_[i] == nullptr; ++piece) {
        const DataFile& file = format_->file_of(piece);
        const bool stored = i < stored_columns_ && format_->holds(piece, i);
        if (!stored && !value_in(file, i)) absences_[i] = &file;
      }
    }
  }

  void check_is_everywhere(size_t index) const {
    if (absences_.at(index) == nullptr || set_->options.missing_columns == "null") return;
    fail<DataError>(
        "Column {} is in {} but not in {}. Leave it out with ignore, or set {} to null.",
        quote(names_[index]),
        index < stored_columns_ ? quote(format_->column_names().origin(index).path)
                                : "the path of other files",
        quote(absences_[index]->path), option_and_flag("missing_columns"));
  }

  void warn_of_unused_options(Progress& progress) const {
    const Json defaults = options_to_json(ReadOptions());
    const Json given = options_to_json(set_->options);
    for (const auto& [name, value] : given.items()) {
      const bool serves = name == "missing_columns" || (name == "column_types" && !keys_.empty()) ||
                          (name == "encoding" && !format_->is_columnar());
      if (serves || value == defaults[name]) continue;
      progress.warn(fmt::format("{} is for CSV, and has no effect on {}.", name, description()));
    }
  }

  std::shared_ptr<const FileSet> set_;
  std::vector<PartitionKey> keys_;
  mutable std::mutex format_mutex_;
  mutable std::shared_ptr<FormatSource> format_;
  mutable bool is_csv_ = false;

  std::mutex mutex_;
  bool has_names_ = false;
  std::vector<std::string> names_;
  size_t stored_columns_ = 0;
  std::vector<Column> schema_;
  std::vector<const DataFile*> absences_;  // For each column, a file that gives it no value.
};

// The same however the user spelled the way to the files.
uint64_t fingerprint_of(const FileSet& set) {
  uint64_t hash = hash_bytes(to_text(options_to_json(set.options)));
  for (const DataFile& file : set.files) {
    for (const PartitionValue& value : partition_values(file.path, set.root_depth)) {
      hash = hash_bytes(value.text.value_or(""), hash_bytes(value.key, hash));
    }
    hash = hash_bytes(std::string_view(file.path).substr(file.path.rfind('/') + 1), hash);
    hash = combine(combine(hash, file.info.size), file.info.stamp);
  }
  return hash;
}

void refuse_repeats(const std::vector<DataFile>& files) {
  std::set<std::string> seen;
  for (const DataFile& file : files) {
    const bool is_new = seen.insert(std::filesystem::absolute(file.path).lexically_normal()).second;
    if (!is_new)
      fail<OptionError>("The data paths name {} twice. Name each file once.", quote(file.path));
  }
}

}  // namespace

std::shared_ptr<Source> open_files(const std::vector<std::string>& paths,
                                   const std::shared_ptr<FileSystem>& files,
                                   const ReadOptions& options) {
  if (paths.empty()) fail<OptionError>("The list of data paths is empty. Name at least one file.");
  FileSet set{.description = quote_list(paths, 1), .options = checked_read_options(options)};
  std::vector<std::string> root;
  for (const std::string& given : paths) {
    std::string path = given;
    const std::shared_ptr<FileSystem> system = files ? files : file_system_for(path);
    Listing found = list_files(system, path);
    std::ranges::move(found.files, std::back_inserter(set.files));
    if (&given == paths.data()) root = found.root;
    root.erase(std::ranges::mismatch(root, found.root).in1, root.end());
  }
  set.root_depth = root.size();
  std::ranges::stable_sort(set.files, {}, &DataFile::path);
  if (paths.size() > 1) refuse_repeats(set.files);
  std::erase_if(set.files, [](const DataFile& file) { return file.info.size == 0; });
  set.fingerprint = fingerprint_of(set);
  return std::make_shared<FileSource>(std::move(set));
}

std::optional<uint32_t> parquet_footer_size(const File& file) {
  struct {
    uint32_t size;
    char magic[4];
  } tail{};
  const uint64_t size = file.size();
  if (size < sizeof tail + 4) return std::nullopt;
  file.read_at(size - sizeof tail, std::as_writable_bytes(std::span(&tail, 1)));
  const bool fits = tail.size <= size - sizeof tail - 4;
  return fits && std::string_view(tail.magic, 4) == "PAR1" ? std::optional(tail.size)
                                                           : std::nullopt;
}

std::vector<size_t> ColumnNames::add(const std::vector<std::string>& names, const DataFile& file) {
  std::vector<size_t> indexes;
  std::vector<bool> seen(names_.size() + names.size());
  for (const std::string& name : names) {
    const auto [entry, is_new] = indexes_.try_emplace(name, names_.size());
    if (is_new) {
      names_.push_back(name);
      places_.push_back({.present = &file, .absent = first_file_});
    }
    if (seen[entry->second]) {
      fail<DataError>("{} has two columns named {}. Rename one or, for CSV, name all with {}.",
                      quote(file.path), quote(name), option_and_flag("column_names"));
    }
    seen[entry->second] = true;
    indexes.push_back(entry->second);
  }
  for (size_t i = 0; i < places_.size(); ++i) {
    if (!seen[i] && places_[i].absent == nullptr) places_[i].absent = &file;
  }
  if (first_file_ == nullptr) first_file_ = &file;
  return indexes;
}

std::string valid_name(std::string_view name) {
  return is_utf8(name) ? std::string(name) : printable(name);
}

}  // namespace headrace
