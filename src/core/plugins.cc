#include "core/plugins.h"

#include <dlfcn.h>
#include <unistd.h>

#include "core/error.h"

namespace headrace {

std::string beside_engine(std::string_view name) {
  Dl_info engine{};
  dladdr(reinterpret_cast<void*>(&beside_engine), &engine);
  const std::string own = engine.dli_fname;
  return own.substr(0, own.rfind('/') + 1).append(name);
}

bool is_installed(const std::string& path) { return access(path.c_str(), F_OK) == 0; }

const void* call_plugin(const std::string& path, const char* symbol, bool is_global,
                        std::string_view what, std::string_view way_out) {
  void* library = dlopen(path.c_str(), RTLD_NOW | (is_global ? RTLD_GLOBAL : RTLD_LOCAL));
  void* entry = library == nullptr ? nullptr : dlsym(library, symbol);
  if (entry == nullptr) fail<OptionError>("Cannot load {}: {}. {}", what, dlerror(), way_out);
  return reinterpret_cast<const void* (*)()>(entry)();
}

void check_plugin_release(const std::string& path, std::string_view release) {
  if (release == HEADRACE_VERSION) return;
  fail<OptionError>("{} is from Headrace {}. Install Headrace again.", path, release);
}

}  // namespace headrace
