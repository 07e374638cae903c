// A workflow that is bound to a table: checked against its names and types, and turned into frames.
// It lists what has yet to be learned. Once some of that is known, the workflow is bound again.
#pragma once

#include <mutex>

#include "features/workflow/selection.h"
#include "features/workflow/state.h"
#include "features/workflow/tally.h"

namespace headrace {

/// A table that comes from counting the rows of a frame. Lessons finish on several threads at once.
struct Lesson {
  using Finish = std::function<TablePointer(Context& context, const Tally& tally, const Blob& run,
                                            size_t sorter_bytes)>;

  std::string id;
  Frame* frame = nullptr;
  Tally tally;
  Finish finish;
};

/// A table that takes other work, such as reading what an operator was given.
struct Errand {
  std::string id;
  std::function<TablePointer(Context&)> run;
};

struct BindOptions {
  bool is_fitting = false;
  /// As in TransformOptions.
  std::optional<bool> training;
  /// Skips what drops rows.
  bool keeps_rows = false;
};

class Plan {
 public:
  /// Refuses wrong names before it prepares `data`, and wrong types before it reads any more.
  static std::shared_ptr<Plan> check(Context& context, WorkflowState state,
                                     std::shared_ptr<Source> data, const BindOptions& options);
  /// Also runs the errands.
  static std::shared_ptr<Plan> make(Context& context, WorkflowState state,
                                    std::shared_ptr<Source> data, const BindOptions& options);

  /// Use the above. `context` need last only for this call.
  Plan(Context& context, WorkflowState state, std::shared_ptr<Source> data,
       const BindOptions& options, bool has_types);

  /// With the notes that binding has added.
  const WorkflowState& state() const { return state_; }
  /// Without what needs a removed input.
  const Selection& output() const { return output_; }
  /// Those that can be counted now.
  const std::vector<Lesson>& lessons() const { return lessons_; }
  /// The first operator that lacks a table, or nothing.
  const std::string& waiting_op() const { return waiting_op_; }
  /// Whether a row's output depends on the rows around it, or there can be more rows than before.
  bool relates_rows() const { return relates_rows_; }
  /// Whether an operator has folds, and does not take the data for the rows of `fit`.
  bool skips_folds() const { return !folded_roots_.empty() && options_.training == false; }
  const std::vector<std::string>& data_names() const { return data_->names(); }

  /// The column of the data, in the rows of `frame`, if those are a choice of the data's.
  std::optional<NamedColumn> data_column(const std::string& name, Frame& frame);
  /// A column of the data that `column` needs and that is not there, or nothing.
  std::optional<std::string> lacking_input(const NamedColumn& column) const;

  /// The state, with the `inputs` and `columns` of this plan.
  WorkflowState described() const;
  /// For `WorkflowState::fit`.
  Json identify_data(Context& context) const;
  /// Writes the files that operators were asked for.
  void write_files(Context& context) const;

  /// Held while the frames are prepared or loaded.
  std::mutex& mutex() { return mutex_; }

 private:
  friend class OpScope;

  Selection bind(size_t node);
  Selection bind_columns(size_t node);
  /// `role` starts the error for a name that the data lacks.
  NamedColumn root(const std::string& name, std::string_view role);
  size_t add_root(const std::string& name, size_t index);
  bool is_training(const Lineage& folded);

  Context* context_;
  WorkflowState state_;
  std::shared_ptr<Source> data_;
  BindOptions options_;
  bool has_types_;
  std::deque<Frame> frames_;
  std::map<std::string, size_t> roots_;
  std::set<std::string> absent_;
  Json inputs_ = Json::object();
  std::vector<Selection> selections_;
  Selection output_;
  std::vector<Lesson> lessons_;
  std::vector<Errand> errands_;
  std::vector<std::function<void(Context&)>> writers_;
  std::string waiting_op_;
  bool relates_rows_ = false;
  std::set<std::string> folded_roots_;
  std::mutex mutex_;
};

}  // namespace headrace
