#include "features/workflow/selection.h"

#include <algorithm>

#include "data/convert.h"

namespace headrace {
namespace {

// Gives batches the names of the view, since consumers of Arrow streams may compare them.
class RenamingReader final : public BatchReader {
 public:
  RenamingReader(const Source& view, std::span<const ColumnRequest> columns,
                 std::unique_ptr<BatchReader> reader)
      : view_(view), columns_(columns.begin(), columns.end()), reader_(std::move(reader)) {}

  std::optional<Batch> next() override {
    const std::optional<Batch> batch = reader_->next();
    if (!batch) return std::nullopt;
    return make_batch(view_, columns_, columns_of(*batch, 0, columns_.size()), batch->piece,
                      batch->first_row, batch->rows());
  }

 private:
  const Source& view_;
  std::vector<ColumnRequest> columns_;
  std::unique_ptr<BatchReader> reader_;
};

}  // namespace

const NamedColumn* Selection::find(std::string_view name) const {
  const auto found = std::ranges::find(columns, name, &NamedColumn::name);
  return found == columns.end() ? nullptr : &*found;
}

std::vector<std::string> Selection::names() const {
  std::vector<std::string> all;
  for (const NamedColumn& column : columns) all.push_back(column.name);
  return all;
}

void Selection::add_group(const NamedColumns& group) {
  std::vector<size_t> members;
  for (const NamedColumn& column : group) {
    const size_t place =
        std::ranges::find(columns, column.name, &NamedColumn::name) - columns.begin();
    if (place == columns.size()) columns.push_back(column);
    if (columns[place].index != column.index) {
      fail<DataError>(
          "The workflow has two columns named {}. Add a Rename to one of them, as in >> "
          "ops.Rename(postfix=\"_2\").",
          quote(column.name));
    }
    columns[place].tags.insert(column.tags.begin(), column.tags.end());
    columns[place].properties.update(column.properties);
    members.push_back(place);
  }
  if (!members.empty() && std::ranges::count(groups, members) == 0)
    groups.push_back(std::move(members));
}

NamedColumns Selection::group(size_t index) const {
  NamedColumns members;
  for (const size_t place : groups.at(index)) members.push_back(columns[place]);
  return members;
}

void Selection::carry_to(Frame& rows) {
  for (NamedColumn& column : columns) column.index = rows.carry(*frame, column.index).value();
  frame = &rows;
}

void align(const std::vector<Selection*>& selections) {
  const Selection* deepest = selections.at(0);
  for (const Selection* each : selections) {
    if (each->frame->is_choice_of(*deepest->frame)) deepest = each;
  }
  Frame& rows = *deepest->frame;
  for (Selection* each : selections) {
    if (!rows.is_choice_of(*each->frame)) {
      fail<DataError>(
          "The columns {} and {} do not have the same rows, since a Groupby, or filters or joins "
          "of their own, "
          "come before them. Put all of them through that operator.",
          quote_list(each->names(), 3), quote_list(deepest->names(), 3));
    }
    each->carry_to(rows);
  }
}

NamedView::NamedView(Frame& frame, NamedColumns columns)
    : frame_(frame), columns_(std::move(columns)) {
  for (const NamedColumn& column : columns_) {
    names_.push_back(column.name);
    schema_.push_back({column.name, frame.schema()[column.index].type});
  }
}

std::unique_ptr<BatchReader> NamedView::read_using(
    size_t piece, std::span<const ColumnRequest> columns,
    const std::shared_ptr<RecyclingPool>& pool) const {
  check_readable(*this, columns);
  return std::make_unique<RenamingReader>(*this, columns,
                                          frame_.read_using(piece, in_frame(columns), pool));
}

std::vector<ColumnRequest> NamedView::in_frame(std::span<const ColumnRequest> columns) const {
  std::vector<ColumnRequest> requests(columns.begin(), columns.end());
  for (ColumnRequest& request : requests) request.index = columns_.at(request.index).index;
  return requests;
}

std::vector<ColumnRequest> requests_for(const NamedColumns& columns) {
  std::vector<ColumnRequest> requests;
  for (const NamedColumn& column : columns) requests.push_back({column.index});
  return requests;
}

}  // namespace headrace
