// Columns whose values have changed their spelling since training, as ids do that lose their zeros.
#pragma once

#include "model/predictor.h"

namespace headrace {

/// Warns of each column in which the predictor knows no value at the start of the first piece, nor
/// of the last. `source` must be prepared and loaded.
void warn_of_unseen_columns(Context& context, const Predictor& predictor, Source& source);

}  // namespace headrace
