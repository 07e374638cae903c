#include "data/parquet_source.h"

#include <arrow/type.h>
#include <arrow/util/key_value_metadata.h>
#include <parquet/exception.h>
#include <parquet/metadata.h>
#include <parquet/schema.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <mutex>
#include <nlohmann/json.hpp>

#include "core/error.h"
#include "core/machine.h"
#include "core/text.h"
#include "data/convert.h"
#include "data/parquet_codes.h"
#include "data/parquet_cost.h"
#include "data/parquet_reader.h"
#include "data/types.h"
#include "runtime/context.h"

namespace headrace {
namespace {

// What a parsed footer takes for each column chunk, and a reader for each column of its file.
constexpr size_t kChunkMetadataBytes = 1200;
constexpr size_t kKeptCuts = 4;
constexpr size_t kSchemaBytesPerColumn = 4 * kKiB;

// The columns of one file or, as a rule, of many.
struct Layout {
  std::vector<ParquetField> fields;
  std::vector<size_t> columns;    // The table's index for each field.
  std::vector<size_t> positions;  // The reverse.

  bool has_fields(const std::vector<ParquetField>& others) const {
    return std::ranges::equal(fields, others, [](const ParquetField& a, const ParquetField& b) {
      return a.name == b.name && a.leaves == b.leaves && a.type->Equals(*b.type);
    });
  }
};

struct GroupPlace {
  uint32_t file = 0;
  uint32_t layout = 0;
  int group = 0;
  uint64_t first_row = 0;  // In the file.
};

using Footer = std::shared_ptr<parquet::FileMetaData>;

// Far quicker than finding the fields of both.
bool have_same_fields(const parquet::FileMetaData& a, const parquet::FileMetaData& b) {
  const auto arrow_schema = [](const parquet::FileMetaData& footer) {
    const auto& entries = footer.key_value_metadata();
    const int found = entries ? entries->FindKey("ARROW:schema") : -1;
    return found < 0 ? std::string_view() : entries->value(found);
  };
  return arrow_schema(a) == arrow_schema(b) &&
         a.schema()->schema_root()->Equals(b.schema()->schema_root().get());
}

// All that is kept of the footers: a few bytes for each row group.
struct Table {
  ColumnNames names;
  std::vector<Layout> layouts;
  std::vector<TypePointer> types;
  std::vector<const DataFile*> type_origins;
  std::vector<ColumnCost> costs;
  std::vector<Column> schema;
  std::vector<Piece> pieces;
  std::vector<GroupPlace> places;
  size_t footer_bytes = 0;
  size_t leaves = 0;

  Footer sample;  // Without row groups, of the layout that was last used.
  uint32_t layout_index = 0;

  void add_file(const DataFile& file, uint32_t index, const Footer& footer) {
    // Writers that have no rows to go by may guess the types, or know no columns at all.
    const bool empty = !has_rows(*footer);
    if (empty && !layouts.empty()) return;
    if (!empty && pieces.empty()) *this = {};
    if (!sample || !have_same_fields(*sample, *footer)) {
      layout_index = layout_for(fields_of(*footer, file), file);
      sample = footer->Subset({});
    }
    const Layout& layout = layouts[layout_index];
    leaves = std::max<size_t>(leaves, footer->num_columns());
    const size_t chunks = (footer->num_row_groups() + kKeptCuts) * footer->num_columns();
    footer_bytes = std::max(footer_bytes,
                            2 * static_cast<size_t>(footer->size()) + chunks * kChunkMetadataBytes);
    uint64_t first_row = 0;
    for (int i = 0; i < footer->num_row_groups(); ++i) {
      const auto group = footer->RowGroup(i);
      if (group->num_rows() <= 0) continue;
      for (size_t f = 0; f < layout.fields.size(); ++f) {
        costs[layout.columns[f]].cover(
            cost_of(*group, layout.fields[f], parquet_buffer_bytes(file)));
      }
      const auto rows = static_cast<uint64_t>(group->num_rows());
      pieces.push_back({pieces.empty() ? 0 : pieces.back().first_row + pieces.back().rows, rows});
      places.push_back({index, layout_index, i, first_row});
      first_row += rows;
    }
  }

  // The count for the whole file is wrong in some.
  static bool has_rows(const parquet::FileMetaData& footer) {
    for (int i = 0; i < footer.num_row_groups(); ++i) {
      if (footer.RowGroup(i)->num_rows() > 0) return true;
    }
    return false;
  }

  uint32_t layout_for(std::vector<ParquetField> fields, const DataFile& file) {
    // Searching only the latest few keeps this quick even if all files differ.
    for (size_t i = layouts.size(); i > 0 && i + 32 > layouts.size(); --i) {
      if (layouts[i - 1].has_fields(fields)) return i - 1;
    }
    std::vector<std::string> field_names;
    field_names.reserve(fields.size());
    for (const ParquetField& field : fields) field_names.push_back(field.name);
    Layout layout{.fields = std::move(fields), .columns = names.add(field_names, file)};
    const size_t count = names.all().size();
    types.resize(count, arrow::null());
    type_origins.resize(count);
    costs.resize(count);
    layout.positions.resize(count);
    for (size_t f = 0; f < layout.fields.size(); ++f) {
      layout.positions[layout.columns[f]] = f;
      widen(layout.columns[f], plain_type(layout.fields[f].type), file);
    }
    layouts.push_back(std::move(layout));
    return layouts.size() - 1;
  }

  void widen(size_t column, const TypePointer& type, const DataFile& file) {
    const TypePointer wider = wider_type(types[column], type);
    if (!wider) {
      fail<DataError>("Column {} has type {} in {}, but {} in {}. Write both with the same type.",
                      quote(names.all()[column]), printable(types[column]->ToString()),
                      quote(type_origins[column]->path), printable(type->ToString()),
                      quote(file.path));
    }
    if (!wider->Equals(*types[column])) type_origins[column] = &file;
    types[column] = wider;
  }
};

class ParquetSource final : public FormatSource {
 public:
  explicit ParquetSource(std::shared_ptr<const FileSet> set) : set_(std::move(set)) {}

  std::string description() const override { return set_->description; }
  uint64_t fingerprint() override { return set_->fingerprint; }
  const std::vector<std::string>& names() override { return load(nullptr).names.all(); }
  void prepare(Context& context) override { load(&context); }
  const std::vector<Column>& schema() const override { return table().schema; }
  const std::vector<Piece>& pieces() const override { return table().pieces; }
  TypePointer native_type(size_t index) const override { return table().types.at(index); }
  bool is_columnar() const override { return true; }
  size_t shared_bytes() const override { return table().footer_bytes; }

  bool may_hold_nulls(size_t i) const override { return table().costs.at(i).may_hold_nulls; }
  void describe(Json& out) const override { out["format"] = "parquet"; }
  const ColumnNames& column_names() const override { return table().names; }

  const DataFile& file_of(size_t piece) const override {
    return set_->files[table().places.at(piece).file];
  }
  bool holds(size_t piece, size_t column) const override {
    return std::ranges::count(table().layouts[table().places.at(piece).layout].columns, column) > 0;
  }

  size_t least_memory() override {
    std::vector<size_t> bytes;
    for (size_t i = 0; i < load(nullptr).schema.size(); ++i) {
      if (is_nested(schema()[i].type)) continue;
      bytes.push_back(column_bytes({i, Reading::kText}));
    }
    std::ranges::sort(bytes, std::greater());
    bytes.resize(kLeastOpenColumns);
    size_t sum = reader_bytes({});
    for (const size_t column : bytes) sum += column;
    return sum;
  }

  std::string locate(uint64_t row) const override {
    const size_t piece = piece_of(row);
    const GroupPlace& place = table().places.at(piece);
    return fmt::format("{}, row {}", quote(set_->files[place.file].path),
                       place.first_row + (row - pieces()[piece].first_row) + 1);
  }

  size_t reader_bytes(std::span<const ColumnRequest> columns) const override {
    size_t bytes = shared_bytes() + table().leaves * kSchemaBytesPerColumn;
    for (const ColumnRequest& request : columns) bytes += column_bytes(request);
    return bytes;
  }

  std::unique_ptr<BatchReader> read_using(
      size_t piece, std::span<const ColumnRequest> columns,
      const std::shared_ptr<RecyclingPool>& pool) const override {
    const GroupPlace& place = table().places.at(piece);
    const Layout& layout = table().layouts[place.layout];
    RowGroup group{.file = &set_->files[place.file], .footer = footer_of(place)};
    for (const ColumnRequest& request : columns) {
      group.fields.push_back(&layout.fields[layout.positions[request.index]]);
    }
    return read_row_group(*this, piece, std::move(group), columns, pool);
  }

  void drop_caches() const override {
    const std::scoped_lock lock(footer_mutex_);
    footer_.reset();
    cuts_ = {};
  }

 private:
  const Table& table() const {
    HEADRACE_CHECK(loaded_);
    return table_;
  }

  const Table& load(Context* context) {
    const std::scoped_lock lock(load_mutex_);
    if (loaded_) return table_;
    Table table;
    look_at_files<Footer>(*set_, read_footer, [&](size_t i, const Footer& footer) {
      if (context != nullptr) context->check_stop();
      try {
        table.add_file(set_->files[i], i, footer);
      } catch (...) {
        rethrow_for_parquet(set_->files[i]);
      }
    });
    table.sample.reset();
    for (size_t i = 0; i < table.types.size(); ++i) {
      table.schema.push_back({table.names.all()[i], column_type_of(*table.types[i])});
    }
    if (table.footer_bytes >= 4 * kMiB) trim_heap();
    table_ = std::move(table);
    loaded_ = true;
    return table_;
  }

  size_t column_bytes(ColumnRequest request) const {
    const ColumnCost& cost = table().costs.at(request.index);
    const size_t converted = conversion_bytes(*table().types[request.index], request.reading,
                                              cost.rows, cost.text_bytes);
    return cost.decoding + std::max(converted, request.may_be_coded ? CodeDecoder::kMostBytes : 0);
  }

  // Pieces are read in order, so one whole footer at a time is enough for all threads.
  std::shared_ptr<parquet::FileMetaData> footer_of(const GroupPlace& place) const {
    const std::scoped_lock lock(footer_mutex_);
    for (const auto& [owner, cut] : cuts_) {
      if (owner == &place) return cut;
    }
    if (!footer_ || footer_file_ != place.file) {
      footer_.reset();
      footer_ = read_footer(set_->files[place.file]);
      footer_file_ = place.file;
    }
    try {
      auto& oldest = cuts_[next_cut_++ % cuts_.size()];
      oldest = {&place, footer_->Subset({place.group})};
      return oldest.second;
    } catch (...) {
      rethrow_for_parquet(set_->files[place.file]);
    }
  }

  std::shared_ptr<const FileSet> set_;
  std::mutex load_mutex_;
  std::atomic<bool> loaded_ = false;
  Table table_;

  mutable std::mutex footer_mutex_;
  mutable std::shared_ptr<parquet::FileMetaData> footer_;
  mutable uint32_t footer_file_ = 0;
  // The footers of the latest pieces, since each has a reader for every few columns.
  mutable std::array<std::pair<const GroupPlace*, Footer>, kKeptCuts> cuts_;
  mutable size_t next_cut_ = 0;
};

}  // namespace

std::shared_ptr<FormatSource> make_parquet_source(std::shared_ptr<const FileSet> files) {
  return std::make_shared<ParquetSource>(std::move(files));
}

}  // namespace headrace
