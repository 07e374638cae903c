#include "data/file_source.h"

#include <algorithm>
#include <filesystem>
#include <mutex>

#include "core/error.h"
#include "core/hash.h"
#include "core/text.h"
#include "data/csv_source.h"
#include "data/parquet_source.h"

namespace headrace {
namespace {

// Stands in for the source of the right format, which only a look at a file can tell.
class FileSource final : public Source {
 public:
  explicit FileSource(FileSet set) : set_(std::make_shared<const FileSet>(std::move(set))) {}

  std::string description() const override { return set_->description; }
  uint64_t fingerprint() override { return set_->fingerprint; }

  bool reads_file(const std::string& path) const override {
    std::string place = path;
    const FileInfo info = file_system_for(place)->info(place);
    return std::ranges::any_of(set_->files, [&](const DataFile& file) {
      return file.info.size == info.size && is_within(file.path, path);
    });
  }

  const std::vector<std::string>& names() override { return actual().names(); }
  size_t least_memory() override { return actual().least_memory(); }
  void prepare(Context& context) override { actual().prepare(context); }
  const std::vector<Column>& schema() const override { return actual().schema(); }
  const std::vector<Piece>& pieces() const override { return actual().pieces(); }
  std::string locate(uint64_t row) const override { return actual().locate(row); }
  bool is_columnar() const override { return actual().is_columnar(); }
  size_t shared_bytes() const override { return actual().shared_bytes(); }
  void drop_caches() const override { actual().drop_caches(); }

  size_t reader_bytes(std::span<const ColumnRequest> columns) const override {
    return actual().reader_bytes(columns);
  }
  std::unique_ptr<BatchReader> read(size_t piece,
                                    std::span<const ColumnRequest> columns) const override {
    return actual().read(piece, columns);
  }
  std::unique_ptr<BatchReader> read_using(
      size_t piece, std::span<const ColumnRequest> columns,
      const std::shared_ptr<RecyclingPool>& pool) const override {
    return actual().read_using(piece, columns, pool);
  }
  std::shared_ptr<arrow::DataType> native_type(size_t index) const override {
    return actual().native_type(index);
  }
  std::vector<std::string> warnings(std::span<const ColumnRequest> columns) const override {
    return actual().warnings(columns);
  }

 private:
  Source& actual() const {
    const std::scoped_lock lock(mutex_);
    if (!actual_) {
      const bool parquet = !set_->files.empty() && parquet_footer_size(*set_->files[0].open());
      actual_ = parquet ? make_parquet_source(set_) : make_csv_source(set_);
    }
    return *actual_;
  }

  std::shared_ptr<const FileSet> set_;
  mutable std::mutex mutex_;
  mutable std::shared_ptr<Source> actual_;
};

// The same however the user spelled the way to the file.
uint64_t fingerprint_of(const DataFile& file) {
  const std::string name = std::filesystem::path(file.path).filename();
  return combine(combine(hash_bytes(name), file.info.size), file.info.stamp);
}

}  // namespace

std::shared_ptr<Source> open_files(const std::vector<std::string>& paths,
                                   const std::shared_ptr<FileSystem>& files) {
  if (paths.empty()) fail<OptionError>("The list of data paths is empty. Name at least one file.");
  FileSet set{.description = quote_list(paths, 1)};
  for (std::string path : paths) {
    const std::shared_ptr<FileSystem> system = files ? files : file_system_for(path);
    std::ranges::move(list_files(system, path), std::back_inserter(set.files));
  }
  std::ranges::stable_sort(set.files, {}, &DataFile::path);
  const auto twice = std::ranges::adjacent_find(set.files, {}, &DataFile::path);
  if (twice != set.files.end()) {
    fail<OptionError>("The data paths name {} twice. Name each file once.", quote(twice->path));
  }
  std::erase_if(set.files, [](const DataFile& file) { return file.info.size == 0; });
  for (const DataFile& file : set.files) {
    set.fingerprint = combine(set.fingerprint, fingerprint_of(file));
  }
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
      fail<DataError>("{} has two columns named {}. Rename or remove one.", quote(file.path),
                      quote(name));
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

void ColumnNames::check_in_every_file(std::span<const ColumnRequest> columns) const {
  for (const ColumnRequest& request : columns) {
    if (const Places& places = places_.at(request.index); places.absent != nullptr) {
      fail<DataError>(
          "Column {} is in {} but not in {}. Leave it out with ignore, or name only "
          "files that have the same columns.",
          quote(names_[request.index]), quote(places.present->path), quote(places.absent->path));
    }
  }
}

std::string valid_name(std::string_view name) {
  return is_utf8(name) ? std::string(name) : printable(name);
}

}  // namespace headrace
