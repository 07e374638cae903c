// Libraries that the engine loads when it needs them, so that it runs without what they link to.
#pragma once

#include <string>
#include <string_view>

namespace headrace {

/// The path of a file in the folder of the engine's own library.
std::string beside_engine(std::string_view name);
bool is_installed(const std::string& path);

/// Loads the library for good, and returns what its function `symbol` does. If it `is_global`,
/// later libraries see its symbols. Throws an OptionError that names `what` and gives the
/// `way_out`.
const void* call_plugin(const std::string& path, const char* symbol, bool is_global,
                        std::string_view what, std::string_view way_out);

/// Throws an OptionError unless `release` is the engine's.
void check_plugin_release(const std::string& path, std::string_view release);

}  // namespace headrace
