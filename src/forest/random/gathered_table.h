// Copies every rank's rows to every other, so that each can grow whole trees.
#pragma once

#include "forest/labelled_rows.h"

namespace headrace {

/// All ranks call it with their own share. The result is on scratch, unless it is small.
LabelledRows gather_table(Context& context, const LabelledRows& own, uint64_t all_rows);

}  // namespace headrace
