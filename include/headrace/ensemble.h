// Several models as one.
#pragma once

#include <vector>

#include "headrace/model.h"

namespace headrace {

/// A model that gives the mean of the values, or of the probabilities, of `models`. They may be of
/// any learners, and differ in their features and classes. Ensembles among them add their members.
/// `weights` holds one for each model, or none if all count alike.
///
/// Throws an OptionError if they differ in their label, task or workflow.
Model ensemble(const std::vector<Model>& models, const std::vector<double>& weights = {});

}  // namespace headrace
