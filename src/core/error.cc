#include "core/error.h"

#include <cstdio>
#include <cstdlib>

namespace headrace {

void abort_on_bug(const char* condition, const char* file, int line) {
  fmt::print(stderr, "Headrace has a bug: '{}' does not hold at {}:{}. Please report it.\n",
             condition, file, line);
  std::abort();
}

}  // namespace headrace
