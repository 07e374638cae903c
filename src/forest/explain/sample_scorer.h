#pragma once

#include "model/sample.h"

namespace headrace {

/// The bits of `score_few`. A random forest's own keeps every tree that it has visited resident,
/// which suits serving but not a budget, so this takes its trees one at a time.
SampleScorer sample_scorer(const Predictor& predictor);

}  // namespace headrace
