// A worker's process, which cannot outlive its launcher, here or on another host.
//
// Each runs in a process group with a guard: a shell that reads a pipe from the launcher, and kills
// the whole group when that closes. The system closes it however the launcher ends. On another host
// the pipe is ssh's standard input.
#pragma once

#include <sys/types.h>

#include <array>
#include <optional>
#include <string>
#include <vector>

#include "comm/launch_options.h"
#include "comm/socket.h"

namespace headrace {

struct WorkerCommand {
  std::vector<std::string> words;
  /// On top of the launcher's own. An empty value removes a variable.
  Variables variables;
  /// Whether its output goes straight to the launcher's.
  bool shares_output = false;
  /// To run it through ssh.
  std::string host;
};

struct WorkerExit {
  int status = 0;  ///< Or 128 and the number of a signal.
  /// Completes "Rank 2 ...".
  std::string how;
};

class WorkerProcess {
 public:
  /// In a variable's value, stands for the launcher's address as the other host sees it.
  static constexpr std::string_view kLauncherAddress = "\x01";

  /// Throws an OptionError if there is no such program.
  WorkerProcess(const WorkerCommand& command, const LaunchOptions& options);
  /// Kills what is left of it.
  ~WorkerProcess();
  WorkerProcess(const WorkerProcess&) = delete;
  WorkerProcess& operator=(const WorkerProcess&) = delete;

  /// Its standard output and error, which do not block.
  std::array<Descriptor, 2>& output() { return output_; }
  /// SIGINT, SIGTERM or SIGKILL, to its whole group.
  void signal(int number);
  /// Nothing while it runs.
  const std::optional<WorkerExit>& exit();
  /// Sends ssh what it has room for. Call it often.
  void feed();

 private:
  std::string host_;
  Descriptor lifeline_;
  Descriptor remote_lifeline_;
  std::string unsent_;
  std::array<Descriptor, 2> output_;
  pid_t guard_ = 0;
  pid_t process_ = 0;
  std::optional<WorkerExit> exit_;
};

/// A private temporary folder. A guard removes it however the launcher ends.
class GuardedFolder {
 public:
  /// Throws IoError.
  GuardedFolder();
  ~GuardedFolder();
  GuardedFolder(const GuardedFolder&) = delete;
  GuardedFolder& operator=(const GuardedFolder&) = delete;

  const std::string& path() const { return path_; }

 private:
  std::string path_;
  Descriptor lifeline_;
  pid_t guard_ = 0;
};

}  // namespace headrace
