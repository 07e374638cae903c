#include "core/fork.h"

#include <pthread.h>

#include <mutex>

namespace headrace {
namespace {

// A fork that waits holds off new delays, so a busy thread cannot starve it.
pthread_rwlock_t gate = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;

void close_gate() { pthread_rwlock_wrlock(&gate); }
void open_gate() { pthread_rwlock_unlock(&gate); }
// The child's thread has another id, so it could not unlock the one that it inherits.
void renew_gate() { gate = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP; }

}  // namespace

ForkDelay::ForkDelay() {
  static std::once_flag once;
  std::call_once(once, [] { pthread_atfork(close_gate, open_gate, renew_gate); });
  pthread_rwlock_rdlock(&gate);
}

ForkDelay::~ForkDelay() { open_gate(); }

}  // namespace headrace
