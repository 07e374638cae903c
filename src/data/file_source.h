// Sources that are made of files.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <unordered_map>
#include <vector>

#include "data/listing.h"
#include "data/source.h"

namespace headrace {

/// Lists `paths` now, and opens the first file only when its format is needed. Without `files`,
/// each path names its own file system.
std::shared_ptr<Source> open_files(const std::vector<std::string>& paths,
                                   const std::shared_ptr<FileSystem>& files = nullptr);

/// The files of one table, in name order.
struct FileSet {
  std::string description;
  uint64_t fingerprint = 0;
  std::vector<DataFile> files;  ///< Without those of no bytes.
};

/// The length of the footer if `file` ends as Parquet does, and otherwise nothing.
std::optional<uint32_t> parquet_footer_size(const File& file);

/// Columns matched by name across files, in the order in which they are first seen.
class ColumnNames {
 public:
  /// Returns the table's index for each of a file's `names`. Throws if one occurs twice.
  std::vector<size_t> add(const std::vector<std::string>& names, const DataFile& file);

  const std::vector<std::string>& all() const { return names_; }
  /// The first file that has the column.
  const DataFile& origin(size_t index) const { return *places_[index].present; }
  size_t index_of(const std::string& name) const { return indexes_.at(name); }

  /// Throws a DataError if some file lacks one of `columns`.
  void check_in_every_file(std::span<const ColumnRequest> columns) const;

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

/// `name` as it is if it is UTF-8, and otherwise escaped.
std::string valid_name(std::string_view name);

}  // namespace headrace
