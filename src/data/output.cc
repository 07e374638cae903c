#include "data/output.h"

#include <poll.h>
#include <unistd.h>

#include <cerrno>
#include <filesystem>
#include <system_error>

#include "core/error.h"
#include "core/pipe_signal.h"
#include "core/text.h"

namespace headrace {
namespace {

class StandardOutput final : public Output {
 public:
  void write(std::string_view bytes) override {
    const PipeSignalGuard guard;
    while (!bytes.empty()) {
      const ssize_t done = ::write(STDOUT_FILENO, bytes.data(), bytes.size());
      if (done >= 0) {
        bytes.remove_prefix(done);
      } else if (errno == EAGAIN) {
        pollfd out{.fd = STDOUT_FILENO, .events = POLLOUT};
        poll(&out, 1, -1);
      } else if (errno != EINTR) {
        fail<IoError>("Cannot write to standard output: {}.",
                      std::generic_category().message(errno));
      }
    }
  }

  void commit() override {}
};

class FileOutput final : public Output {
 public:
  FileOutput(FileSystem& files, std::string path) : files_(files), path_(std::move(path)) {
    const std::filesystem::path parts(path_);
    folder_ = parts.has_parent_path() ? parts.parent_path().string() : ".";
    partial_ = join_path(folder_, fmt::format(".{}.partial", parts.filename().string()));
    const FileInfo::Kind kind = files_.info(path_).kind;
    if (kind == FileInfo::Kind::kFolder || kind == FileInfo::Kind::kOther) {
      fail<IoError>("{} exists and is not a plain file. Choose another output.", quote(path_));
    }
    files_.make_folder(folder_);
    file_ = is_object_store(path_) ? files_.create(path_) : files_.claim(partial_);
    if (!file_) refuse_second_run(path_);
  }
  FileOutput(const FileOutput&) = delete;
  FileOutput& operator=(const FileOutput&) = delete;

  ~FileOutput() override {
    try {
      if (file_) files_.remove(partial_);
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the next run replaces the file.
    }
  }

  void write(std::string_view bytes) override {
    file_->write_at(size_, std::as_bytes(std::span(bytes)));
    size_ += bytes.size();
    if (size_ - started_ < 4 * kMiB) return;
    file_->start_sync(started_, size_ - started_);
    started_ = size_;
  }

  void prepare() override {
    if (!is_object_store(path_)) file_->sync();
  }

  void remove_earlier() override {
    files_.remove(path_);
    files_.sync_folder(folder_);
  }

  void commit() override {
    file_->sync();
    if (is_object_store(path_)) return file_.reset();
    // Where there are no locks.
    if (files_.info(partial_).size != size_) {
      file_.reset();
      fail<IoError>("Another run began to write {} meanwhile. Give each its own output.",
                    quote(path_));
    }
    files_.rename(partial_, path_);
    file_.reset();
    files_.sync_folder(folder_);
  }

 private:
  FileSystem& files_;
  std::string path_;
  std::string folder_;
  std::string partial_;
  std::shared_ptr<File> file_;  // Null once the partial file is no longer ours to remove.
  uint64_t size_ = 0;
  uint64_t started_ = 0;  // The disk has been told of the bytes before this.
};

}  // namespace

std::unique_ptr<Output> Output::open(FileSystem& files, const std::string& path) {
  if (path.empty()) return std::make_unique<StandardOutput>();
  return std::make_unique<FileOutput>(files, path);
}

void refuse_second_run(const std::string& path) {
  fail<IoError>("Another run is writing {}. Wait for it, or choose another output.", quote(path));
}

void commit_together(std::span<Output* const> outputs) {
  for (Output* output : outputs) output->prepare();
  outputs[0]->remove_earlier();
  for (size_t i = outputs.size(); i-- > 0;) outputs[i]->commit();
}

}  // namespace headrace
