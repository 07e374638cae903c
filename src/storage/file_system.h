// Every file operation of the engine goes through these two interfaces, so that tests can count
// them, fail them and cut the power between them.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace headrace {

/// Thread-safe. Failures are IoErrors, or ResourceErrors when the disk is full.
class File {
 public:
  virtual ~File() = default;

  /// For messages.
  virtual const std::string& name() const = 0;
  virtual uint64_t size() const = 0;

  /// Fills `out` or throws.
  virtual void read_at(uint64_t offset, std::span<std::byte> out) const = 0;
  /// Like `read_at`, without a copy where that is possible. The bytes count as resident memory
  /// until the pointer is dropped. By default it copies.
  virtual std::shared_ptr<const std::byte> map(uint64_t offset, size_t size) const;

  virtual void write_at(uint64_t offset, std::span<const std::byte> bytes) = 0;
  /// Grows the file to `size` with zeros and claims the disk space now.
  virtual void allocate(uint64_t size) = 0;
  /// A hint that these bytes are final, so the disk can start on them before `sync`.
  virtual void start_sync(uint64_t /*offset*/, uint64_t /*size*/) {}
  /// Makes the contents durable. The name needs `sync_folder`.
  virtual void sync() = 0;
};

/// Base of the files that are never written.
class ReadOnlyFile : public File {
 public:
  void write_at(uint64_t offset, std::span<const std::byte> bytes) final;
  void allocate(uint64_t size) final;
  void sync() final {}
};

std::string read_whole(const File& file);

struct FileInfo {
  enum class Kind : uint8_t { kMissing, kFile, kFolder, kOther };

  Kind kind = Kind::kMissing;
  uint64_t size = 0;
  /// Changes whenever the contents may have.
  uint64_t stamp = 0;
};

struct FolderEntry {
  std::string name;
  FileInfo info;
};

/// Thread-safe.
class FileSystem {
 public:
  virtual ~FileSystem() = default;

  /// Whether every operation is a request over a network. Then a new file exists only from its
  /// `sync` on, and locks hold off nobody.
  virtual bool is_remote() const { return false; }

  /// Follows links.
  virtual FileInfo info(const std::string& path) = 0;
  /// The names in a folder, sorted by bytes. None if it is missing.
  virtual std::vector<std::string> list(const std::string& folder) = 0;
  /// `list` and `info` together, which a store answers with one request.
  virtual std::vector<FolderEntry> list_with_info(const std::string& folder);

  virtual std::shared_ptr<File> open(const std::string& path) = 0;
  /// For reading and writing. The path must be new.
  virtual std::shared_ptr<File> create(const std::string& path) = 0;
  /// Like `create`, in place of what a dead process has left there. Null while another has such a
  /// file open, if the file system can tell.
  virtual std::shared_ptr<File> claim(const std::string& path);
  /// A file without a name, which vanishes when it is dropped or the process dies. An empty
  /// `folder` means the default. Refuses a folder that is held in memory.
  virtual std::shared_ptr<File> create_scratch(const std::string& folder) = 0;
  /// Replaces `to` in one step. Only outputs for other tools need this; snapshots do not.
  virtual void rename(const std::string& from, const std::string& to) = 0;
  /// Swaps two paths in one step. Returns false, and does nothing, where that is not possible.
  virtual bool exchange(const std::string& /*one*/, const std::string& /*other*/) { return false; }
  /// Removes a file or an empty folder. A missing path is no error. On an object store, a folder
  /// stays.
  virtual void remove(const std::string& path) = 0;

  /// With its parents, durably.
  virtual void make_folder(const std::string& folder) = 0;
  virtual void sync_folder(const std::string& folder) = 0;
  /// Held until the pointer is dropped or the process dies. Null if another holds it, or has just
  /// taken the folder away.
  virtual std::shared_ptr<void> try_lock(const std::string& folder) = 0;
};

std::shared_ptr<FileSystem> local_file_system();
/// S3, GCS and HDFS, with URIs for paths. New files wait in the local folder `scratch`.
std::shared_ptr<FileSystem> store_file_system(std::string scratch);

/// What a store's client may hold while it sends a large file.
constexpr size_t kUploadBytes = size_t{32} << 20;

/// The file system that serves `uri`, which is rewritten to the path within it. A leading `~/`
/// stands for the home folder.
std::shared_ptr<FileSystem> file_system_for(std::string& uri, std::string scratch = {});
/// Likewise rewrites `uri`, but throws an OptionError that names `option` unless it is local.
void make_local_path(std::string_view option, std::string& uri);

/// Whether `uri` is on a store where a file appears whole or not at all, and has no quick rename.
bool is_object_store(std::string_view uri);

std::string join_path(std::string_view folder, std::string_view name);

/// Whether `path` is `folder` or lies below it, through links too. Never, if either is empty.
bool is_within(std::string path, std::string folder);

}  // namespace headrace
