// Which files a path stands for.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "storage/file_system.h"

namespace headrace {

/// In a folder that Headrace writes on an object store, until all its files are there.
constexpr std::string_view kIncompleteName = "_INCOMPLETE";

/// A file as it was when it was listed.
struct DataFile {
  std::shared_ptr<FileSystem> files;
  std::string path;
  FileInfo info;

  /// Both throw an IoError if the file has changed since.
  std::shared_ptr<File> open() const;
  void check_unchanged() const;
};

struct Listing {
  std::vector<DataFile> files;
  /// The `path_parts` of the folder that was named, or that holds the file or the glob.
  std::vector<std::string> root;
};

/// Expands a file, a folder or a glob, without opening any file. Throws if it stands for none.
Listing list_files(const std::shared_ptr<FileSystem>& files, const std::string& path);

/// What stands between the slashes.
std::vector<std::string> path_parts(const std::string& path);
/// Whether a folder of that name is a partition, such as year=2024.
bool is_partition_name(std::string_view name);

}  // namespace headrace
