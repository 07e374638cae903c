// A table that is read in bounded pieces, as often as needed.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "headrace/expression.h"
#include "headrace/read_options.h"
#include "headrace/resources.h"
#include "headrace/write_options.h"

struct ArrowArrayStream;  // https://arrow.apache.org/docs/format/CStreamInterface.html

namespace headrace {

class Source;

enum class ColumnType : uint8_t {
  kBoolean,
  kInteger,
  kFloat,
  kText,
  kDate,
  kTimestamp,
  kNull,         ///< No row has a value.
  kList,         ///< Of one of the above.
  kVector,       ///< Spark's, dense or sparse.
  kUnsupported,  ///< Structs, maps and the like. The other columns can still be used.
};

/// The name in lower case, such as "integer".
std::string_view to_string(ColumnType type);

struct Column {
  std::string name;
  ColumnType type = ColumnType::kNull;

  bool operator==(const Column&) const = default;
};

/// Copies are cheap and share one source. Safe to use from several threads.
class Dataset {
 public:
  /// A Parquet, CSV or LibSVM file, a folder or a glob, local or by URI. Files are listed now and
  /// read later, in name order.
  explicit Dataset(const std::string& path, const ReadOptions& options = {});
  explicit Dataset(const std::vector<std::string>& paths, const ReadOptions& options = {});

  /// Takes over `stream` and keeps its batches, without copying them.
  static Dataset from_arrow(ArrowArrayStream* stream);

  /// Parquet answers both from its footers. CSV is scanned once, and the answers are kept.
  uint64_t num_rows(const Resources& resources = {}) const;
  std::vector<Column> schema(const Resources& resources = {}) const;

  /// A JSON object, as `headrace inspect --json` prints it.
  std::string describe(const Resources& resources = {}) const;

  // Views. They keep the order of the rows, and read none until they are used.

  /// By names or patterns with * and ?, in that order.
  Dataset select(const std::vector<std::string>& columns) const;
  /// The rows where `condition` is true. Counting them takes one pass over the columns it names.
  Dataset filter(const Expression& condition) const;
  Dataset head(uint64_t rows) const;
  /// That share of the rows, to the nearest row. Their numbers and the seed decide which.
  Dataset sample(double fraction, uint64_t seed = 0) const;
  /// A random part for each fraction and, if they add up to less than 1, one for the rest.
  std::vector<Dataset> split(const std::vector<double>& fractions, uint64_t seed = 0) const;

  /// Fills `out` with a stream of all rows in order. The caller releases it.
  void to_arrow(ArrowArrayStream* out, const Resources& resources = {}) const;

  /// Writes a folder that appears whole or not at all, in place of an earlier one that this wrote.
  /// After a crash, the same call goes on from the last finished file.
  void to_parquet(const std::string& path, const WriteOptions& options = {},
                  const WriteResources& resources = {}) const;

  /// For the engine.
  explicit Dataset(std::shared_ptr<Source> source) : source_(std::move(source)) {}
  Source& source() const { return *source_; }
  const std::shared_ptr<Source>& shared_source() const { return source_; }

 private:
  std::shared_ptr<Source> source_;
};

}  // namespace headrace
