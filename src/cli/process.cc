#include "cli/process.h"

#include <fcntl.h>
#include <poll.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstdint>
#include <cstdio>
#include <ctime>
#include <system_error>

#include "core/error.h"
#include "core/machine.h"

namespace headrace::cli {
namespace {

// `timeout` signals its child and then the child's group. That is one request, not two.
constexpr int64_t kSameRequestMs = 100;

std::atomic<bool> stop = false;
std::atomic<int> last_signal = 0;
std::atomic<int64_t> first_request_ms = 0;

void request_stop(int signal) {
  timespec now{};
  clock_gettime(CLOCK_MONOTONIC, &now);
  const int64_t now_ms = now.tv_sec * 1000 + now.tv_nsec / 1'000'000;
  int64_t first_ms = 0;
  const bool first = first_request_ms.compare_exchange_strong(first_ms, now_ms);
  if (!first && now_ms - first_ms > kSameRequestMs) _exit(kExitInterrupted);
  last_signal = signal;
  stop = true;
}

void handle(int signal, void (*handler)(int)) {
  struct sigaction action = {};
  action.sa_handler = handler;
  action.sa_flags = SA_RESTART;
  sigaction(signal, &action, nullptr);
}

// A file that we open would take the number of a closed stream, and with it our messages. The
// stand-in is read-only, so writes to the stream still fail.
void occupy_closed_streams() {
  for (const int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    if (fcntl(stream, F_GETFD) == -1 && open("/dev/null", O_RDONLY) != stream) {
      fail<IoError>("Standard stream {} is closed, and /dev/null cannot stand in for it.", stream);
    }
  }
}

}  // namespace

void prepare_process() {
  handle(SIGINT, request_stop);
  handle(SIGTERM, request_stop);
  handle(SIGPIPE, SIG_IGN);
  handle(SIGXFSZ, SIG_IGN);
  occupy_closed_streams();
  trim_libraries();
}

const std::atomic<bool>& stop_flag() { return stop; }
int stop_signal() { return last_signal; }

void print(std::string_view text) {
  if (std::fwrite(text.data(), 1, text.size(), stdout) != text.size() || std::fflush(stdout) != 0) {
    const std::string reason = std::generic_category().message(errno);
    end_if_reader_left();
    fail<IoError>("Cannot write to standard output: {}.", reason);
  }
}

void end_if_reader_left() {
  pollfd out{.fd = STDOUT_FILENO};
  if (poll(&out, 1, 0) > 0 && (out.revents & (POLLERR | POLLHUP)) != 0) {
    handle(SIGPIPE, SIG_DFL);
    std::raise(SIGPIPE);
  }
}

}  // namespace headrace::cli
