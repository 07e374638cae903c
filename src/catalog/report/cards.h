// The charts that a report draws from a sample of the data. Each function returns HTML.
#pragma once

#include <string>
#include <vector>

#include "model/sample.h"

namespace headrace {

/// The classes that get a line each: the second of two, or else the commonest few, in order.
std::vector<size_t> charted_classes(const RowSample& sample);

/// How predictions compare with labels, in the charts that suit the task.
std::string fit_cards(const RowSample& sample);

/// Partial dependence on the first few of `ranked` that are numbers or categories.
std::string dependence_cards(const RowSample& sample, const Importances& ranked);

}  // namespace headrace
