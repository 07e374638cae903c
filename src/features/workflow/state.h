// What a Workflow is: its graph as plain data, and what it has learned. docs/formats.md has the
// stored form.
#pragma once

#include <map>
#include <set>

#include "features/workflow/key_table.h"
#include "features/workflow/stored.h"
#include "headrace/workflow.h"

namespace headrace {

/// What an operator was given that is not stored.
struct Attachments {
  std::map<std::string, Dataset> tables;
  BatchFunction function;
  std::function<std::string(const std::string& column)> by_column;
};

/// Where a table comes from: the data of `fit`, or the Attachments.
enum class Origin : uint8_t { kLearned, kGiven };

struct WorkflowState {
  /// Each node comes after its inputs, and the last gives the output.
  Json nodes = Json::array();
  std::map<size_t, Attachments> attachments;
  /// Columns of the data whose outputs are left out.
  std::set<std::string> removed;

  /// Null until the workflow has met data: {name: {type, is_list}} for the columns that it names,
  /// and [{name, type, is_list, tags, properties, inputs}] for those that it gives.
  Json inputs;
  Json columns;
  /// Null until it is fitted: {rows, digests: {name: digest of the first values}}.
  Json fit;
  /// By `table_id`.
  std::map<std::string, TablePointer> tables;

  bool is_fitted() const { return !fit.is_null(); }
  /// Without what `fit` has learned, nor what it can take from the Attachments again.
  WorkflowState forgetting() const;
  /// Of all that is stored.
  uint64_t fingerprint() const;
  /// For each node that calls a function, its name.
  std::map<size_t, std::string> functions() const;
};

std::string table_id(size_t node, Origin origin, std::string_view name);

/// Fills in the `nodes` and the `attachments`.
WorkflowState state_of(const Graph& graph);
Expression expression_from_json(const Json& json);

/// Unlike `write_workflow`, it takes a workflow whose tables are yet to be read.
void write_state(const WorkflowState& state, const AppendToPart& append);
WorkflowState read_state(const Snapshot& snapshot, bool is_remote);

}  // namespace headrace
