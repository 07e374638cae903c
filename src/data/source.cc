#include "data/source.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "core/error.h"
#include "core/hash.h"
#include "core/text.h"
#include "data/recycling_pool.h"

namespace headrace {

std::unique_ptr<BatchReader> Source::read(size_t piece,
                                          std::span<const ColumnRequest> columns) const {
  const size_t bytes = reader_bytes(columns) - reader_bytes({});
  return read_using(piece, columns, RecyclingPool::make(bytes / 4 * 3));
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

size_t Source::piece_of(uint64_t row) const {
  HEADRACE_CHECK(row < num_rows());
  return std::ranges::upper_bound(pieces(), row, {}, &Piece::first_row) - pieces().begin() - 1;
}

std::vector<size_t> Source::find_columns(std::span<const std::string> patterns,
                                         std::string_view option) {
  const std::vector<std::string>& all = names();
  std::vector<size_t> found;
  std::vector<bool> taken(all.size());
  for (const std::string& pattern : patterns) {
    const size_t exact = std::ranges::find(all, pattern) - all.begin();
    bool matched = false;
    for (size_t i = 0; i < all.size(); ++i) {
      if (exact < all.size() ? i != exact : !matches(pattern, all[i])) continue;
      matched = true;
      if (!taken[i]) found.push_back(i);
      taken[i] = true;
    }
    if (matched) continue;
    const std::string hint = suggest(pattern, all);
    fail<DataError>("{} names {}, but no column of {} matches it.{}", option, quote(pattern),
                    description(),
                    hint.empty() ? " The columns are " + quote_list(all) + "." : hint);
  }
  return found;
}

size_t Source::index_of(std::string_view name, std::string_view role) {
  const std::vector<std::string>& all = names();
  const auto found = std::ranges::find(all, name);
  if (found != all.end()) return found - all.begin();
  std::string hint = suggest(name, all);
  if (hint.empty()) hint = fmt::format(" It has {}.", all.empty() ? "no columns" : quote_list(all));
  if (all.size() == 1)
    hint += fmt::format(" If that is several, set {}.", option_and_flag("separator"));
  if (const std::string advice = advice_for(name); !advice.empty()) hint = " " + advice;
  fail<DataError>("There is no {} column {} in {}.{}", role, quote(name), description(), hint);
}

uint64_t digest_of_first_rows(const Source& source, std::optional<size_t> also) {
  constexpr size_t kColumns = 3;
  constexpr uint64_t kRows = 256;
  std::vector<size_t> columns;
  for (size_t i = 0; i < source.schema().size(); ++i) {
    if (!is_nested(source.schema()[i].type)) columns.push_back(i);
  }
  std::ranges::sort(columns, {},
                    [&](size_t i) -> const std::string& { return source.schema()[i].name; });
  columns.resize(std::min(columns.size(), kColumns));
  if (also && !is_nested(source.schema()[*also].type)) columns.push_back(*also);
  uint64_t digest = 0;
  for (const size_t column : columns) {
    const ColumnRequest request{column, Reading::kText};
    uint64_t rows = 0;
    for (size_t piece = 0; piece < source.pieces().size() && rows < kRows; ++piece) {
      std::unique_ptr<BatchReader> reader;
      try {
        reader = source.read(piece, {&request, 1});
      } catch (const DataError&) {
        break;  // Some files lack the column, which matters only to those who load it.
      }
      for (std::optional<Batch> batch; rows < kRows && (batch = reader->next());) {
        const TextColumn text = batch->text(0);
        for (size_t i = 0; i < batch->rows() && rows < kRows; ++i, ++rows) {
          digest = hash_bytes(text.is_missing(i) ? "" : text[i], digest + 1);
        }
      }
    }
  }
  return digest;
}

Json identity_of(const Source& source, std::optional<size_t> also) {
  uint64_t columns = 0;
  uint64_t pieces = 0;
  for (const Column& column : source.schema()) {
    columns = hash_bytes(column.name, combine(columns, static_cast<uint64_t>(column.type)));
  }
  for (const Piece& piece : source.pieces()) pieces = combine(pieces, piece.rows);
  return {{"the number of rows", source.num_rows()},
          {"the digest of the columns' names and types", to_hex(columns)},
          {"the digest of how the rows are stored", to_hex(pieces)},
          {"the digest of the first rows", to_hex(digest_of_first_rows(source, also))}};
}

}  // namespace headrace
