#include "comm/worker_process.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstring>
#include <filesystem>
#include <map>

#include "core/error.h"
#include "core/machine.h"
#include "core/pipe_signal.h"
#include "core/text.h"

namespace headrace {
namespace {

using Environment = std::map<std::string, std::string>;

// It passes on the signals that it is sent by name.
constexpr std::string_view kGuard =
    R"(trap '' HUP INT TERM; while read -r name; do kill -s "$name" 0; done; kill -s KILL 0)";
// The script comes through standard input, since anyone can read a command line.
constexpr std::string_view kRemoteCommand = R"(exec sh -c 'IFS= read -r script; eval "$script"')";
// Without a word from the launcher, it gives the workers' own guards a moment.
constexpr std::string_view kFolderGuard =
    R"(trap '' HUP INT TERM; read -r _ || sleep 1; rm -rf -- "$0")";
constexpr int kSshFailed = 255;

// What describes this host or this login, and not the job.
constexpr std::string_view kNotForwarded[] = {
    "_",   "DISPLAY", "HOME",  "HOSTNAME", "IFS",    "LOGNAME", "OLDPWD", "OPTIND", "PPID",
    "PWD", "SHELL*",  "SHLVL", "SSH_*",    "TMPDIR", "USER",    "XDG_*",  "*UID",   "BASH*",
};

struct Pipe {
  Descriptor reader;
  Descriptor writer;

  Pipe() {
    std::array<int, 2> ends{};
    if (pipe2(ends.data(), O_CLOEXEC) != 0) {
      fail<ResourceError>("Cannot start a worker: {}. Raise ulimit -n.", last_system_error());
    }
    reader = Descriptor(ends[0]);
    writer = Descriptor(ends[1]);
  }
};

Descriptor without_blocking(Descriptor end) {
  fcntl(end.number(), F_SETFL, O_NONBLOCK);
  return end;
}

Environment environment_with(const Variables& variables) {
  Environment all;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view text = *entry;
    const size_t equals = text.find('=');
    if (equals != std::string_view::npos)
      all.emplace(text.substr(0, equals), text.substr(equals + 1));
  }
  for (const auto& [name, value] : variables) {
    all[name] = value;
    if (value.empty()) all.erase(name);
  }
  return all;
}

std::vector<char*> to_pointers(std::vector<std::string>& texts) {
  std::vector<char*> pointers(texts.size() + 1);
  std::ranges::transform(texts, pointers.begin(), [](std::string& text) { return text.data(); });
  return pointers;
}

// `streams` become its first three descriptors, and -1 is /dev/null. Group 0 is a new one.
pid_t spawn(std::vector<std::string> words, const Environment& environment,
            const std::array<int, 3>& streams, pid_t group) {
  std::vector<std::string> entries;
  for (const auto& [name, value] : environment) entries.push_back(name + "=" + value);
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  for (int i = 0; i < 3; ++i) {
    streams[i] < 0 ? posix_spawn_file_actions_addopen(&actions, i, "/dev/null", O_RDWR, 0)
                   : posix_spawn_file_actions_adddup2(&actions, streams[i], i);
  }
  sigset_t blocked;
  sigset_t defaults;
  sigemptyset(&blocked);
  sigemptyset(&defaults);
  for (const int number : {SIGINT, SIGTERM, SIGPIPE, SIGXFSZ}) sigaddset(&defaults, number);
  // A guard must not die of a signal that comes before it has set its traps.
  if (group == 0) blocked = defaults;
  sigaddset(&blocked, SIGTTOU);  // It writes to the terminal from a group in the background.
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setflags(&attributes,
                           POSIX_SPAWN_SETPGROUP | POSIX_SPAWN_SETSIGDEF | POSIX_SPAWN_SETSIGMASK);
  posix_spawnattr_setpgroup(&attributes, group);
  posix_spawnattr_setsigdefault(&attributes, &defaults);
  posix_spawnattr_setsigmask(&attributes, &blocked);
  pid_t process = 0;
  errno = posix_spawnp(&process, words[0].c_str(), &actions, &attributes, to_pointers(words).data(),
                       to_pointers(entries).data());
  const std::string problem = errno == 0 ? "" : last_system_error();
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&actions);
  if (!problem.empty()) fail<OptionError>("Cannot run {}: {}.", quote(words[0]), problem);
  return process;
}

// As one word on one line.
std::string for_shell(std::string_view text) {
  std::string word = "'";
  for (const char c : text)
    word += c == '\'' ? R"('\'')" : c == '\n' ? R"('"$nl"')" : std::string{c};
  return word + "'";
}

bool is_forwarded(const std::string& name) {
  const auto is_plain = [](unsigned char c) { return std::isalnum(c) != 0 || c == '_'; };
  const auto is_match = [&](std::string_view pattern) { return matches(pattern, name); };
  return !name.empty() && std::isdigit(static_cast<unsigned char>(name[0])) == 0 &&
         std::ranges::all_of(name, is_plain) && std::ranges::none_of(kNotForwarded, is_match);
}

std::string remote_script(const WorkerCommand& command) {
  std::string script = R"(nl=$(printf '\nx'); nl=${nl%x}; from=${SSH_CONNECTION%% *}; )";
  script +=
      fmt::format("exec 3<&0 </dev/null; ({}) <&3 >/dev/null 2>&1 & exec 3<&-; cd {} || exit; ",
                  kGuard, for_shell(std::filesystem::current_path().string()));
  // The shell stays, so that ssh gives a status for a worker that a signal has ended.
  std::vector<std::string> words = {"trap : HUP INT TERM; ("};
  for (const auto& [name, value] : environment_with(command.variables)) {
    if (!is_forwarded(name)) continue;
    std::string word = for_shell(value);
    if (value.starts_with(WorkerProcess::kLauncherAddress))
      word = fmt::format("\"[$from]\"{}", word.erase(1, 1));
    words.push_back(fmt::format("export {}={};", name, word));
  }
  words.emplace_back("exec");
  for (const std::string& word : command.words) words.push_back(for_shell(word));
  return fmt::format("{}{} ); exit $?\n", script, fmt::join(words, " "));
}

std::vector<std::string> ssh_words(const std::string& host, const LaunchOptions& options) {
  const auto seconds = [](double value) { return std::max(1, static_cast<int>(value)); };
  std::vector<std::string> words = {
      "ssh", "-T", "-oBatchMode=yes",
      fmt::format("-oConnectTimeout={}", seconds(options.start_timeout)),
      fmt::format("-oServerAliveInterval={}", seconds(options.timeout))};
  if (options.ssh_port) words.insert(words.end(), {"-p", std::to_string(*options.ssh_port)});
  if (!options.ssh_identity_file.empty())
    words.insert(words.end(), {"-i", options.ssh_identity_file});
  words.insert(words.end(), {"--", host, std::string(kRemoteCommand)});
  return words;
}

WorkerExit describe_exit(int wait_status, const std::string& host) {
  const int status =
      WIFSIGNALED(wait_status) ? 128 + WTERMSIG(wait_status) : WEXITSTATUS(wait_status);
  const std::string where = host.empty() ? "" : fmt::format("on {} ", host);
  if (!host.empty() && status == kSshFailed) {
    return {status, fmt::format("{}is out of ssh's reach. Check that 'ssh {} true' works and asks "
                                "nothing",
                                where, host)};
  }
  const bool is_signal =
      WIFSIGNALED(wait_status) || (!host.empty() && status > 128 && status < 160);
  if (!is_signal) return {status, fmt::format("{}exited with status {}", where, status)};
  return {status, fmt::format("{}was ended by signal {} ({}){}", where, status - 128,
                              strsignal(status - 128),
                              status - 128 == SIGKILL ? ", perhaps for lack of memory" : "")};
}

void reap(pid_t process) {
  while (process > 0 && waitpid(process, nullptr, 0) < 0 && errno == EINTR) continue;
}

}  // namespace

WorkerProcess::WorkerProcess(const WorkerCommand& command, const LaunchOptions& options)
    : host_(command.host) {
  Pipe guard_pipe;
  Pipe input;
  std::array<Pipe, 2> pipes;
  std::array streams = {host_.empty() ? -1 : input.reader.number(), STDOUT_FILENO, STDERR_FILENO};
  for (size_t i = 0; i < 2 && !command.shares_output; ++i) {
    streams[i + 1] = pipes[i].writer.number();
    output_[i] = without_blocking(std::move(pipes[i].reader));
  }
  if (!host_.empty()) {
    unsent_ = remote_script(command);
    remote_lifeline_ = without_blocking(std::move(input.writer));
  }
  // The guard comes first, so that there is no moment without one.
  guard_ =
      spawn({"/bin/sh", "-c", std::string(kGuard)}, {}, {guard_pipe.reader.number(), -1, -1}, 0);
  lifeline_ = std::move(guard_pipe.writer);
  try {
    process_ = host_.empty()
                   ? spawn(command.words, environment_with(command.variables), streams, guard_)
                   : spawn(ssh_words(host_, options), environment_with({}), streams, guard_);
  } catch (const Error&) {
    signal(SIGKILL);
    reap(guard_);
    throw;
  }
}

WorkerProcess::~WorkerProcess() {
  signal(SIGKILL);
  if (!exit_) reap(process_);
  reap(guard_);
}

void WorkerProcess::signal(int number) {
  if (!host_.empty() && number != SIGKILL) {
    unsent_ += number == SIGINT ? "INT\n" : "TERM\n";
    return feed();
  }
  kill(-guard_, number);
  // It may have left the group.
  if (process_ > 0 && !exit_ && getpgid(process_) != guard_) kill(process_, number);
}

void WorkerProcess::feed() {
  if (unsent_.empty()) return;
  const PipeSignalGuard guard;
  const ssize_t count = write(remote_lifeline_.number(), unsent_.data(), unsent_.size());
  if (count > 0) unsent_.erase(0, count);
}

const std::optional<WorkerExit>& WorkerProcess::exit() {
  int status = 0;
  const pid_t found = exit_ ? 0 : waitpid(process_, &status, WNOHANG);
  if (found > 0) exit_ = describe_exit(status, host_);
  if (found < 0) exit_ = {1, "has ended, and this program ignores SIGCHLD, which hides how"};
  return exit_;
}

GuardedFolder::GuardedFolder() {
  const std::string parent = variable("TMPDIR").empty() ? "/var/tmp" : variable("TMPDIR");
  path_ = std::filesystem::absolute(parent) / "headrace-XXXXXX";
  if (mkdtemp(path_.data()) == nullptr) {
    fail<IoError>("Cannot make a folder in {}: {}. Set TMPDIR, or name a checkpoint.",
                  quote(parent), last_system_error());
  }
  Pipe pipe;
  guard_ = spawn({"/bin/sh", "-c", std::string(kFolderGuard), path_}, environment_with({}),
                 {pipe.reader.number(), -1, -1}, 0);
  lifeline_ = std::move(pipe.writer);
}

GuardedFolder::~GuardedFolder() {
  const PipeSignalGuard guard;
  if (write(lifeline_.number(), "\n", 1) < 0) kill(guard_, SIGKILL);
  reap(guard_);
}

}  // namespace headrace
