#include "comm/mpi/plugin.h"

#include <mpi.h>
#include <sched.h>

#include <array>
#include <cstdlib>
#include <vector>

namespace headrace {
namespace {

// Apart from the program's own messages.
MPI_Comm world = MPI_COMM_NULL;
std::atomic<bool> is_broken = false;

const char* describe(int status) {
  if (status == MPI_SUCCESS) return nullptr;
  thread_local std::array<char, MPI_MAX_ERROR_STRING> text{};
  int length = 0;
  MPI_Error_string(status, text.data(), &length);
  return text.data();
}

// MPI_Finalize waits for every rank. Without it, mpirun ends those that are left.
void finalize(int status, void*) {
  int is_finalized = 0;
  MPI_Finalized(&is_finalized);
  if (status == 0 && !is_broken && is_finalized == 0) MPI_Finalize();
}

const char* start(int* rank, int* size) {
  int is_started = 0;
  int threads = 0;
  MPI_Initialized(&is_started);
  if (is_started == 0) {
    MPI_Init_thread(nullptr, nullptr, MPI_THREAD_MULTIPLE, &threads);
    on_exit(finalize, nullptr);
  }
  MPI_Query_thread(&threads);
  if (threads < MPI_THREAD_MULTIPLE) return "it does not give MPI_THREAD_MULTIPLE";
  if (const char* error = describe(MPI_Comm_dup(MPI_COMM_WORLD, &world))) return error;
  MPI_Comm_set_errhandler(world, MPI_ERRORS_RETURN);
  MPI_Comm_rank(world, rank);
  return describe(MPI_Comm_size(world, size));
}

const char* exchange(int tag, const MpiTransfer* transfers, size_t count,
                     const std::atomic<bool>* is_aborted) {
  if (is_broken) return "aborted";
  std::vector<MPI_Request> requests(count, MPI_REQUEST_NULL);
  int status = MPI_SUCCESS;
  for (size_t i = 0; i < count && status == MPI_SUCCESS; ++i) {
    const auto [data, bytes, peer, is_incoming] = transfers[i];
    const auto size = static_cast<int>(bytes);
    status = is_incoming ? MPI_Irecv(data, size, MPI_BYTE, peer, tag, world, &requests[i])
                         : MPI_Isend(data, size, MPI_BYTE, peer, tag, world, &requests[i]);
  }
  while (status == MPI_SUCCESS && !*is_aborted) {
    int is_done = 0;
    status = MPI_Testall(static_cast<int>(count), requests.data(), &is_done, MPI_STATUSES_IGNORE);
    if (is_done != 0) return describe(status);
    sched_yield();
  }
  is_broken = true;
  for (MPI_Request& request : requests) {
    if (request != MPI_REQUEST_NULL) MPI_Cancel(&request);
  }
  return status == MPI_SUCCESS ? "aborted" : describe(status);
}

}  // namespace

extern "C" const MpiPlugin* headrace_mpi_plugin() {
  static constexpr MpiPlugin kPlugin{HEADRACE_VERSION, start, exchange};
  return &kPlugin;
}

}  // namespace headrace
