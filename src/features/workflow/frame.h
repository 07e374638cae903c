// A source with the rows of another, whose columns are taken from that or computed from its own.
// A bound workflow is a tree of these, with a new one wherever the rows change.
#pragma once

#include <deque>
#include <functional>
#include <map>
#include <set>

#include "core/budget.h"
#include "data/forwarding_source.h"
#include "features/workflow/arrays.h"

namespace headrace {

class KeyTable;

/// Gets its inputs as the columns of a batch. Must be thread-safe.
using Kernel = std::function<Arrays(const Batch& in, arrow::MemoryPool* pool)>;

struct Computation {
  /// Only a lone input may be coded. `run` then gets each dictionary once, in place of the rows.
  std::vector<ColumnRequest> inputs;
  Kernel run;
  /// A null one is not fitted yet.
  std::vector<std::shared_ptr<const KeyTable>> tables;
  /// For a batch, beside outputs that are about as large as the inputs.
  size_t extra_bytes = 0;
  /// Work over all rows of `whole_inputs`, which is done once before any batch.
  std::function<void(Context&)> precompute;
  std::vector<ColumnRequest> whole_inputs;
};

struct NewColumn {
  std::string name;
  TypePointer type;
  bool may_hold_nulls = true;
};

/// What a column or some rows depend on.
struct Lineage {
  /// Columns of the data.
  std::set<std::string> roots;
  /// Whether something has to be fitted before it can be read.
  bool is_pending = false;

  void add(const Lineage& other);
};

/// Columns are added before any is read. Their names serve only in messages.
class Frame final : public ForwardingSource {
 public:
  explicit Frame(std::shared_ptr<Source> data) : base_(std::move(data)) {}
  /// `base` makes its rows from `parent`, deciding by the columns `needs`. If it `shows_parent`,
  /// it has all the columns of that.
  Frame(std::shared_ptr<Source> base, Frame& parent, std::vector<ColumnRequest> needs,
        bool shows_parent);

  size_t add_base(size_t index, NewColumn column, ColumnType type, Lineage lineage);
  /// A column that cannot be read, since the data lacks it.
  size_t add_absent(const std::string& name);
  /// Returns the first of the columns.
  size_t add_computed(Computation computation, const std::vector<NewColumn>& outputs);
  /// That column of `from`, in the rows of this frame, if these are a choice of those.
  std::optional<size_t> carry(const Frame& from, size_t index);
  bool is_choice_of(const Frame& other) const;

  const Lineage& lineage() const { return lineage_; }
  const Lineage& lineage(size_t index) const { return columns_.at(index).lineage; }
  Lineage lineage(std::span<const ColumnRequest> columns) const;

  /// Loads the tables that these columns need, and precomputes. The frame must be prepared.
  Reservation load_columns(Context& context, std::span<const ColumnRequest> columns) const;

  const std::vector<std::string>& names() override { return names_; }
  const std::vector<Column>& schema() const override { return schema_; }
  uint64_t fingerprint() override { return base_->fingerprint(); }
  size_t least_memory() override;
  void prepare(Context& context) override;
  TypePointer native_type(size_t index) const override { return columns_.at(index).type; }
  bool may_hold_nulls(size_t index) const override { return columns_.at(index).may_hold_nulls; }
  bool has_tag(size_t /*index*/, std::string_view /*tag*/) const override { return false; }
  std::string remark(size_t /*index*/) const override { return ""; }
  std::vector<std::string> warnings(std::span<const ColumnRequest> /*columns*/) const override {
    return {};
  }
  size_t reader_bytes(std::span<const ColumnRequest> columns) const override;
  std::unique_ptr<BatchReader> read_using(
      size_t piece, std::span<const ColumnRequest> columns,
      const std::shared_ptr<RecyclingPool>& pool) const override;

 private:
  struct Made {
    Computation computation;
    size_t first = 0;
    size_t count = 0;
    mutable bool is_precomputed = false;
  };
  struct Entry : NewColumn {
    std::optional<size_t> base;
    const Made* made = nullptr;
    Lineage lineage;
  };
  class Program;
  class Reader;

  Source& inner() const override { return *base_; }
  size_t add(Entry entry, ColumnType type);
  void collect(size_t index, std::vector<const Made*>& found) const;
  void collect_for_rows(std::vector<const Made*>& found) const;

  std::shared_ptr<Source> base_;
  Frame* parent_ = nullptr;
  std::vector<ColumnRequest> needs_;
  bool shows_parent_ = false;
  Lineage lineage_;
  std::vector<Entry> columns_;
  std::vector<std::string> names_;
  std::vector<Column> schema_;
  std::deque<Made> made_;
  std::map<size_t, size_t> carried_;
  bool is_prepared_ = false;
};

}  // namespace headrace
