#include <vector>

#include "comm/mpi/plugin.h"
#include "comm/transport.h"
#include "core/error.h"
#include "core/plugins.h"

namespace headrace {
namespace {

std::string plugin_path() { return beside_engine("libheadrace_mpi.so"); }

const MpiPlugin& load_plugin() {
  if (!has_mpi_plugin()) {
    fail<OptionError>(
        "This Headrace was built where there was no MPI. Install MPI's development package and "
        "build it again, or use the transport gloo, which also works under mpirun.");
  }
  // Open MPI's own plug-ins expect to see its symbols.
  const auto& plugin = *static_cast<const MpiPlugin*>(call_plugin(
      plugin_path(), kMpiPluginSymbol, true, "MPI", "Install it, or use the transport gloo."));
  check_plugin_release(plugin_path(), plugin.release);
  return plugin;
}

class MpiTransport final : public Transport {
 public:
  explicit MpiTransport(const JobPlace& place) : plugin_(load_plugin()) {
    int rank = 0;
    int size = 0;
    if (const char* error = plugin_.start(&rank, &size)) {
      fail<OptionError>("Cannot start MPI: {}. Use the transport gloo.", error);
    }
    if (rank == place.rank && size == place.workers) return;
    fail<OptionError>(
        "This is rank {} of {}, but MPI takes it for rank {} of {}. Start the job with that MPI's "
        "mpirun, or use the transport gloo.",
        place.rank, place.workers, rank, size);
  }

  void exchange(Channel channel, std::span<const Outgoing> outgoing,
                std::span<const Incoming> incoming) override {
    std::vector<MpiTransfer> transfers;
    transfers.reserve(outgoing.size() + incoming.size());
    for (const auto& [peer, bytes] : incoming) {
      transfers.push_back({bytes.data(), bytes.size(), peer, true});
    }
    for (const auto& [peer, bytes] : outgoing) {
      transfers.push_back({const_cast<std::byte*>(bytes.data()), bytes.size(), peer, false});
    }
    const char* error = plugin_.exchange(static_cast<int>(channel), transfers.data(),
                                         transfers.size(), &is_aborted_);
    if (error != nullptr) throw BrokenTransfer(error, -1);
  }

  void abort() override { is_aborted_ = true; }

 private:
  const MpiPlugin& plugin_;
  std::atomic<bool> is_aborted_ = false;
};

}  // namespace

bool has_mpi_plugin() { return is_installed(plugin_path()); }

std::unique_ptr<Transport> make_mpi_transport(const JobPlace& place) {
  return std::make_unique<MpiTransport>(place);
}

}  // namespace headrace
