// Finds a GPU by its name, through the plug-in of a build with HEADRACE_CUDA.
#pragma once

#include <string_view>

#include "device/device.h"

namespace headrace {

bool has_cuda_plugin();

/// Null for "cpu" or nothing. "cuda" is the calling thread's current GPU, and "cuda:1" the second.
/// Throws an OptionError for another name or without the plug-in, and a ResourceError without the
/// GPU.
Device* find_device(std::string_view name);

/// What the plug-in's function of that name returns. A device must have been found.
const void* call_cuda_plugin(const char* symbol);

/// The bytes of a `device_memory`, which needs a `device`.
size_t parse_device_memory(std::string_view text, const Device* device);

}  // namespace headrace
