// A workflow as parts of a Snapshot: its own, or a model's.
#pragma once

#include <functional>
#include <string>

#include "headrace/workflow.h"
#include "runtime/snapshot.h"

namespace headrace {

constexpr SnapshotKind kWorkflowKind{.name = "workflow", .version = 1};

/// Throws an OptionError if the workflow needs a `fit` to take in its tables.
void write_workflow(const Workflow& workflow, const AppendToPart& append);
/// Warns of the functions that are left out.
void warn_of_functions(const Workflow& workflow, const Resources& resources);

bool has_workflow(const Snapshot& snapshot);
/// Keeps a local snapshot's files open, and copies those of one that `is_remote` to scratch.
Workflow read_workflow(const Snapshot& snapshot, bool is_remote);

}  // namespace headrace
