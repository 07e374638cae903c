#include <cstdlib>

#include "core/error.h"
#include "core/simd.h"
#include "core/text.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "core/simd_kernels.cc"
#include <hwy/foreach_target.h>  // Must precede highway.h.
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace headrace::HWY_NAMESPACE {

// Better targets have lower numbers.
const char* simd_name_impl() {
  return HWY_TARGET <= HWY_AVX3 ? "avx512" : HWY_TARGET == HWY_AVX2 ? "avx2" : "scalar";
}

}  // namespace headrace::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace headrace {
HWY_EXPORT(simd_name_impl);

void cap_simd(std::string_view name) {
  if (name != "scalar" && name != "avx2" && name != "avx512") {
    fail<OptionError>("HEADRACE_SIMD is {}, but must be scalar, avx2 or avx512.", quote(name));
  }
  const int64_t best = name == "scalar" ? HWY_EMU128 : name == "avx2" ? HWY_AVX2 : 1;
  hwy::DisableTargets(best - 1);
}

void cap_simd_from_environment() {
  [[maybe_unused]] static const bool kApplied = [] {
    const char* name = std::getenv("HEADRACE_SIMD");
    if (name != nullptr && *name != '\0') cap_simd(name);
    simd_name();  // Chooses the target now, before there are threads to race for it.
    return true;
  }();
}

std::string_view simd_name() { return HWY_DYNAMIC_DISPATCH(simd_name_impl)(); }

}  // namespace headrace
#endif
