// A ModelInfo as bytes, for a model that is stored inside something else.
#pragma once

#include "model/predictor.h"

namespace headrace {

void write_info(ByteWriter& out, const ModelInfo& info);
/// Throws SnapshotError.
ModelInfo read_info(ByteReader& in);

}  // namespace headrace
