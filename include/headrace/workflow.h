// Feature engineering as a graph of operators, fitted and applied inside the memory budget.
//
//   const Graph ids = Graph({"user", "item"}) >> Op{"Categorify", R"({"freq_threshold": 5})"};
//   const Workflow workflow = Workflow(ids + Graph({"label"})).fit(data);
//   workflow.transform(data).to_parquet("ready");
#pragma once

#include <functional>
#include <initializer_list>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "headrace/dataset.h"
#include "headrace/expression.h"
#include "headrace/resources.h"

namespace headrace {

struct Op;
struct WorkflowState;

/// Fills `out` with one column that has a row for each of `in`, which it takes over. `column` is
/// the one of `in` that LambdaOp asks about; Filter gives none. Several threads may call it at
/// once.
using BatchFunction =
    std::function<void(ArrowArrayStream* in, std::optional<size_t> column, ArrowArrayStream* out)>;

/// Some columns, and how they come about. Immutable and cheap to copy.
class Graph {
 public:
  using Groups = std::vector<std::vector<std::string>>;

  /// Columns of the data, by names or patterns.
  explicit Graph(std::initializer_list<std::string> columns);
  /// Likewise, in groups that operators such as HashedCross take together.
  static Graph of_groups(const Groups& groups);

  Graph operator>>(const Op& op) const;
  Graph operator+(const Graph& other) const;
  /// Without the columns that have the names of `other`'s.
  Graph operator-(const Graph& other) const;
  Graph without(const std::vector<std::string>& columns) const;
  /// The columns that `groups` name, and then those that have one of `tags`.
  Graph select(const Groups& groups, const std::vector<std::string>& tags = {}) const;

  /// For the engine.
  struct Vertex;
  explicit Graph(std::shared_ptr<const Vertex> vertex) : vertex_(std::move(vertex)) {}
  const Vertex& vertex() const { return *vertex_; }

 private:
  std::shared_ptr<const Vertex> vertex_;
};

/// An operator of docs/operators.md. What is no plain value goes by the name of its argument.
struct Op {
  std::string name;
  /// A JSON object.
  std::string options = "{}";
  std::vector<std::pair<std::string, Expression>> expressions;
  /// Categorify's are "vocabs:" and the column's name.
  std::map<std::string, Dataset> tables;
  /// Parts of the graph, for arguments that otherwise name columns.
  std::map<std::string, Graph> columns;
  /// Only its name is saved, for `Workflow::with_functions`.
  BatchFunction function;
  std::string function_name = "function";
  /// For Rename and Bucketize: gives the answer for a column, as JSON.
  std::function<std::string(const std::string& column)> by_column;
};

struct TransformOptions {
  /// Whether TargetEncoding leaves out each row's fold. By default it does for the fitted data.
  std::optional<bool> training;
};

/// Immutable, cheap to copy, and safe to use from several threads.
class Workflow {
 public:
  explicit Workflow(const Graph& graph);

  /// Throws SnapshotError if the folder holds no intact workflow.
  static Workflow load(const std::string& path);
  /// Writes a folder. A crash or an error leaves the workflow that was there before, or this one.
  /// Warns of the functions that it leaves out.
  void save(const std::string& path, const Resources& resources = {}) const;

  /// Learns from `data`. Wrong names and types are refused before any row is read. The same rows
  /// give the same workflow, whatever the resources.
  [[nodiscard]] Workflow fit(const Dataset& data, const TrainResources& resources = {}) const;
  /// Only checks the names and types, after which `describe` has the columns.
  [[nodiscard]] Workflow fit_schema(const Dataset& data, const Resources& resources = {}) const;
  bool is_fitted() const;

  /// A view that computes the columns when they are read.
  Dataset transform(const Dataset& data, const TransformOptions& options = {},
                    const Resources& resources = {}) const;

  /// Without the outputs that need these columns of the data.
  [[nodiscard]] Workflow without_inputs(const std::vector<std::string>& columns) const;
  /// Without what `fit` has learned.
  [[nodiscard]] Workflow without_statistics() const;
  /// The names of the functions that it calls, and a way to give them back after `load`.
  std::vector<std::string> functions() const;
  [[nodiscard]] Workflow with_functions(
      const std::map<std::string, BatchFunction>& functions) const;

  /// A JSON object, as `headrace inspect --json` prints it.
  std::string describe() const;

  /// For the engine.
  explicit Workflow(std::shared_ptr<const WorkflowState> state) : state_(std::move(state)) {}
  const WorkflowState& state() const { return *state_; }

 private:
  std::shared_ptr<const WorkflowState> state_;
};

}  // namespace headrace
