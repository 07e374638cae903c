// The writers. Each holds one tree at a time, advances the progress by trees, and leaves its
// outputs to be committed. What a format cannot hold is an OptionError.
#pragma once

#include "data/output.h"
#include "forest/explain/forest_view.h"

namespace headrace {

/// `table` gets the JSON that says how to make each of LightGBM's columns.
void write_lightgbm(Context& context, const ForestView& forest, Output& text, Output& table);

void write_onnx(Context& context, const ForestView& forest, Output& output);

}  // namespace headrace
