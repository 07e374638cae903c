// A workflow as a model applies it.
#pragma once

#include <string>
#include <vector>

#include "headrace/workflow.h"

namespace headrace {

class Context;

/// `Workflow::transform`, which warns if rows may see their own labels.
Dataset transform_for_training(const Workflow& workflow, const Dataset& data,
                               const Resources& resources);

struct ServedRows {
  /// The outputs that were asked for.
  Dataset outputs;
  /// In the same rows, the columns to keep: the data's or, failing that, the workflow's.
  Dataset kept;
};

/// Needs only those columns of `data` that `outputs` and `kept` do. With `keeps_rows` it gives a
/// row for each row, if the workflow allows that.
ServedRows serve(Context& context, const Workflow& workflow, const Dataset& data,
                 const std::vector<std::string>& outputs, const std::vector<std::string>& kept,
                 bool keeps_rows);

/// The columns of the data that `serve` needs for `outputs`, sorted. Throws an OptionError if the
/// workflow is not fitted, or lacks one of them.
std::vector<std::string> inputs_for(const Workflow& workflow,
                                    const std::vector<std::string>& outputs);

}  // namespace headrace
