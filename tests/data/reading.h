// What the tests of the data layer share: whole columns as plain vectors, and a watched disk.
#pragma once

#include <gmock/gmock.h>

#include <atomic>
#include <filesystem>
#include <fstream>
#include <mutex>
#include <sstream>
#include <utility>

#include "data/file_source.h"
#include "data/scan.h"
#include "headrace/error.h"
#include "runtime/context.h"
#include "support/temp_folder.h"

namespace headrace::test {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::IsNan;
using Texts = std::vector<std::string>;

inline const std::string kMissing = "(missing)";

inline Resources quietly(int threads = 2, std::string memory = "1GiB") {
  return {.threads = threads, .memory = std::move(memory), .quiet = true};
}

inline std::string write_file(const std::string& path, std::string_view bytes) {
  std::filesystem::create_directories(std::filesystem::path(path).parent_path());
  std::ofstream(path, std::ios::binary) << bytes;
  return path;
}

inline std::string read_file(const std::string& path) {
  std::ostringstream bytes;
  bytes << std::ifstream(path, std::ios::binary).rdbuf();
  return bytes.str();
}

inline std::vector<ColumnRequest> all_columns(const Source& source, Reading reading) {
  std::vector<ColumnRequest> columns(source.schema().size());
  for (size_t i = 0; i < columns.size(); ++i) columns[i] = {i, reading};
  return columns;
}

inline void scan_column(const Dataset& data, std::string_view name, Reading reading,
                        const std::function<void(const Batch&, int)>& visit) {
  Context context(quietly());
  const ColumnRequest request{data.source().index_of(name, "test"), reading};
  scan(context, data.source(), pieces_of_rank(data.source(), 0, 1), {&request, 1}, 1, 0, visit);
}

inline std::vector<double> numbers(const Dataset& data, std::string_view name) {
  std::vector<double> out(data.num_rows(quietly()));
  scan_column(data, name, Reading::kNumber, [&](const Batch& batch, int) {
    batch.numbers(0, std::span(out).subspan(batch.first_row));
  });
  return out;
}

inline Texts texts(const Dataset& data, std::string_view name) {
  Texts out(data.num_rows(quietly()));
  scan_column(data, name, Reading::kText, [&](const Batch& batch, int) {
    const TextColumn column = batch.text(0);
    for (size_t row = 0; row < batch.rows(); ++row) {
      out[batch.first_row + row] = column.is_missing(row) ? kMissing : column[row];
    }
  });
  return out;
}

/// "name type" for each column.
inline Texts types(const Dataset& data) {
  Texts out;
  for (const Column& column : data.schema(quietly())) {
    out.push_back(column.name + " " + std::string(to_string(column.type)));
  }
  return out;
}

/// The message of the `E` that `call` throws.
template <class E = DataError, class Call>
std::string error_of(Call call) {
  try {
    call();
  } catch (const E& error) {
    return error.what();
  }
  return "(no error)";
}

/// The local disk, with counts of what is read and a limit on what can be read or written.
/// It cannot swap two names.
class WatchedFiles final : public FileSystem {
 public:
  std::atomic<int> opened = 0;
  std::atomic<int> open_now = 0;
  std::atomic<int> most_open = 0;
  std::atomic<uint64_t> bytes_read = 0;
  std::atomic<uint64_t> bytes_written = 0;
  std::atomic<uint64_t> lowest_offset = UINT64_MAX;
  uint64_t limit = UINT64_MAX;
  /// Called once, before the next file is opened, as another process might act then.
  std::function<void()> before_open;

  FileInfo info(const std::string& path) override { return disk_->info(path); }
  Texts list(const std::string& folder) override { return disk_->list(folder); }
  std::shared_ptr<File> open(const std::string& path) override {
    if (before_open) std::exchange(before_open, {})();
    return std::make_shared<Watched>(*this, disk_->open(path));
  }
  std::shared_ptr<File> create(const std::string& path) override {
    return std::make_shared<Watched>(*this, disk_->create(path));
  }
  std::shared_ptr<File> create_scratch(const std::string& folder) override {
    return disk_->create_scratch(folder);
  }
  void rename(const std::string& from, const std::string& to) override { disk_->rename(from, to); }
  void remove(const std::string& path) override { disk_->remove(path); }
  void make_folder(const std::string& folder) override { disk_->make_folder(folder); }
  void sync_folder(const std::string& folder) override { disk_->sync_folder(folder); }
  std::shared_ptr<void> try_lock(const std::string& folder) override {
    return disk_->try_lock(folder);
  }

 private:
  class Watched final : public File {
   public:
    Watched(WatchedFiles& owner, std::shared_ptr<File> file)
        : owner_(owner), file_(std::move(file)) {
      ++owner_.opened;
      owner_.most_open = std::max(owner_.most_open.load(), ++owner_.open_now);
    }
    ~Watched() override { --owner_.open_now; }

    const std::string& name() const override { return file_->name(); }
    uint64_t size() const override { return file_->size(); }
    void allocate(uint64_t size) override { file_->allocate(size); }
    void sync() override { file_->sync(); }

    void read_at(uint64_t offset, std::span<std::byte> out) const override {
      count_read(offset, out.size());
      file_->read_at(offset, out);
    }
    std::shared_ptr<const std::byte> map(uint64_t offset, size_t size) const override {
      count_read(offset, size);
      return file_->map(offset, size);
    }
    void write_at(uint64_t offset, std::span<const std::byte> bytes) override {
      owner_.bytes_written += bytes.size();
      if (owner_.bytes_written > owner_.limit) throw ResourceError("Disk full.");
      file_->write_at(offset, bytes);
    }

   private:
    void count_read(uint64_t offset, size_t size) const {
      owner_.bytes_read += size;
      if (owner_.bytes_read > owner_.limit) throw IoError("Bad sector.");
      owner_.lowest_offset = std::min(owner_.lowest_offset.load(), offset);
    }

    WatchedFiles& owner_;
    std::shared_ptr<File> file_;
  };

  std::shared_ptr<FileSystem> disk_ = local_file_system();
};

}  // namespace headrace::test
