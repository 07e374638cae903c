// Which instruction set the kernels use.
#pragma once

#include <string_view>

namespace headrace {

/// Caps the kernels of the whole process at "scalar", "avx2" or "avx512". Not thread-safe.
void cap_simd(std::string_view name);

/// Applies HEADRACE_SIMD the first time that it is called.
void cap_simd_from_environment();

/// The instruction set in use, by one of the three names.
std::string_view simd_name();

}  // namespace headrace
