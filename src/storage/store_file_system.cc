// S3, GCS and HDFS. Their files are written in one go, so each is made in scratch and then sent.
#include <arrow/filesystem/filesystem.h>
#include <arrow/io/interfaces.h>

#include <algorithm>
#include <atomic>
#include <map>

#include "core/budget.h"
#include "core/error.h"
#include "core/text.h"
#include "storage/file_system.h"
#include "storage/store_client.h"

namespace headrace {
namespace {

using Kind = FileInfo::Kind;

// The client sends parts in the background, and would queue any number of them.
constexpr uint64_t kMostUnsent = 10 * kMiB;

template <class T>
T checked(arrow::Result<T> result, std::string_view action, const std::string& uri) {
  check_store(result.status(), action, uri);
  return result.MoveValueUnsafe();
}

FileInfo translate(const arrow::fs::FileInfo& info) {
  if (info.IsDirectory()) return {.kind = Kind::kFolder};
  if (!info.IsFile()) return {};
  // A listing gives milliseconds, and a look at one object only seconds.
  const auto time = std::chrono::floor<std::chrono::seconds>(info.mtime()).time_since_epoch();
  return {Kind::kFile, static_cast<uint64_t>(info.size()), static_cast<uint64_t>(time.count())};
}

class StoredFile final : public ReadOnlyFile {
 public:
  explicit StoredFile(std::string uri) : uri_(std::move(uri)) {
    const StorePlace place = locate_in_store(uri_);
    file_ = checked(place.client->OpenInputFile(place.path), "open", uri_);
    size_ = checked(file_->GetSize(), "open", uri_);
  }

  const std::string& name() const override { return uri_; }
  uint64_t size() const override { return size_; }

  void read_at(uint64_t offset, std::span<std::byte> out) const override {
    while (!out.empty()) {
      const auto size = static_cast<int64_t>(out.size());
      const int64_t done =
          checked(file_->ReadAt(static_cast<int64_t>(offset), size, out.data()), "read", uri_);
      if (done == 0) {
        fail<IoError>("{} ends before byte {}. Was it changed while in use?", quote(uri_),
                      format_count(offset + 1));
      }
      offset += done;
      out = out.subspan(done);
    }
  }

 private:
  std::string uri_;
  std::shared_ptr<arrow::io::RandomAccessFile> file_;
  uint64_t size_ = 0;
};

class StagedFile final : public File {
 public:
  StagedFile(std::string uri, std::shared_ptr<File> stage)
      : uri_(std::move(uri)), stage_(std::move(stage)) {}

  const std::string& name() const override { return uri_; }
  uint64_t size() const override { return stage_->size(); }

  void read_at(uint64_t offset, std::span<std::byte> out) const override {
    stage_->read_at(offset, out);
  }
  std::shared_ptr<const std::byte> map(uint64_t offset, size_t size) const override {
    return stage_->map(offset, size);
  }
  void write_at(uint64_t offset, std::span<const std::byte> bytes) override {
    sent_ = false;
    stage_->write_at(offset, bytes);
  }
  void allocate(uint64_t size) override {
    sent_ = false;
    stage_->allocate(size);
  }

  void sync() override {
    if (sent_) return;
    const StorePlace place = locate_in_store(uri_);
    const auto out = checked(place.client->OpenOutputStream(place.path), "create", uri_);
    try {
      send(*out);
    } catch (const Error&) {
      // A stream that is merely dropped publishes what it has.
      static_cast<void>(out->Abort());
      throw;
    }
    sent_ = true;
  }

 private:
  void send(arrow::io::OutputStream& out) const {
    const uint64_t size = stage_->size();
    std::vector<std::byte> buffer(std::min<uint64_t>(size, kMiB));
    for (uint64_t offset = 0; offset < size; offset += buffer.size()) {
      const auto block = std::span(buffer).first(std::min<uint64_t>(buffer.size(), size - offset));
      stage_->read_at(offset, block);
      if (offset > 0 && offset % kMostUnsent == 0) check_store(out.Flush(), "write", uri_);
      check_store(out.Write(block.data(), static_cast<int64_t>(block.size())), "write", uri_);
    }
    check_store(out.Close(), "write", uri_);
  }

  std::string uri_;
  std::shared_ptr<File> stage_;
  std::atomic<bool> sent_ = false;
};

class StoreFileSystem final : public FileSystem {
 public:
  explicit StoreFileSystem(std::string scratch) : scratch_(std::move(scratch)) {}

  bool is_remote() const override { return true; }

  FileInfo info(const std::string& uri) override {
    const StorePlace place = locate_in_store(uri);
    return translate(checked(place.client->GetFileInfo(place.path), "examine", uri));
  }

  std::vector<FolderEntry> list_with_info(const std::string& folder) override {
    const StorePlace place = locate_in_store(folder);
    arrow::fs::FileSelector selector;
    selector.base_dir = place.path;
    selector.allow_not_found = true;
    // Arrow's plain listing of GCS lacks the folders that have no marker, which is most of them.
    selector.recursive = place.client->type_name() == "gcs";
    std::map<std::string, FileInfo> found;
    for (const auto& info : checked(place.client->GetFileInfo(selector), "list", folder)) {
      std::string path = info.path();
      while (path.ends_with('/')) path.pop_back();
      if (path.size() <= place.path.size()) continue;
      const size_t begin = selector.recursive ? place.path.size() + 1 : path.rfind('/') + 1;
      const size_t end = std::min(path.find('/', begin), path.size());
      if (end == begin) continue;
      found[path.substr(begin, end - begin)] =
          end < path.size() ? FileInfo{Kind::kFolder} : translate(info);
    }
    std::vector<FolderEntry> entries;
    entries.reserve(found.size());
    for (const auto& [name, info] : found) entries.push_back({name, info});
    return entries;
  }

  std::vector<std::string> list(const std::string& folder) override {
    std::vector<std::string> names;
    for (FolderEntry& entry : list_with_info(folder)) names.push_back(std::move(entry.name));
    return names;
  }

  std::shared_ptr<File> open(const std::string& uri) override {
    return std::make_shared<StoredFile>(uri);
  }
  std::shared_ptr<File> create(const std::string& uri) override {
    return std::make_shared<StagedFile>(uri, create_scratch(scratch_));
  }
  std::shared_ptr<File> create_scratch(const std::string& folder) override {
    return local_file_system()->create_scratch(folder);
  }

  void rename(const std::string& from, const std::string& to) override {
    const StorePlace place = locate_in_store(from);
    check_store(place.client->Move(place.path, locate_in_store(to).path), "replace", to);
  }

  void remove(const std::string& uri) override {
    const StorePlace place = locate_in_store(uri);
    const Kind kind = info(uri).kind;
    if (kind == Kind::kMissing || place.path == place.root) return;
    // Arrow removes a folder with all that is in it, also what another run has just put there.
    if (kind == Kind::kFolder && is_object_store(uri)) return;
    if (kind == Kind::kFolder && !list(uri).empty()) {
      fail<IoError>("Cannot remove {}: it is not empty.", quote(uri));
    }
    const arrow::Status status = kind == Kind::kFolder ? place.client->DeleteDir(place.path)
                                                       : place.client->DeleteFile(place.path);
    if (!status.ok() && info(uri).kind != Kind::kMissing) check_store(status, "remove", uri);
  }

  void make_folder(const std::string& folder) override {
    const StorePlace place = locate_in_store(folder);
    if (!is_object_store(folder)) {
      return check_store(place.client->CreateDir(place.path), "create folder", folder);
    }
    // A folder of objects exists once one of them does.
    if (!checked(place.client->GetFileInfo(place.root), "examine", folder).IsDirectory()) {
      fail<IoError>("Cannot create {}: there is no bucket {}. Create that first.", quote(folder),
                    quote(place.root));
    }
  }

  void sync_folder(const std::string& /*folder*/) override {}
  std::shared_ptr<void> try_lock(const std::string& /*folder*/) override {
    return std::make_shared<int>();
  }

 private:
  std::string scratch_;
};

}  // namespace

std::shared_ptr<FileSystem> store_file_system(std::string scratch) {
  return std::make_shared<StoreFileSystem>(std::move(scratch));
}

}  // namespace headrace
