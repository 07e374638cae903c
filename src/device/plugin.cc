#include "device/plugin.h"

#include <charconv>

#include "core/error.h"
#include "core/machine.h"
#include "core/plugins.h"
#include "core/text.h"

namespace headrace {
namespace {

std::string plugin_path() {
  // The tests name one that runs the same kernels on the CPU.
  const std::string named = variable("HEADRACE_CUDA_PLUGIN");
  return !named.empty() ? named : beside_engine("libheadrace_cuda.so");
}

const CudaPlugin& load_plugin() {
  if (!has_cuda_plugin()) {
    fail<OptionError>(
        "device is cuda, but this Headrace was built without CUDA. Install its CUDA wheel, which "
        "`make wheel-cuda` builds, or leave device unset to use the CPU.");
  }
  const auto& plugin = *static_cast<const CudaPlugin*>(call_cuda_plugin(kCudaPluginSymbol));
  check_plugin_release(plugin_path(), plugin.release);
  return plugin;
}

}  // namespace

bool has_cuda_plugin() { return is_installed(plugin_path()); }

const void* call_cuda_plugin(const char* symbol) {
  return call_plugin(plugin_path(), symbol, false, "CUDA", "Install Headrace again.");
}

Device* find_device(std::string_view name) {
  if (name.empty() || name == "cpu") return nullptr;
  constexpr std::string_view kPrefix = "cuda:";
  int index = -1;
  if (name.starts_with(kPrefix)) {
    const char* end = name.data() + name.size();
    if (std::from_chars(name.data() + kPrefix.size(), end, index).ptr != end) index = -1;
  }
  if (index < 0 && name != "cuda") {
    fail<OptionError>("device is {}, but must be 'cpu', 'cuda' or one such as 'cuda:1'.",
                      quote(name));
  }
  const CudaPlugin& plugin = load_plugin();
  return &plugin.open(index < 0 ? plugin.current_index() : index);
}

size_t parse_device_memory(std::string_view text, const Device* device) {
  if (text.empty()) return SIZE_MAX / 2;
  if (device != nullptr) return parse_bytes("device_memory", text);
  fail<OptionError>("device_memory is set, but device is not. Set that to 'cuda', or set memory.");
}

}  // namespace headrace
