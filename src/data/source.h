// What stands behind a Dataset: rows that can be read again and again, in independent pieces.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "core/json.h"
#include "data/batch.h"
#include "headrace/dataset.h"

namespace arrow {
class DataType;
}

namespace headrace {

class Context;
class RecyclingPool;

/// Consecutive rows that can be read without reading others. Never empty.
struct Piece {
  uint64_t first_row = 0;
  uint64_t rows = 0;
};

/// Whether a value of that type is more than one number or text. Those are read only as kNative.
constexpr bool is_nested(ColumnType type) { return type >= ColumnType::kList; }

/// How many columns `Source::least_memory` allows for at once: a label, weights and a split.
constexpr size_t kLeastOpenColumns = 3;

/// Reads one piece, in order. Its source must outlive it; its batches may outlive both.
class BatchReader {
 public:
  virtual ~BatchReader() = default;
  virtual std::optional<Batch> next() = 0;
};

/// Thread-safe.
class Source {
 public:
  virtual ~Source() = default;

  // These read no more than footers or the start of a file.

  /// For messages: a quoted path, or "the table".
  virtual std::string description() const = 0;
  /// Distinct, and valid UTF-8.
  virtual const std::vector<std::string>& names() = 0;
  /// Memory that is enough for `prepare`, and for a `scan` of any columns on one thread.
  virtual size_t least_memory() = 0;

  /// Changes whenever the rows may have. Files are judged by name, size and time, unopened.
  virtual uint64_t fingerprint() = 0;

  /// Whether rows come from the file at `path`, however that is spelled.
  virtual bool reads_file(const std::string& /*path*/) const { return false; }

  /// Whether it needs no `prepare`, and reading it costs next to nothing.
  virtual bool is_in_memory() const { return false; }
  /// Whether `prepare` has yet to make a pass over the rows.
  virtual bool needs_scan() const { return false; }
  /// Finds the types and the pieces, once. For CSV that is a pass over the files.
  virtual void prepare(Context& context) = 0;

  // These need `prepare`.

  /// Brings into memory what all readers will share, such as vocabularies, and counts it against
  /// the budget of `context` for as long as that lives. Call it before dividing the rest.
  virtual void load(Context& /*context*/) const {}

  virtual const std::vector<Column>& schema() const = 0;
  /// In row order, without gaps.
  virtual const std::vector<Piece>& pieces() const = 0;
  /// "'a.csv', line 12" or "'b.parquet', row 11". May read the row's piece again.
  virtual std::string locate(uint64_t row) const = 0;

  /// Whether a few columns cost less to read than all.
  virtual bool is_columnar() const = 0;
  /// The most memory that a reader of these columns holds, its last batch included.
  virtual size_t reader_bytes(std::span<const ColumnRequest> columns) const = 0;
  /// A column may be requested more than once. The caller reserves `reader_bytes`. Buffers come
  /// from `pool`, so that one reader after another can reuse them.
  virtual std::unique_ptr<BatchReader> read_using(
      size_t piece, std::span<const ColumnRequest> columns,
      const std::shared_ptr<RecyclingPool>& pool) const = 0;
  /// With a pool of its own.
  std::unique_ptr<BatchReader> read(size_t piece, std::span<const ColumnRequest> columns) const;
  /// The part of `reader_bytes` that all readers have in common, such as one file's footer.
  virtual size_t shared_bytes() const { return 0; }
  /// Frees what is kept from one reader to the next.
  virtual void drop_caches() const {}

  /// The type of a column that is read as kNative.
  virtual std::shared_ptr<arrow::DataType> native_type(size_t index) const = 0;
  /// False only if no row of the column is null. NaN may not count, nor a null within a list.
  virtual bool may_hold_nulls(size_t index) const = 0;
  /// Why the column may not be read as it was meant, if there is a doubt.
  virtual std::string remark(size_t /*index*/) const { return ""; }
  /// What to do about a column that is not there, if more is known than the names.
  virtual std::string advice_for(std::string_view /*absent*/) { return ""; }
  /// Whether a workflow has given the column that tag.
  virtual bool has_tag(size_t /*index*/, std::string_view /*tag*/) const { return false; }
  /// Adds what it has found out about its files.
  virtual void describe(Json& /*out*/) const {}
  /// What a user should know before training on these columns, one sentence or two each.
  virtual std::vector<std::string> warnings(std::span<const ColumnRequest> columns) const;

  uint64_t num_rows() const;
  size_t piece_of(uint64_t row) const;

  /// Throws a DataError that suggests the nearest name. `role` is "label", "feature" or the like.
  size_t index_of(std::string_view name, std::string_view role);
  /// The columns that these names or patterns match, each once and in that order. A column's exact
  /// name is never a pattern. Throws a DataError that names `option` if one matches none.
  std::vector<size_t> find_columns(std::span<const std::string> patterns, std::string_view option);
};

/// Of the first rows of a few columns, and of `also`, so that it holds for a copy of the data on
/// another machine. Loaders' states store it.
uint64_t digest_of_first_rows(const Source& source, std::optional<size_t> also = std::nullopt);

/// What the ranks of a job must agree on to share the rows of a prepared source.
Json identity_of(const Source& source, std::optional<size_t> also = std::nullopt);

}  // namespace headrace
