// Measuring a forest on rows that it has not learned from.
#pragma once

#include "forest/labelled_rows.h"
#include "model/metrics.h"

namespace headrace {

/// For every Evaluator that training uses: of validation, of a fold, or out of bag.
constexpr int kJudgingScoreBits = 16;

/// Shows `evaluator` the rows of `table` that are held out, or all if it has no such flags.
/// `scores` is shaped [outputs, rows]. A table with groups must be sorted by them.
void show_scores(Tiler& tiler, const LabelledRows& table, const BlockStore& scores, size_t outputs,
                 Evaluator& evaluator);

}  // namespace headrace
