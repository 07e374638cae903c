// Splitting the bytes of a CSV file into records and fields, a window at a time.
//
// A record ends at LF, CRLF or CR. A quote is special only at the start of a field, and inside
// such a field two stand for one. Blank lines are skipped.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "core/budget.h"
#include "data/csv_dates.h"
#include "storage/file_system.h"

namespace headrace {

/// Sets a bit for each separator, quote, CR and LF in the `64 * marks.size()` bytes at `bytes`.
/// Returns whether all are ASCII.
bool mark_special_bytes(const char* bytes, char separator, std::span<uint64_t> marks);

/// Without its quotes. At least 16 bytes after it can be read, and the first is no part of a
/// number.
struct CsvField {
  const char* data = nullptr;
  uint32_t size = 0;
  uint32_t quoted = 0;

  std::string_view text() const { return {data, size}; }
};

struct CsvDialect {
  std::string separator;
  bool has_quotes = true;
  /// Whether a record of nothing but separators is a row.
  bool keeps_empty_rows = false;
  /// If set, these values come as empty fields, and the usual null words as if quoted.
  const std::vector<std::string>* null_values = nullptr;
  DateOrders date_order = 0;
};

/// Where a record starts.
struct CsvPlace {
  uint64_t offset = 0;
  uint64_t line = 0;
};

struct CsvProblem {
  enum class Kind : uint8_t {
    kRagged,
    kUnclosedQuote,
    kTextAfterQuote,
    kTooLong,
    kTooWide,
    kWrongType,
  };

  Kind kind = Kind::kRagged;
  CsvPlace place;
  size_t fields = 0;   ///< Those found, up to the problem.
  std::string detail;  ///< For kWrongType: the column, its value and its type.
};

struct CsvComplaint {
  std::string cause;  ///< With its place.
  std::string remedy;

  std::string text() const { return cause + " " + remedy; }
};

/// For a file whose header has `columns` fields.
CsvComplaint explain(const CsvProblem& problem, const std::string& path, size_t columns);

/// Fields stay valid until the next call.
class CsvRecords {
 public:
  static constexpr size_t kWindow = 256 * kKiB;

  /// Reads `window` bytes at a time, and up to `longest` for a record that needs more.
  explicit CsvRecords(size_t longest, size_t window = kWindow);

  static size_t memory_bytes(size_t longest, size_t columns);

  /// Goes to `place`, and from there reads the records that start before `limit`. `file` and
  /// `dialect` must outlive that.
  void start(const File& file, const CsvDialect& dialect, CsvPlace place, uint64_t limit);
  /// Goes past the next line end, whether or not that is within quotes.
  void skip_line();

  /// Reads up to `most` records of `columns` fields. Returns 0 at the end or at a problem.
  size_t read(size_t columns, size_t most);
  /// Of the records last read, row after row.
  const CsvField* fields() const { return fields_.data(); }
  CsvPlace place_of(size_t row) const { return places_[row]; }
  uint64_t line_of(size_t row) const { return places_[row].line; }
  bool is_ascii() const { return ascii_; }

  /// Reads one record of any number of fields. Returns none at the end or at a problem.
  std::span<const CsvField> read_any();

  /// Moves on to the next record or the end of the file, and tells where that is.
  CsvPlace place();
  const std::optional<CsvProblem>& problem() const { return problem_; }
  /// The most bytes that were needed at once.
  size_t longest() const { return longest_seen_; }
  uint64_t skipped_empty_rows() const { return empty_rows_; }
  const CsvDialect& dialect() const { return *dialect_; }

 private:
  enum class Outcome : uint8_t { kRecord, kIncomplete, kProblem };

  void fill(size_t bytes);
  bool fill_for_record();
  bool skip_line_ends();
  Outcome split(CsvField* out, size_t room, size_t& count);
  Outcome refuse(CsvProblem::Kind kind, size_t fields);

  size_t window_;
  size_t capacity_;
  Pages bytes_;
  Pages marks_;
  std::vector<CsvField> fields_;
  std::vector<CsvPlace> places_;

  const File* file_ = nullptr;
  uint64_t file_size_ = 0;
  const CsvDialect* dialect_ = nullptr;
  uint64_t limit_ = 0;
  uint64_t base_ = 0;  // Of the window, in the file.
  size_t size_ = 0;
  size_t position_ = 0;
  uint64_t line_ = 0;
  bool holds_end_ = false;
  bool ascii_ = true;
  bool stale_ = false;  // The window ends within the record at `position_`.
  size_t filled_ = 0;
  size_t longest_seen_ = 0;
  uint64_t empty_rows_ = 0;
  std::optional<CsvProblem> problem_;
};

}  // namespace headrace
