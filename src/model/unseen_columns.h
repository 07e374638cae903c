// Columns whose values have changed their spelling since training, as ids do that lose their zeros.
#pragma once

#include "model/predictor.h"

namespace headrace {

/// Looks at the start of the first and the last piece. Warns of a column whose numbers the
/// predictor knows only with other leading zeros, or in which it knows no value at all. `source`
/// must be prepared and loaded, and the predictor's tables open.
void warn_of_unseen_columns(Context& context, const Predictor& predictor, Source& source);

}  // namespace headrace
