// All that an operator sees and does while a workflow is bound.
#pragma once

#include "features/workflow/op_kind.h"
#include "features/workflow/plan.h"

namespace headrace {

/// What a column must hold. Booleans, dates and timestamps count as numbers.
enum class Wanted : uint8_t { kValues, kNumbers, kText, kTimes };
enum class Lists : uint8_t { kNo, kToo, kOnly };

using ItemKernel = std::function<ArrayPointer(const ArrayPointer& items, arrow::MemoryPool* pool)>;

/// Kernels outlive it, so they capture by value. They do not run while one of their tables is null.
class OpScope {
 public:
  OpScope(Plan& plan, size_t node, Selection input);

  const Json& option(const char* name) const { return node_.at("options").at(name); }
  std::string text(const char* name) const { return option(name).is_null() ? "" : option(name); }
  /// For an option "by column". Null if it has nothing for `column`.
  Json option_for(const char* name, const std::string& column) const;
  /// Refuses such an option if it names what is none of `columns`.
  void check_names_in(const char* name, const std::vector<std::string>& columns) const;
  const Json& node() const { return node_; }
  /// For what needs no more than footers.
  Context& context() const { return *plan_.context_; }

  Frame& frame() const { return *input_.frame; }
  const Selection& input() const { return input_; }
  const NamedColumns& columns() const { return input_.columns; }
  std::vector<NamedColumns> groups() const;
  /// Looks in the input, and then in the data.
  NamedColumn find(const std::string& name, std::string_view role);
  /// For an option of the type "columns".
  NamedColumns columns_in(const char* name);
  TypePointer type(const NamedColumn& column) const { return frame().native_type(column.index); }
  bool may_be_missing(const NamedColumn& column) const {
    return frame().may_hold_nulls(column.index) || is_list(*type(column));
  }

  /// Throws a DataError unless the column has such a type.
  void require(const NamedColumn& column, Wanted wanted, Lists lists = Lists::kNo) const;
  /// Throws a DataError. `problem` follows the operator's name.
  [[noreturn]] void refuse(std::string_view problem) const;

  /// These give null until the table is there.
  TablePointer learn(const std::string& name, Tally tally, Lesson::Finish finish);
  /// `run` may read the columns `needs`, once it has prepared the frame and loaded them.
  TablePointer probe(const std::string& name, const std::vector<ColumnRequest>& needs,
                     std::function<TablePointer(Context&)> run);
  TablePointer import(const std::string& name, std::function<TablePointer(Context&, Source&)> run);
  /// What `learn`, `remember` or `import` has under that name, if anything.
  TablePointer known(Origin origin, const std::string& name) const;
  /// Keeps the first `note` that it is given under that name.
  TablePointer remember(const std::string& name, Json note);
  bool has_table(const std::string& name) const;
  /// The table that is yet to be imported, prepared.
  Source& given_table(const std::string& name) const;
  /// What `Op::by_column` says, or has said.
  Json answer_for(const std::string& column);
  BatchFunction function() const;
  /// `write` runs on rank 0, when a fit has ended.
  void after_fit(std::function<void(Context&)> write) {
    plan_.writers_.push_back(std::move(write));
  }

  bool is_fitted() const { return plan_.state_.is_fitted(); }
  /// Whether the data is that of `fit`, as far as the columns of `tally` tell.
  bool is_training(const Tally& tally) {
    return plan_.is_training(frame().lineage(tally.columns()));
  }
  /// Whether the operator should leave out no row.
  bool keeps_rows() const { return plan_.options_.keeps_rows; }
  void relate_rows() { plan_.relates_rows_ = true; }

  NamedColumn add(Computation computation, const NewColumn& column);
  NamedColumns add_all(Computation computation, const std::vector<NewColumn>& columns);
  /// `from` with `kernel` applied to its values, or to the items of its lists.
  NamedColumn map(const NamedColumn& from, const TypePointer& item_type, bool may_hold_nulls,
                  ItemKernel kernel, std::vector<TablePointer> tables = {});
  /// A column with a key for each value, item or tuple.
  ColumnRequest add_keys(const NamedColumns& parts, const KeyCoding& coding,
                         bool needs_all = false);
  /// Likewise with its uint64 hash.
  NamedColumn add_hashes(const NamedColumns& parts);
  /// That of `table`, or one that suits `parts` if there is no table yet.
  KeyCoding coding_for(const NamedColumns& parts, const TablePointer& table) const;

  /// From here on the input has each row as often as `times` says. See `repeat_rows`.
  void repeat(const NamedColumn& times, NamedColumn* copy = nullptr);
  /// From here on the rows are those of `source`, which makes them from the columns `needs`.
  void replace_rows(std::shared_ptr<Source> source, std::vector<ColumnRequest> needs);

  void give(const NamedColumn& column) { given_.push_back(column); }
  /// With the tags and properties of ids below `cardinality`, which is 0 if it is not known yet.
  void give_ids(NamedColumn column, uint64_t cardinality);
  void give_measure(NamedColumn column);
  void give_input() { given_.insert(given_.end(), columns().begin(), columns().end()); }
  Selection output() const;

 private:
  std::string name() const { return node_["name"]; }
  TablePointer wait();

  Plan& plan_;
  size_t number_;
  const Json& node_;
  Selection input_;
  std::map<std::string, Selection> arguments_;
  NamedColumns given_;
};

/// "a_b"
std::string joined_names(const NamedColumns& columns, std::string_view separator);

}  // namespace headrace
