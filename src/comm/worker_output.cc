#include "comm/worker_output.h"

#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <ctime>

#include "core/error.h"
#include "core/pipe_signal.h"
#include "core/text.h"
#include "storage/file_system.h"

namespace headrace {
namespace {

constexpr size_t kLongestLine = size_t{1} << 20;
// A worker that prints without pause must not keep the launcher from the others.
constexpr int kMostReads = 16;
constexpr std::array kStreams = {"stdout", "stderr"};

void write_all(int descriptor, std::string_view text) {
  const PipeSignalGuard guard;
  while (!text.empty()) {
    const ssize_t count = write(descriptor, text.data(), text.size());
    if (count < 0 && errno != EINTR && errno != EAGAIN) return;
    if (count > 0) text.remove_prefix(count);
  }
}

std::string time_of_day() {
  const time_t now = time(nullptr);
  tm parts{};
  std::array<char, 32> text{};
  return {text.data(), strftime(text.data(), text.size(), "%F %T ", localtime_r(&now, &parts))};
}

}  // namespace

void print_line(int stream, std::string_view line) {
  write_all(stream == 0 ? STDOUT_FILENO : STDERR_FILENO, std::string(line) + "\n");
}

WorkerOutput::WorkerOutput(Descriptor pipe, int rank, int stream, const LaunchOptions& options,
                           LineSink sink, bool is_restart)
    : pipe_(std::move(pipe)),
      stream_(stream),
      tag_(rank < 0 ? "" : fmt::format("[{}]<{}>:", rank, kStreams[stream])),
      has_time_(options.prefix_output_with_timestamp),
      sink_(std::move(sink)) {
  if (options.output_filename.empty() || rank < 0) return;
  const std::string folder = join_path(options.output_filename, fmt::format("rank.{}", rank));
  local_file_system()->make_folder(folder);
  const std::string path = join_path(folder, kStreams[stream]);
  const int flags = O_WRONLY | O_CREAT | O_CLOEXEC | (is_restart ? O_APPEND : O_TRUNC);
  copy_ = Descriptor(open(path.c_str(), flags, 0666));
  if (!copy_) fail<IoError>("Cannot write {}: {}.", quote(path), last_system_error());
}

void WorkerOutput::drain() {
  std::array<char, 65536> buffer;
  for (int reads = 0; pipe_ && reads < kMostReads; ++reads) {
    const ssize_t count = read(pipe_.number(), buffer.data(), buffer.size());
    if (count == 0) pipe_ = Descriptor();
    if (count <= 0) return;
    if (copy_) write_all(copy_.number(), {buffer.data(), static_cast<size_t>(count)});
    partial_.append(buffer.data(), count);
    // Progress bars end their lines with a carriage return.
    size_t begin = 0;
    for (size_t end = 0; (end = partial_.find_first_of("\r\n", begin)) < partial_.size();) {
      if (partial_[end] == '\r' && end + 1 == partial_.size()) break;
      if (partial_[end] == '\n' || end > begin) pass_on({&partial_[begin], end - begin});
      begin = end + (partial_.compare(end, 2, "\r\n") == 0 ? 2 : 1);
    }
    partial_.erase(0, begin);
    if (partial_.size() >= kLongestLine) pass_on(std::exchange(partial_, {}));
  }
}

void WorkerOutput::finish() {
  drain();
  if (!partial_.empty()) pass_on(std::exchange(partial_, {}));
}

void WorkerOutput::pass_on(std::string_view line) const {
  sink_(stream_, fmt::format("{}{}{}", has_time_ ? time_of_day() : "", tag_, line));
}

}  // namespace headrace
