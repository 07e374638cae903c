// Arrow reports failure by value, and the engine by throwing.
#pragma once

#include <arrow/result.h>

#include "core/error.h"
#include "core/text.h"

namespace headrace {

/// `action` completes "Cannot ...".
inline void check(const arrow::Status& status, std::string_view action) {
  if (status.ok()) return;
  if (status.IsOutOfMemory()) {
    fail<ResourceError>("Cannot {}: {}. Set memory to less than the machine has free.", action,
                        status.message());
  }
  fail<DataError>("Cannot {}: {}.", action, printable(status.message()));
}

template <class T>
T check(arrow::Result<T> result, std::string_view action) {
  check(result.status(), action);
  return result.MoveValueUnsafe();
}

}  // namespace headrace
