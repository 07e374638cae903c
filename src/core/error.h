// Throwing for bad input, and aborting for our own bugs.
#pragma once

#include <fmt/core.h>

#include <utility>

#include "headrace/error.h"

namespace headrace {

template <class E, class... Args>
[[noreturn]] void fail(fmt::format_string<Args...> format, Args&&... args) {
  throw E(fmt::format(format, std::forward<Args>(args)...));
}

[[noreturn]] void abort_on_bug(const char* condition, const char* file, int line);

}  // namespace headrace

/// States an invariant. No input may be able to break it.
#define HEADRACE_CHECK(condition) \
  ((condition) ? void() : ::headrace::abort_on_bug(#condition, __FILE__, __LINE__))
