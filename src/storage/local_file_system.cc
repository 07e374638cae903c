#include <fcntl.h>
#include <linux/magic.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <system_error>

#include "core/error.h"
#include "core/hash.h"
#include "core/text.h"
#include "storage/file_system.h"
#include "storage/scratch.h"

namespace headrace {
namespace {

constexpr int kPopulateRead = 22;  // MADV_POPULATE_READ, which older headers lack.
constexpr long kCacheStat = 451;   // Likewise the number of cachestat, from Linux 6.5 on.
// What one page fault maps of a file that is in the page cache.
constexpr size_t kFaultBytes = size_t{64} << 10;

[[noreturn]] void fail_to(std::string_view action, const std::string& name, int error = errno) {
  const std::string reason = std::generic_category().message(error);
  if (error == ENOSPC || error == EDQUOT || error == EFBIG) {
    fail<ResourceError>("Cannot {} {}: {}. Free some space, or use a folder on another disk.",
                        action, quote(name), reason);
  }
  fail<IoError>("Cannot {} {}: {}.", action, quote(name), reason);
}

template <class Call>
auto retry(Call call) {
  auto result = call();
  while (result < 0 && errno == EINTR) result = call();
  return result;
}

bool is_cached(int descriptor, uint64_t offset, uint64_t size) {
  const std::array<uint64_t, 2> range = {offset, size};
  std::array<uint64_t, 5> pages{};  // The first counts those in the cache.
  return syscall(kCacheStat, descriptor, range.data(), pages.data(), 0) == 0 &&
         pages[0] * sysconf(_SC_PAGESIZE) >= size;
}

// Faulting pages in now turns what would be a SIGBUS into an error code. Those in the cache cannot
// fail, and touching a few of them takes half the time that asking for each does.
bool fault_in(void* base, size_t size, int descriptor, uint64_t offset) {
  if (!is_cached(descriptor, offset, size)) return madvise(base, size, kPopulateRead) == 0;
  for (size_t at = 0; at < size; at += kFaultBytes) {
    [[maybe_unused]] const char byte = static_cast<volatile const char*>(base)[at];
  }
  return true;
}

class LocalFile final : public File {
 public:
  LocalFile(int descriptor, std::string name) : descriptor_(descriptor), name_(std::move(name)) {}
  LocalFile(const std::string& path, int flags)
      : LocalFile(retry([&] { return ::open(path.c_str(), flags | O_CLOEXEC, 0666); }), path) {
    if (descriptor_ < 0) fail_to((flags & O_CREAT) != 0 ? "create" : "open", path);
  }
  LocalFile(const LocalFile&) = delete;
  LocalFile& operator=(const LocalFile&) = delete;
  ~LocalFile() override {
    if (descriptor_ >= 0) close(descriptor_);
  }

  int descriptor() const { return descriptor_; }
  const std::string& name() const override { return name_; }

  // Whether it got the lock, and its name still leads to it. Any failure but a holder means a file
  // system without locks, which should still be usable.
  bool lock() const {
    if (flock(descriptor_, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) return false;
    struct stat own{};
    struct stat named{};
    return fstat(descriptor_, &own) == 0 && stat(name_.c_str(), &named) == 0 &&
           own.st_ino == named.st_ino;
  }

  uint64_t size() const override {
    struct stat status{};
    if (fstat(descriptor_, &status) != 0) fail_to("examine", name_);
    return status.st_size;
  }

  void read_at(uint64_t offset, std::span<std::byte> out) const override {
    while (!out.empty()) {
      const ssize_t done = retry(
          [&] { return pread(descriptor_, out.data(), out.size(), static_cast<off_t>(offset)); });
      if (done < 0) fail_to("read", name_);
      if (done == 0) {
        fail<IoError>("{} ends before byte {}. Was it changed while in use?", quote(name_),
                      format_count(offset + 1));
      }
      offset += done;
      out = out.subspan(done);
    }
  }

  std::shared_ptr<const std::byte> map(uint64_t offset, size_t size) const override {
    const size_t lead = offset % sysconf(_SC_PAGESIZE);
    void* base = mmap(nullptr, lead + size, PROT_READ, MAP_SHARED, descriptor_,
                      static_cast<off_t>(offset - lead));
    if (base != MAP_FAILED) {
      const std::shared_ptr<void> owner(base, [=](void* p) { munmap(p, lead + size); });
      if (fault_in(base, lead + size, descriptor_, offset - lead)) {
        return {owner, static_cast<const std::byte*>(base) + lead};
      }
    }
    return File::map(offset, size);
  }

  void write_at(uint64_t offset, std::span<const std::byte> bytes) override {
    while (!bytes.empty()) {
      const ssize_t done = retry([&] {
        return pwrite(descriptor_, bytes.data(), bytes.size(), static_cast<off_t>(offset));
      });
      if (done <= 0) fail_to("write", name_, done == 0 ? ENOSPC : errno);
      offset += done;
      bytes = bytes.subspan(done);
    }
  }

  // `sync` reports what fails.
  void start_sync(uint64_t offset, uint64_t size) override {
    sync_file_range(descriptor_, static_cast<off_t>(offset), static_cast<off_t>(size),
                    SYNC_FILE_RANGE_WRITE);
  }

  void allocate(uint64_t size) override {
    const uint64_t before = this->size();
    if (size <= before) return;
    struct statfs disk{};
    const bool known = fstatfs(descriptor_, &disk) == 0 && disk.f_blocks > 0;
    if (const uint64_t free = disk.f_bavail * disk.f_bsize; known && free < size - before) {
      fail<ResourceError>(
          "{} needs {} of disk, but only {} is free. Free some space, or use a "
          "folder on another disk.",
          quote(name_), format_bytes(size - before), format_bytes(free));
    }
    const auto length = static_cast<off_t>(size);
    if (retry([&] { return fallocate(descriptor_, 0, 0, length); }) == 0) return;
    if (errno != EOPNOTSUPP || ftruncate(descriptor_, length) != 0) {
      const int error = errno;
      fail_to(fmt::format("claim {} for", format_bytes(size)), name_, error);
    }
  }

  void sync() override {
    // Some file systems cannot sync a folder, and say so with EINVAL.
    if (retry([&] { return fsync(descriptor_); }) != 0 && errno != EINVAL) fail_to("sync", name_);
  }

 private:
  int descriptor_;
  std::string name_;
};

bool is_in_memory(const std::string& folder) {
  struct statfs disk{};
  return statfs(folder.c_str(), &disk) == 0 &&
         (disk.f_type == TMPFS_MAGIC || disk.f_type == RAMFS_MAGIC);
}

class LocalFileSystem final : public FileSystem {
 public:
  FileInfo info(const std::string& path) override {
    struct stat status{};
    if (stat(path.c_str(), &status) != 0) {
      if (errno == ENOENT || errno == ENOTDIR) return {};
      fail_to("examine", path);
    }
    using Kind = FileInfo::Kind;
    // The change time catches a rewrite that put the modification time back, as `cp -p` does.
    const uint64_t stamp = combine(combine(status.st_mtim.tv_sec, status.st_mtim.tv_nsec),
                                   combine(status.st_ctim.tv_sec, status.st_ctim.tv_nsec));
    return {.kind = S_ISREG(status.st_mode)   ? Kind::kFile
                    : S_ISDIR(status.st_mode) ? Kind::kFolder
                                              : Kind::kOther,
            .size = static_cast<uint64_t>(status.st_size),
            .stamp = combine(stamp, status.st_ino)};
  }

  std::vector<std::string> list(const std::string& folder) override {
    std::vector<std::string> names;
    std::error_code error;
    for (std::filesystem::directory_iterator entry(folder, error), end; !error && entry != end;
         entry.increment(error)) {
      names.push_back(entry->path().filename());
    }
    if (error && error.value() != ENOENT) fail_to("list", folder, error.value());
    std::ranges::sort(names);
    return names;
  }

  std::shared_ptr<File> open(const std::string& path) override {
    return std::make_shared<LocalFile>(path, O_RDONLY);
  }

  std::shared_ptr<File> create(const std::string& path) override {
    return std::make_shared<LocalFile>(path, O_RDWR | O_CREAT | O_EXCL);
  }

  // Only the holder of a file's lock removes or renames it.
  std::shared_ptr<File> claim(const std::string& path) override {
    while (true) {
      const auto file = std::make_shared<LocalFile>(path, O_RDWR | O_CREAT | O_NOFOLLOW);
      if (!file->lock()) return nullptr;
      if (file->size() == 0) return file;
      remove(path);
    }
  }

  std::shared_ptr<File> create_scratch(const std::string& chosen) override {
    const std::string folder = chosen.empty() ? default_scratch_folder() : chosen;
    make_folder(folder);
    if (is_in_memory(folder)) {
      fail<ResourceError>(
          "Scratch folder {} is held in memory (tmpfs), so using it would save "
          "none. Set scratch to a folder on a real disk.",
          quote(folder));
    }
    int descriptor = ::open(folder.c_str(), O_TMPFILE | O_RDWR | O_CLOEXEC, 0600);
    if (descriptor < 0) {
      std::string path = join_path(folder, "headrace-XXXXXX");
      descriptor = mkostemp(path.data(), O_CLOEXEC);
      if (descriptor < 0) fail_to("create a scratch file in", folder);
      unlink(path.c_str());
    }
    return std::make_shared<LocalFile>(descriptor, join_path(folder, "(scratch)"));
  }

  void rename(const std::string& from, const std::string& to) override {
    if (std::rename(from.c_str(), to.c_str()) != 0) fail_to("replace", to);
  }

  bool exchange(const std::string& one, const std::string& other) override {
    if (renameat2(AT_FDCWD, one.c_str(), AT_FDCWD, other.c_str(), RENAME_EXCHANGE) == 0)
      return true;
    if (errno != EINVAL && errno != ENOSYS && errno != EOPNOTSUPP) fail_to("replace", other);
    return false;
  }

  void remove(const std::string& path) override {
    if (std::remove(path.c_str()) != 0 && errno != ENOENT) fail_to("remove", path);
  }

  void make_folder(const std::string& folder) override {
    if (info(folder).kind == FileInfo::Kind::kFolder) return;
    const std::filesystem::path path(folder);
    const std::string parent = path.has_parent_path() ? path.parent_path().string() : ".";
    if (parent != folder && info(parent).kind == FileInfo::Kind::kMissing) make_folder(parent);
    if (mkdir(folder.c_str(), 0777) != 0) {
      const int error = errno;
      if (info(folder).kind != FileInfo::Kind::kFolder) fail_to("create folder", folder, error);
    }
    sync_folder(parent);
  }

  void sync_folder(const std::string& folder) override {
    LocalFile(folder, O_RDONLY | O_DIRECTORY).sync();
  }

  std::shared_ptr<void> try_lock(const std::string& folder) override {
    const int descriptor = ::open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (descriptor < 0 && errno == ENOENT) return nullptr;
    if (descriptor < 0) fail_to("open", folder);
    auto file = std::make_shared<LocalFile>(descriptor, folder);
    if (!file->lock()) return nullptr;
    // Closing is not enough: a child forked meanwhile would keep the lock alive.
    return {file.get(), [file](void*) { flock(file->descriptor(), LOCK_UN); }};
  }
};

}  // namespace

std::string default_scratch_folder() {
  const char* const candidates[] = {std::getenv("HEADRACE_SCRATCH"), std::getenv("TMPDIR"),
                                    "/var/tmp", "/tmp", std::getenv("HOME")};
  for (const char* folder : candidates) {
    if (folder != nullptr && access(folder, W_OK | X_OK) == 0 && !is_in_memory(folder)) {
      return folder;
    }
  }
  fail<ResourceError>(
      "None of TMPDIR, /var/tmp, /tmp and the home folder can be written and is on "
      "a real disk. Set scratch to a folder that is.");
}

std::shared_ptr<FileSystem> local_file_system() {
  static const auto kOnly = std::make_shared<LocalFileSystem>();
  return kOnly;
}

}  // namespace headrace
