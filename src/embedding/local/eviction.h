// Which keys go. It depends only on their usage and their codes, and never on their ids.
#pragma once

#include <cstdint>

#include "embedding/local/key_set.h"

namespace headrace {

/// Applies `max_age` and `max_size`, at the end of the call that set the clock to `clock`.
void evict(Call& call, const EmbeddingOptions& options, uint64_t clock, KeySet& keys,
           const Reserve& reserve);

}  // namespace headrace
