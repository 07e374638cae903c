// What flows along an edge of the graph: columns of a frame, under their names there.
#pragma once

#include <nlohmann/json.hpp>
#include <set>

#include "features/workflow/frame.h"

namespace headrace {

struct NamedColumn {
  std::string name;
  /// In the frame.
  size_t index = 0;
  std::set<std::string> tags;
  Json properties = Json::object();
};

using NamedColumns = std::vector<NamedColumn>;

struct Selection {
  Frame* frame = nullptr;
  /// With distinct names.
  NamedColumns columns;
  /// Indexes into `columns`. Each column is in one group or more.
  std::vector<std::vector<size_t>> groups;

  const NamedColumn* find(std::string_view name) const;
  std::vector<std::string> names() const;
  /// Throws a DataError if a name stands for another column already.
  void add_group(const NamedColumns& group);
  NamedColumns group(size_t index) const;
  /// Moves the columns to `rows`, which must be a choice of this frame's.
  void carry_to(Frame& rows);
};

/// Carries all to the rows of one of them. Throws a DataError if none has a choice of the others'.
void align(const std::vector<Selection*>& selections);

/// Shows columns of a frame, which must outlive it, as a table of their own.
class NamedView : public ForwardingSource {
 public:
  NamedView(Frame& frame, NamedColumns columns);

  const std::vector<std::string>& names() override { return names_; }
  const std::vector<Column>& schema() const override { return schema_; }
  uint64_t fingerprint() override { return frame_.fingerprint(); }
  TypePointer native_type(size_t i) const override {
    return frame_.native_type(columns_.at(i).index);
  }
  bool may_hold_nulls(size_t i) const override {
    return frame_.may_hold_nulls(columns_.at(i).index);
  }
  bool has_tag(size_t i, std::string_view tag) const override {
    return columns_.at(i).tags.contains(std::string(tag));
  }
  size_t reader_bytes(std::span<const ColumnRequest> columns) const override {
    return frame_.reader_bytes(in_frame(columns));
  }
  std::unique_ptr<BatchReader> read_using(
      size_t piece, std::span<const ColumnRequest> columns,
      const std::shared_ptr<RecyclingPool>& pool) const override;

  std::vector<ColumnRequest> in_frame(std::span<const ColumnRequest> columns) const;

 protected:
  Frame& inner() const override { return frame_; }

 private:
  Frame& frame_;
  NamedColumns columns_;
  std::vector<std::string> names_;
  std::vector<Column> schema_;
};

/// For each column, in its own type.
std::vector<ColumnRequest> requests_for(const NamedColumns& columns);

}  // namespace headrace
