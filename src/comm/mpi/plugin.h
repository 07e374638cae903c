// What the MPI plug-in gives the engine. Only the plug-in is linked to an MPI library.
#pragma once

#include <atomic>
#include <cstddef>

namespace headrace {

struct MpiTransfer {
  void* data;
  size_t bytes;
  int peer;
  bool is_incoming;
};

/// Those that return text return null, unless they have failed.
struct MpiPlugin {
  const char* release;
  const char* (*start)(int* rank, int* size);
  const char* (*exchange)(int tag, const MpiTransfer* transfers, size_t count,
                          const std::atomic<bool>* is_aborted);
};

constexpr const char* kMpiPluginSymbol = "headrace_mpi_plugin";

}  // namespace headrace
