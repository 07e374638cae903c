// Records in this process: an index in memory, over rows that may spill.
#pragma once

#include <memory>

#include "embedding/backend.h"
#include "embedding/record_format.h"
#include "runtime/context.h"

namespace headrace {

/// `context` must outlive it.
std::unique_ptr<Backend> make_local_backend(Context& context, const RecordFormat& format);

}  // namespace headrace
