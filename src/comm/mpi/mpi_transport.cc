#include <dlfcn.h>

#include <filesystem>
#include <vector>

#include "comm/mpi/plugin.h"
#include "comm/transport.h"
#include "core/error.h"

namespace headrace {
namespace {

std::filesystem::path plugin_path() {
  Dl_info engine{};
  dladdr(reinterpret_cast<void*>(&plugin_path), &engine);
  return std::filesystem::path(engine.dli_fname).replace_filename("libheadrace_mpi.so");
}

const MpiPlugin& load_plugin() {
  const std::filesystem::path path = plugin_path();
  if (!has_mpi_plugin()) {
    fail<OptionError>(
        "This Headrace was built where there was no MPI. Install MPI's development package and "
        "build it again, or use the transport gloo, which also works under mpirun.");
  }
  // Open MPI's own plug-ins expect to see its symbols.
  void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_GLOBAL);
  void* entry = library == nullptr ? nullptr : dlsym(library, kMpiPluginSymbol);
  if (entry == nullptr) {
    fail<OptionError>("Cannot load MPI: {}. Install it, or use the transport gloo.", dlerror());
  }
  const MpiPlugin& plugin = *reinterpret_cast<const MpiPlugin* (*)()>(entry)();
  if (std::string_view(plugin.release) == HEADRACE_VERSION) return plugin;
  fail<OptionError>("{} is from Headrace {}. Install Headrace again.", path.string(),
                    plugin.release);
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

bool has_mpi_plugin() { return std::filesystem::exists(plugin_path()); }

std::unique_ptr<Transport> make_mpi_transport(const JobPlace& place) {
  return std::make_unique<MpiTransport>(place);
}

}  // namespace headrace
