// Sources that are made of files.
#pragma once

#include <algorithm>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <unordered_map>
#include <vector>

#include "core/thread_pool.h"
#include "data/listing.h"
#include "data/source.h"

namespace headrace {

/// What one request to a store asks for, since each takes long whatever its size.
constexpr size_t kRemoteReadBytes = size_t{1} << 20;

/// Lists `paths` now, and opens the first file only when its format is needed. Without `files`,
/// each path names its own file system.
std::shared_ptr<Source> open_files(const std::vector<std::string>& paths,
                                   const std::shared_ptr<FileSystem>& files = nullptr,
                                   const ReadOptions& options = {});

/// The files of one table, in name order.
struct FileSet {
  std::string description;
  uint64_t fingerprint = 0;
  std::vector<DataFile> files;  ///< Without those of no bytes.
  size_t root_depth = 0;        ///< The folders that all the given paths have in common.
  ReadOptions options;

  bool is_remote() const { return !files.empty() && files[0].files->is_remote(); }
};

/// Calls `use(index, look(file))` for each file in order. On a store, many look at once.
template <class T>
void look_at_files(const FileSet& set, const std::function<T(const DataFile&)>& look,
                   const std::function<void(size_t, T)>& use) {
  ThreadPool waiters(set.is_remote() ? 16 : 1);
  std::vector<T> found(waiters.threads());
  for (size_t first = 0; first < set.files.size(); first += found.size()) {
    const size_t count = std::min(found.size(), set.files.size() - first);
    waiters.run(count, waiters.threads(),
                [&](size_t i, int) { found[i] = look(set.files[first + i]); });
    for (size_t i = 0; i < count; ++i) use(first + i, std::move(found[i]));
  }
}

/// The length of the footer if `file` ends as Parquet does, and otherwise nothing.
std::optional<uint32_t> parquet_footer_size(const File& file);

/// Columns matched by name across files, in the order in which they are first seen.
class ColumnNames {
 public:
  /// Returns the table's index for each of a file's `names`. Throws if one occurs twice.
  std::vector<size_t> add(const std::vector<std::string>& names, const DataFile& file);

  const std::vector<std::string>& all() const { return names_; }
  /// The first file that has the column, and the first that lacks it, if any does.
  const DataFile& origin(size_t index) const { return *places_[index].present; }
  const DataFile* absence(size_t index) const { return places_[index].absent; }

 private:
  struct Places {
    const DataFile* present = nullptr;
    const DataFile* absent = nullptr;
  };

  std::vector<std::string> names_;
  std::vector<Places> places_;
  std::unordered_map<std::string, size_t> indexes_;
  const DataFile* first_file_ = nullptr;
};

/// What files of one format hold. A reader may ask only for columns that its piece `holds`.
class FormatSource : public Source {
 public:
  // These need `prepare`.
  virtual const ColumnNames& column_names() const = 0;
  virtual const DataFile& file_of(size_t piece) const = 0;
  virtual bool holds(size_t piece, size_t column) const = 0;
};

/// `name` as it is if it is UTF-8, and otherwise escaped.
std::string valid_name(std::string_view name);

}  // namespace headrace
