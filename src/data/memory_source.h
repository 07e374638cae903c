// A table that is already in memory, as Arrow batches.
#pragma once

#include <memory>

#include "data/source.h"

namespace headrace {

/// Takes over `stream`, reads it to its end and releases it.
std::shared_ptr<Source> make_memory_source(ArrowArrayStream* stream);

}  // namespace headrace
