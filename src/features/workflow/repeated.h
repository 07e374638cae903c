// Shows each row of a frame as often as one of its columns says: for filters, and for joins.
#pragma once

#include "features/workflow/frame.h"

namespace headrace {

/// `times` is an int32 or boolean column, in which null is 0. The column `copy`, if there is one,
/// reads as the int32 number of each row among its copies. `frame` must outlive the source.
std::shared_ptr<Source> repeat_rows(Frame& frame, size_t times, std::optional<size_t> copy);

}  // namespace headrace
