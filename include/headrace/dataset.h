// A table that is read in bounded pieces, as often as needed.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "headrace/resources.h"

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
  kUnsupported,  ///< Lists, structs and the like. The other columns can still be used.
};

/// "boolean", "integer", "float", "text", "date", "timestamp", "null" or "unsupported".
std::string_view to_string(ColumnType type);

struct Column {
  std::string name;
  ColumnType type = ColumnType::kNull;

  bool operator==(const Column&) const = default;
};

/// Copies are cheap and share one source. Safe to use from several threads.
class Dataset {
 public:
  /// A Parquet or CSV file, a folder or a glob. Files are listed now and read later, in name order.
  explicit Dataset(const std::string& path);
  explicit Dataset(const std::vector<std::string>& paths);

  /// Takes over `stream` and keeps its batches, without copying them.
  static Dataset from_arrow(ArrowArrayStream* stream);

  /// Parquet answers both from its footers. CSV is scanned once, and the answers are kept.
  uint64_t num_rows(const Resources& resources = {}) const;
  std::vector<Column> schema(const Resources& resources = {}) const;

  /// Fills `out` with a stream of all rows in order. The caller releases it.
  void to_arrow(ArrowArrayStream* out, const Resources& resources = {}) const;

  /// For the engine.
  explicit Dataset(std::shared_ptr<Source> source) : source_(std::move(source)) {}
  Source& source() const { return *source_; }

 private:
  std::shared_ptr<Source> source_;
};

}  // namespace headrace
