// Preloaded into a real process, it counts, fails and records the calls on files below a folder.
//
// HEADRACE_FAULT is "KIND CALL FOLDER JOURNAL". Calls are numbered from 0 over all processes that
// share the journal, and trial.py says what the kinds are. power.py reads the journal.
#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <cstdarg>
#include <cstdint>
#include <cstdlib>
#include <mutex>
#include <sstream>
#include <string>
#include <string_view>

namespace {

struct Plan {
  std::string kind;
  int64_t call = 0;
  std::string folder;
  std::string journal_path;
  int journal = -1;
  int counter = -1;
  std::mutex mutex;
};

int open_own(const std::string& path, int flags) {
  return syscall(SYS_openat, AT_FDCWD, path.c_str(), flags | O_CREAT | O_CLOEXEC, 0600);
}

// Never destroyed, since other libraries use files until the very end.
Plan& plan() {
  static Plan* const kPlan = [] {
    auto* made = new Plan;
    const char* text = std::getenv("HEADRACE_FAULT");
    std::istringstream(text == nullptr ? "" : text) >> made->kind >> made->call >> made->folder >>
        made->journal_path;
    if (made->folder.empty()) std::abort();
    made->journal = open_own(made->journal_path, O_WRONLY | O_APPEND);
    made->counter = open_own(made->journal_path + ".count", O_RDWR);
    return made;
  }();
  return *kPlan;
}

std::string path_of(int descriptor) {
  std::array<char, 4096> path{};
  const std::string link = "/proc/self/fd/" + std::to_string(descriptor);
  return readlink(link.c_str(), path.data(), path.size() - 1) < 0 ? "" : path.data();
}

void wait_until_released() {
  const std::string sign = plan().journal_path + ".paused";
  close(open_own(sign, O_WRONLY));
  while (access(sign.c_str(), F_OK) == 0) usleep(1000);
}

enum class Effect : uint8_t { kReads, kChanges, kTakesSpace };

struct Call {
  std::string_view name;
  Effect effect;
  std::string path;
  std::string argument = {};
  /// Of a read or a write, which may do fewer.
  size_t size = 0;
  const void* written = nullptr;
};

void record(const Call& call, long result) {
  const size_t size = call.written == nullptr ? 0 : result;
  std::string entry = std::string(call.name) + '\t' + call.path + '\t' + call.argument + '\t' +
                      std::to_string(size) + '\n';
  if (size > 0) entry.append(static_cast<const char*>(call.written), size);
  if (write(plan().journal, entry.data(), entry.size()) != std::ssize(entry)) std::abort();
}

// The error with which call `number` fails, or 0. It may lower `size`.
int fault_of(const Call& call, int64_t number, size_t& size) {
  const Plan& fault = plan();
  const bool is_first = number == fault.call;
  const bool has_begun = number >= fault.call;
  if (fault.kind == "pause" && is_first) wait_until_released();
  if ((fault.kind == "error" && is_first) || (fault.kind == "broken" && has_begun)) return EIO;
  if (fault.kind == "full" && has_begun && call.effect == Effect::kTakesSpace) {
    if (!is_first || size < 2) return ENOSPC;
    size /= 2;
  }
  if (fault.kind == "short" && size > 0) {
    if ((number + fault.call) % 5 == 0) return EINTR;
    size -= size * ((number + fault.call) % 3) / 3;
  }
  return 0;
}

// `perform` makes the system call, for that many bytes.
template <class Perform>
long intercept(const Call& call, Perform perform) {
  Plan& fault = plan();
  if (!call.path.starts_with(fault.folder)) return perform(call.size);
  const std::scoped_lock lock(fault.mutex);
  flock(fault.counter, LOCK_EX);
  int64_t number = 0;
  syscall(SYS_pread64, fault.counter, &number, sizeof number, 0);
  const int64_t next = number + 1;
  syscall(SYS_pwrite64, fault.counter, &next, sizeof next, 0);
  if (fault.kind == "kill" && number == fault.call) {
    if (call.size > 1) perform(call.size / 2);
    raise(SIGKILL);
  }
  size_t size = call.size;
  int error = fault_of(call, number, size);
  const long result = error == 0 ? perform(size) : -1;
  if (error == 0) error = errno;
  if (result >= 0 && call.effect != Effect::kReads && !call.path.ends_with(" (deleted)"))
    record(call, result);
  flock(fault.counter, LOCK_UN);
  errno = error;
  return result;
}

}  // namespace

// The labels spare these the C library's own declarations, which vary.
extern "C" {
int faulty_open(const char* path, int flags, ...) __asm__("open");
ssize_t faulty_pread(int file, void* out, size_t size, off_t offset) __asm__("pread");
ssize_t faulty_pwrite(int file, const void* bytes, size_t size, off_t offset) __asm__("pwrite");
int faulty_fallocate(int file, int mode, off_t offset, off_t size) __asm__("fallocate");
int faulty_fsync(int file) __asm__("fsync");
int faulty_mkdir(const char* path, mode_t mode) __asm__("mkdir");
int faulty_rename(const char* from, const char* to) __asm__("rename");
int faulty_renameat2(int from_folder, const char* from, int to_folder, const char* to,
                     unsigned flags) __asm__("renameat2");
int faulty_remove(const char* path) __asm__("remove");
}

int faulty_open(const char* path, int flags, ...) {  // NOLINT(*-variadic-*)
  const bool creates = (flags & O_CREAT) != 0;
  va_list rest;
  va_start(rest, flags);
  const int mode = creates || (flags & O_TMPFILE) == O_TMPFILE ? va_arg(rest, int) : 0;
  va_end(rest);
  return intercept({"create", creates ? Effect::kTakesSpace : Effect::kReads, path},
                   [&](size_t) { return syscall(SYS_openat, AT_FDCWD, path, flags, mode); });
}

ssize_t faulty_pread(int file, void* out, size_t size, off_t offset) {
  return intercept({"read", Effect::kReads, path_of(file), "", size},
                   [&](size_t some) { return syscall(SYS_pread64, file, out, some, offset); });
}

ssize_t faulty_pwrite(int file, const void* bytes, size_t size, off_t offset) {
  return intercept(
      {"write", Effect::kTakesSpace, path_of(file), std::to_string(offset), size, bytes},
      [&](size_t some) { return syscall(SYS_pwrite64, file, bytes, some, offset); });
}

int faulty_fallocate(int file, int mode, off_t offset, off_t size) {
  return intercept({"allocate", Effect::kTakesSpace, path_of(file), std::to_string(offset + size)},
                   [&](size_t) { return syscall(SYS_fallocate, file, mode, offset, size); });
}

// The journal stands for the disk, so the real one can be spared the work.
int faulty_fsync(int file) {
  return intercept({"sync", Effect::kChanges, path_of(file)}, [](size_t) { return 0L; });
}

int faulty_mkdir(const char* path, mode_t mode) {
  return intercept({"mkdir", Effect::kTakesSpace, path},
                   [&](size_t) { return syscall(SYS_mkdirat, AT_FDCWD, path, mode); });
}

int faulty_rename(const char* from, const char* to) {
  return faulty_renameat2(AT_FDCWD, from, AT_FDCWD, to, 0);
}

int faulty_renameat2(int from_folder, const char* from, int to_folder, const char* to,
                     unsigned flags) {
  return intercept({flags == 0 ? "rename" : "exchange", Effect::kChanges, from, to}, [&](size_t) {
    return syscall(SYS_renameat2, from_folder, from, to_folder, to, flags);
  });
}

int faulty_remove(const char* path) {
  return intercept({"remove", Effect::kChanges, path}, [&](size_t) {
    const long result = syscall(SYS_unlinkat, AT_FDCWD, path, 0);
    return result != 0 && errno == EISDIR ? syscall(SYS_unlinkat, AT_FDCWD, path, AT_REMOVEDIR)
                                          : result;
  });
}
