#include "termination.h"

#include <pthread.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <mutex>

namespace headrace::python {
namespace {

using Handler = void (*)(int);

std::mutex mutex;
int holders = 0;
std::atomic<bool> signalled = false;

void note(int) { signalled = true; }

void replace_handler(Handler expected, Handler wanted) {
  struct sigaction action = {};
  sigaction(SIGTERM, nullptr, &action);
  if (action.sa_handler != expected) return;
  action.sa_handler = wanted;
  action.sa_flags = SA_RESTART;
  sigaction(SIGTERM, &action, nullptr);
}

// A child has none of the threads that held the signal back.
void forget_in_child() {
  holders = 0;
  signalled = false;
  replace_handler(note, SIG_DFL);
  mutex.unlock();
}

}  // namespace

DeferredTermination::DeferredTermination() {
  static std::once_flag once;
  std::call_once(
      once, pthread_atfork, [] { mutex.lock(); }, [] { mutex.unlock(); }, forget_in_child);
  const std::scoped_lock lock(mutex);
  if (holders++ == 0) replace_handler(SIG_DFL, note);
}

DeferredTermination::~DeferredTermination() {
  {
    const std::scoped_lock lock(mutex);
    if (--holders == 0) {
      replace_handler(note, SIG_DFL);
      if (signalled) {
        kill(getpid(), SIGTERM);
        // Still here: this is a container's first process, which the default action spares.
        _exit(128 + SIGTERM);
      }
    }
  }
  while (signalled) pause();
}

bool DeferredTermination::requested() const { return signalled; }

}  // namespace headrace::python
