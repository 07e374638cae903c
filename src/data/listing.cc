#include "data/listing.h"

#include <fnmatch.h>

#include <algorithm>

#include "core/error.h"
#include "core/text.h"

namespace headrace {
namespace {

using Kind = FileInfo::Kind;

constexpr int kMostDepth = 32;

bool is_pattern(std::string_view text) { return text.find_first_of("*?[") != std::string::npos; }

// What writers leave beside their data: _SUCCESS, .part-0.crc, _temporary and the like.
bool is_auxiliary(std::string_view name) {
  return name.starts_with('_') || name.starts_with('.') || name == "schema.pbtxt" ||
         name.ends_with("_$folder$");
}

class Lister {
 public:
  explicit Lister(std::shared_ptr<FileSystem> files) : files_(std::move(files)) {}

  std::vector<DataFile> take() { return std::move(found_); }

  void add(const std::string& path, int depth) {
    const FileInfo info = files_->info(path);
    if (info.kind == Kind::kFile) {
      found_.push_back({files_, path, info});
    } else if (info.kind == Kind::kFolder) {
      for (const std::string& name : list_folder(path, depth)) {
        if (!is_skipped(path, name)) add(join_path(path, name), depth + 1);
      }
    } else if (info.kind == Kind::kMissing) {
      fail<IoError>("{} is a link to nothing, or was just removed. Restore or remove it.",
                    quote(path));
    } else {
      fail<IoError>("{} is a pipe or a device, but data is read more than once. Save it to a file.",
                    quote(path));
    }
  }

  /// Adds what matches the rest of a glob below `folder`.
  void add_matches(const std::string& folder, std::span<const std::string> parts, int depth) {
    const Kind kind = files_->info(folder.empty() ? "." : folder).kind;
    if (parts.empty() && kind != Kind::kMissing) return add(folder, depth);
    if (kind != Kind::kFolder) return;
    const std::string& part = parts.front();
    if (!is_pattern(part)) return add_matches(join_path(folder, part), parts.subspan(1), depth);
    const bool any_depth = part == "**" && parts.size() > 1;
    if (any_depth) add_matches(folder, parts.subspan(1), depth);
    for (const std::string& name : list_folder(folder.empty() ? "." : folder, depth)) {
      if (fnmatch(part.c_str(), name.c_str(), 0) != 0) continue;
      if (!is_auxiliary(part) && is_skipped(folder, name)) continue;
      add_matches(join_path(folder, name), parts.subspan(any_depth ? 0 : 1), depth + 1);
    }
  }

 private:
  std::vector<std::string> list_folder(const std::string& folder, int depth) {
    if (depth > kMostDepth) {
      fail<IoError>("{} is more than {} folders deep. Does a link lead back to its own folder?",
                    quote(folder), kMostDepth);
    }
    std::vector<std::string> names = files_->list(folder);
    const auto has = [&](const char* name) {
      return std::ranges::binary_search(names, std::string_view(name)) &&
             files_->info(join_path(folder, name)).kind == Kind::kFolder;
    };
    const auto describes_table = [](std::string_view name) {
      return name.ends_with(".metadata.json");
    };
    const bool iceberg =
        has("metadata") &&
        std::ranges::any_of(files_->list(join_path(folder, "metadata")), describes_table);
    if (const char* format = has("_delta_log") ? "a Delta"
                             : has(".hoodie")  ? "a Hudi"
                             : iceberg         ? "an Iceberg"
                                               : nullptr) {
      fail<DataError>(
          "{} is {} table, whose files also hold deleted and outdated rows. Export its "
          "current version to plain Parquet files.",
          quote(folder), format);
    }
    return names;
  }

  bool is_skipped(const std::string& folder, const std::string& name) {
    const size_t equals = name.find('=');
    const std::string path = join_path(folder, name);
    if (equals != std::string::npos && equals > 0 && !name.starts_with('.') &&
        files_->info(path).kind == Kind::kFolder) {
      fail<DataError>(
          "{} is a partition, and column {} would be lost, since folder names are not "
          "read as values. Write the table without partitions, or name each "
          "partition's folder to do without that column.",
          quote(path), quote(name.substr(0, equals)));
    }
    return is_auxiliary(name);
  }

  std::shared_ptr<FileSystem> files_;
  std::vector<DataFile> found_;
};

}  // namespace

std::shared_ptr<File> DataFile::open() const {
  auto file = files->open(path);
  check_unchanged();
  return file;
}

void DataFile::check_unchanged() const {
  const FileInfo now = files->info(path);
  if (now.kind != info.kind || now.size != info.size || now.stamp != info.stamp) {
    fail<IoError>(
        "{} has changed since it was listed. Open the data again once nothing writes "
        "to it.",
        quote(path));
  }
}

std::vector<DataFile> list_files(const std::shared_ptr<FileSystem>& files,
                                 const std::string& path) {
  Lister lister(files);
  const bool exists = files->info(path).kind != Kind::kMissing;
  if (exists) {
    lister.add(path, 0);
  } else if (is_pattern(path)) {
    std::vector<std::string> parts = split(path, '/');
    std::erase(parts, "");
    lister.add_matches(path.starts_with('/') ? "/" : "", parts, 0);
  } else {
    fail<IoError>("{} does not exist. Name a Parquet or CSV file, a folder or a glob.",
                  quote(path));
  }
  std::vector<DataFile> found = lister.take();
  if (found.empty() && exists) {
    fail<IoError>("Folder {} holds no data files. Names that start with _ or . are skipped.",
                  quote(path));
  }
  if (found.empty()) fail<IoError>("No file matches {}.", quote(path));
  // A glob with ** can reach a file in more than one way.
  std::ranges::sort(found, {}, &DataFile::path);
  found.erase(std::ranges::unique(found, {}, &DataFile::path).begin(), found.end());
  return found;
}

}  // namespace headrace
