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

  void add(const std::string& path, const FileInfo& info, int depth) {
    if (info.kind == Kind::kFile) {
      found_.push_back({files_, path, info});
    } else if (info.kind == Kind::kFolder) {
      for (const FolderEntry& entry : list_folder(path, depth)) {
        if (!is_skipped(entry)) add(join_path(path, entry.name), entry.info, depth + 1);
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
  void add_matches(const std::string& folder, const FileInfo& info,
                   std::span<const std::string> parts, int depth) {
    if (parts.empty() && info.kind != Kind::kMissing) return add(folder, info, depth);
    if (info.kind != Kind::kFolder) return;
    const std::string& part = parts.front();
    if (!is_pattern(part)) {
      const std::string path = join_path(folder, part);
      return add_matches(path, files_->info(path), parts.subspan(1), depth);
    }
    const bool any_depth = part == "**" && parts.size() > 1;
    if (any_depth) add_matches(folder, info, parts.subspan(1), depth);
    for (const FolderEntry& entry : list_folder(folder.empty() ? "." : folder, depth)) {
      if (fnmatch(part.c_str(), entry.name.c_str(), 0) != 0) continue;
      if (!is_auxiliary(part) && is_skipped(entry)) continue;
      add_matches(join_path(folder, entry.name), entry.info, parts.subspan(any_depth ? 0 : 1),
                  depth + 1);
    }
  }

  /// A partition, or Iceberg's data folder, has its table's log above it.
  void check_above(std::string folder) {
    for (bool may_be_inside = true; may_be_inside;) {
      folder.erase(folder.find_last_not_of('/') + 1);
      const size_t cut = folder.rfind('/') + 1;
      const std::string name = folder.substr(cut);
      if (folder.substr(0, cut).ends_with("://") || (!is_partition_name(name) && name != "data"))
        return;
      may_be_inside = name != "data";
      folder.erase(cut);
      const std::string parent = folder.empty() ? "." : folder;
      refuse_table(parent, [&](std::string_view inner) {
        // A reader may have no right to look there.
        try {
          return files_->info(join_path(parent, inner)).kind == Kind::kFolder;
        } catch (const IoError&) {
          return false;
        }
      });
    }
  }

 private:
  std::vector<FolderEntry> list_folder(const std::string& folder, int depth) {
    if (depth > kMostDepth) {
      fail<IoError>("{} is more than {} folders deep. Does a link lead back to its own folder?",
                    quote(folder), kMostDepth);
    }
    std::vector<FolderEntry> entries = files_->list_with_info(folder);
    if (std::ranges::count(entries, kIncompleteName, &FolderEntry::name) > 0) {
      fail<DataError>(
          "{} holds {}, so its files are not all there. Finish the write, or run it again.",
          quote(folder), kIncompleteName);
    }
    refuse_table(folder, [&](std::string_view name) {
      const auto found = std::ranges::find(entries, name, &FolderEntry::name);
      return found != entries.end() && found->info.kind == Kind::kFolder;
    });
    return entries;
  }

  template <class HasFolder>
  void refuse_table(const std::string& folder, HasFolder has) {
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
  }

  static bool is_skipped(const FolderEntry& entry) {
    const bool is_partition = entry.info.kind == Kind::kFolder && is_partition_name(entry.name);
    return !is_partition && is_auxiliary(entry.name);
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

std::vector<std::string> path_parts(const std::string& path) {
  std::vector<std::string> parts = split(path, '/');
  std::erase(parts, "");
  return parts;
}

bool is_partition_name(std::string_view name) {
  return name.find('=') != std::string_view::npos && !name.starts_with('=') &&
         !name.starts_with('.');
}

Listing list_files(const std::shared_ptr<FileSystem>& files, const std::string& path) {
  Lister lister(files);
  const FileInfo info = files->info(path);
  const bool exists = info.kind != Kind::kMissing;
  std::vector<std::string> root = path_parts(path);
  if (exists) {
    lister.add(path, info, 0);
    info.kind == Kind::kFile ? root.pop_back() : lister.check_above(path);
  } else if (is_pattern(path)) {
    const std::string folder = path.substr(0, path.rfind('/', path.find_first_of("*?[")) + 1);
    root = path_parts(folder);
    lister.check_above(folder);
    lister.add_matches(folder, files->info(folder.empty() ? "." : folder),
                       path_parts(path.substr(folder.size())), 0);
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
  return {std::move(found), std::move(root)};
}

}  // namespace headrace
