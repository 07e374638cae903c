#include "data/writer.h"

#include <arrow/record_batch.h>
#include <arrow/type.h>

#include <algorithm>
#include <charconv>
#include <cmath>
#include <unordered_set>

#include "core/error.h"
#include "core/text.h"
#include "data/file_source.h"
#include "data/output.h"
#include "data/recycling_pool.h"
#include "data/values.h"
#include "runtime/context.h"

namespace headrace {
namespace {

// Rows are encoded a few at a time, whatever number a caller brings.
constexpr size_t kSliceRows = 2048;

template <class T>
std::optional<T> parse_integer(std::string_view text) {
  T value = 0;
  const auto result = std::from_chars(text.data(), text.data() + text.size(), value);
  const bool whole = result.ec == std::errc() && result.ptr == text.data() + text.size();
  return whole ? std::optional(value) : std::nullopt;
}

// A computed column, with its levels in the type that they are written as.
class Computed {
 public:
  explicit Computed(OutputColumn column) : column_(std::move(column)) {
    const ColumnType wanted = column_.level_type;
    if (column_.levels.empty()) {
      type_ = arrow::float64();
    } else if (wanted == ColumnType::kBoolean && parse_levels(parse_boolean)) {
      type_ = arrow::boolean();
    } else if (wanted == ColumnType::kInteger && parse_levels(parse_integer<int64_t>)) {
      type_ = arrow::int64();
    } else if (wanted == ColumnType::kInteger && parse_levels(parse_integer<uint64_t>)) {
      type_ = arrow::uint64();
    } else if (wanted == ColumnType::kFloat && parse_levels(parse_number)) {
      type_ = arrow::float64();
    } else {
      type_ = std::ranges::all_of(column_.levels, is_utf8) ? arrow::utf8() : arrow::binary();
    }
  }

  const std::string& name() const { return column_.name; }
  const TypePointer& type() const { return type_; }

  ArrayPointer array(const OutputValues& values, size_t begin, size_t rows,
                     arrow::MemoryPool* pool) const {
    if (type_->id() == arrow::Type::STRING || type_->id() == arrow::Type::BINARY) {
      TextWriter out(rows, rows * 8, pool);
      for (size_t i = 0; i < rows; ++i) out.add(column_.levels.at(values.indexes[begin + i]));
      return out.finish(type_);
    }
    ArrayWriter out(rows, rows * sizeof(uint64_t), pool);
    if (column_.levels.empty()) {
      for (size_t i = 0; i < rows; ++i) {
        out.values<double>()[i] = values.numbers[(begin + i) * values.stride];
      }
    } else if (type_->id() == arrow::Type::BOOL) {
      std::fill_n(out.values<uint64_t>(), rows, 0);
      for (size_t i = 0; i < rows; ++i) {
        out.values<uint64_t>()[i / 64] |= bits_.at(values.indexes[begin + i]) << i % 64;
      }
    } else {
      for (size_t i = 0; i < rows; ++i) {
        out.values<uint64_t>()[i] = bits_.at(values.indexes[begin + i]);
      }
    }
    return out.finish(type_, rows);
  }

 private:
  template <class Parse>
  bool parse_levels(Parse parse) {
    bits_.assign(column_.levels.size(), 0);
    for (size_t i = 0; i < bits_.size(); ++i) {
      const auto value = parse(column_.levels[i]);
      if (!value) return false;
      std::memcpy(&bits_[i], &*value, sizeof *value);
    }
    return true;
  }

  OutputColumn column_;
  TypePointer type_;
  std::vector<uint64_t> bits_;  // Of each level, unless they are text.
};

class Writer final : public TableWriter {
 public:
  Writer(Context& context, const std::string& path, const Source& source,
         std::span<const ColumnRequest> copied, std::vector<OutputColumn> computed)
      : reservation_(context.budget().reserve(memory_bytes(path, copied.size() + computed.size()),
                                              "write the output")),
        pool_(RecyclingPool::make(kMiB)) {
    arrow::FieldVector fields;
    for (const ColumnRequest& request : copied) {
      HEADRACE_CHECK(request.reading == Reading::kNative);
      fields.push_back(
          arrow::field(source.schema().at(request.index).name, source.native_type(request.index)));
    }
    for (OutputColumn& column : computed) {
      const Computed& added = computed_.emplace_back(std::move(column));
      fields.push_back(arrow::field(valid_name(added.name()), added.type()));
    }
    std::unordered_set<std::string> names;
    for (const auto& field : fields) {
      if (!names.insert(field->name()).second) {
        fail<OptionError>("The output would have two columns named {}. Leave one out of keep.",
                          quote(field->name()));
      }
    }
    schema_ = arrow::schema(std::move(fields));
    std::string place = path;
    FileSystem& files = path.empty() ? context.files() : context.files_for(place);
    output_ = Output::open(files, place);
    encoder_ = path.ends_with(".parquet") ? make_parquet_encoder(schema_, *output_)
                                          : make_csv_encoder(*schema_, *output_);
  }

  void write(size_t rows, const Batch* copied, std::span<const OutputValues> computed) override {
    HEADRACE_CHECK(computed.size() == computed_.size() && (!copied || copied->rows() == rows));
    for (size_t begin = 0; begin < rows; begin += kSliceRows) {
      const auto count = static_cast<int64_t>(std::min(kSliceRows, rows - begin));
      std::vector<ArrayPointer> arrays;
      if (copied != nullptr) {
        arrays = copied->data->Slice(static_cast<int64_t>(begin), count)->columns();
      }
      for (size_t i = 0; i < computed.size(); ++i) {
        arrays.push_back(computed_[i].array(computed[i], begin, count, pool_.get()));
      }
      HEADRACE_CHECK(std::cmp_equal(arrays.size(), schema_->num_fields()));
      encoder_->write(*arrow::RecordBatch::Make(schema_, count, std::move(arrays)));
    }
  }

  void finish() override {
    encoder_->finish();
    output_->commit();
  }

 private:
  Reservation reservation_;
  std::shared_ptr<RecyclingPool> pool_;
  std::vector<Computed> computed_;
  std::shared_ptr<arrow::Schema> schema_;
  std::unique_ptr<Output> output_;
  std::unique_ptr<TableEncoder> encoder_;
};

}  // namespace

std::unique_ptr<TableWriter> TableWriter::open(Context& context, const std::string& path,
                                               const Source& source,
                                               std::span<const ColumnRequest> copied,
                                               std::vector<OutputColumn> computed) {
  check_path(path);
  return std::make_unique<Writer>(context, path, source, copied, std::move(computed));
}

void TableWriter::check_path(const std::string& path) {
  if (!path.empty() && !path.ends_with(".csv") && !path.ends_with(".parquet")) {
    fail<OptionError>("output is {}, but must end in .csv or .parquet.", quote(path));
  }
}

size_t TableWriter::memory_bytes(const std::string& path, size_t columns) {
  if (!path.ends_with(".parquet")) {
    return columns * RecyclingPool::footprint(kSliceRows * (sizeof(double) + 1)) + 3 * kMiB;
  }
  // A row group is gathered in buffers that double, and each column has a page and its copies.
  return 3 * row_group_bytes(columns) + columns * 256 * kKiB + 3 * kMiB;
}

}  // namespace headrace
