// Which files a path stands for.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "storage/file_system.h"

namespace headrace {

/// A file as it was when it was listed.
struct DataFile {
  std::shared_ptr<FileSystem> files;
  std::string path;
  FileInfo info;

  /// Both throw an IoError if the file has changed since.
  std::shared_ptr<File> open() const;
  void check_unchanged() const;
};

/// Expands a file, a folder or a glob, without opening any file. Throws if it stands for none.
std::vector<DataFile> list_files(const std::shared_ptr<FileSystem>& files, const std::string& path);

}  // namespace headrace
