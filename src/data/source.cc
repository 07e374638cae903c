#include "data/source.h"

#include <arrow/type_fwd.h>

#include <algorithm>

#include "core/error.h"
#include "core/text.h"

namespace headrace {

std::unique_ptr<BatchReader> Source::read_using(size_t piece,
                                                std::span<const ColumnRequest> columns,
                                                const std::shared_ptr<RecyclingPool>&) const {
  return read(piece, columns);
}

std::shared_ptr<arrow::DataType> Source::native_type(size_t index) const {
  switch (schema().at(index).type) {
    case ColumnType::kBoolean:
      return arrow::boolean();
    case ColumnType::kInteger:
      return arrow::int64();
    case ColumnType::kFloat:
      return arrow::float64();
    case ColumnType::kText:
      return arrow::utf8();
    case ColumnType::kDate:
      return arrow::date32();
    case ColumnType::kTimestamp:
      return arrow::timestamp(arrow::TimeUnit::MICRO);
    default:
      return arrow::null();
  }
}

std::vector<std::string> Source::warnings(std::span<const ColumnRequest> columns) const {
  std::vector<std::string> lines;
  for (const ColumnRequest& request : columns) {
    const std::string& name = schema().at(request.index).name;
    if (name == "Unnamed: 0" || name == "__index_level_0__") {
      lines.push_back(
          fmt::format("Column {} of {} looks like the index of a data frame. If it "
                      "only numbers the rows, leave it out with ignore.",
                      quote(name), description()));
    }
  }
  return lines;
}

uint64_t Source::num_rows() const {
  return pieces().empty() ? 0 : pieces().back().first_row + pieces().back().rows;
}

size_t Source::index_of(std::string_view name, std::string_view role) {
  const std::vector<std::string>& all = names();
  const auto found = std::ranges::find(all, name);
  if (found != all.end()) return found - all.begin();
  std::string hint = suggest(name, all);
  if (hint.empty()) hint = fmt::format(" It has {}.", all.empty() ? "no columns" : quote_list(all));
  fail<DataError>("There is no {} column {} in {}.{}", role, quote(name), description(), hint);
}

}  // namespace headrace
