#include "data/csv_records.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>

#include "core/math.h"
#include "core/text.h"
#include "data/read_options.h"
#include "data/values.h"

namespace headrace {
namespace {

// The fields split at a time. They and their text stay in the CPU's cache while they are converted.
constexpr size_t kFieldsAtOnce = 8192;
constexpr size_t kPadding = 128;

bool is_line_end(char c) { return c == '\n' || c == '\r'; }

// A CRLF counts at its LF.
bool ends_line(const char* at) { return at[0] == '\n' || (at[0] == '\r' && at[1] != '\n'); }

// Yields the marked positions in order. The window's end is marked, so it never runs out.
class MarkCursor {
 public:
  MarkCursor(const uint64_t* marks, size_t from)
      : marks_(marks), word_(from / 64), bits_(marks[word_] >> from % 64 << from % 64) {}

  size_t next() {
    while (bits_ == 0) bits_ = marks_[++word_];
    const size_t position = word_ * 64 + std::countr_zero(bits_);
    bits_ &= bits_ - 1;
    return position;
  }

 private:
  const uint64_t* marks_;
  size_t word_;
  uint64_t bits_;
};

size_t undouble_quotes(char* text, size_t size) {
  size_t kept = 0;
  for (size_t i = 0; i < size; i += text[kept - 1] == '"' ? 2 : 1) text[kept++] = text[i];
  text[kept] = '"';
  return kept;
}

// Returns the position of the quote that closes the one before `begin`, or `size` if there is none.
size_t take_quoted(char* data, size_t begin, size_t size, MarkCursor& cursor, CsvField& field,
                   uint64_t& lines) {
  bool doubled = false;
  size_t at = cursor.next();
  for (; at < size; at = cursor.next()) {
    if (data[at] != '"') {
      lines += ends_line(data + at) ? 1 : 0;
    } else if (data[at + 1] == '"') {
      doubled = true;
      cursor.next();
    } else {
      const size_t length = doubled ? undouble_quotes(data + begin, at - begin) : at - begin;
      field = {data + begin, static_cast<uint32_t>(length), 1};
      break;
    }
  }
  return at;
}

// Of the bytes that a long separator starts with, leaves marked only those that do start one.
void unmark_false_separators(std::string_view text, std::string_view separator, uint64_t* marks) {
  size_t next = 0;
  for (size_t at = text.find(separator[0]); at < text.size();
       at = text.find(separator[0], at + 1)) {
    if (at >= next && text.substr(at).starts_with(separator)) {
      next = at + separator.size();
    } else {
      marks[at / 64] &= ~(uint64_t{1} << at % 64);
    }
  }
}

bool is_empty_row(std::span<const CsvField> fields) {
  return fields.size() > 1 && std::ranges::all_of(fields, [](const CsvField& field) {
           return field.size == 0 || (field.data[0] <= ' ' && trim(field.text()).empty());
         });
}

void apply_null_values(std::span<CsvField> fields, const std::vector<std::string>& values) {
  static constexpr std::array<char, 32> kNothing{};
  for (CsvField& field : fields) {
    const std::string_view text = trim(field.text());
    if (std::ranges::find(values, text) != values.end()) {
      field = {kNothing.data(), 0, 0};
    } else if (is_null_word(text)) {
      field.quoted = 1;
    }
  }
}

}  // namespace

CsvComplaint explain(const CsvProblem& problem, const std::string& path, size_t columns) {
  const std::string place = fmt::format("{}, line {}", quote(path), problem.place.line);
  const std::string or_no_quotes =
      fmt::format("or, if quotes are plain text here, set {} to no.", option_and_flag("quotes"));
  switch (problem.kind) {
    case CsvProblem::Kind::kRagged:
      return {fmt::format("{}: found {} field{}, but the header has {}.", place, problem.fields,
                          problem.fields == 1 ? "" : "s", columns),
              "Correct or remove the line. A value that holds the separator or a line break needs "
              "double quotes."};
    case CsvProblem::Kind::kUnclosedQuote:
      return {
          fmt::format("{}: the quote that opens field {} is never closed.", place, problem.fields),
          "Close or remove it " + or_no_quotes};
    case CsvProblem::Kind::kTextAfterQuote:
      return {
          fmt::format("{}: field {} goes on after its closing quote.", place, problem.fields),
          "Put the whole value in quotes, and write each quote within it twice " + or_no_quotes};
    case CsvProblem::Kind::kTooWide:
      return {fmt::format("{}: found {} columns, and the limit is {}.", place,
                          format_count(problem.fields), format_count(kMostColumns)),
              fmt::format("Keep fewer, or set {}.", option_and_flag("separator"))};
    case CsvProblem::Kind::kWrongType:
      return {fmt::format("{}: {}.", place, problem.detail),
              fmt::format("Correct it, or add it to {}.", option_and_flag("null_values"))};
    default:
      return {fmt::format("{}: the row is longer than {}, which is the limit.", place,
                          format_bytes(kLongestCsvRecord)),
              "Look for a quote that is not closed, or save the table as Parquet."};
  }
}

CsvRecords::CsvRecords(size_t longest, size_t window)
    : window_(std::min(window, longest)),
      capacity_(longest),
      bytes_(capacity_ + kPadding),
      marks_(capacity_ / 8 + kPadding) {
  bytes_.discard_from(0);  // No huge pages: most files need only the start.
}

size_t CsvRecords::memory_bytes(size_t longest, size_t columns) {
  const size_t fields = std::max(kFieldsAtOnce, columns);
  return longest + longest / 8 + fields * (sizeof(CsvField) + sizeof(CsvPlace)) + 16 * kKiB;
}

void CsvRecords::start(const File& file, const CsvDialect& dialect, CsvPlace place,
                       uint64_t limit) {
  file_ = &file;
  file_size_ = file.size();
  dialect_ = &dialect;
  limit_ = limit;
  base_ = std::min(place.offset, file_size_);
  position_ = 0;
  line_ = place.line;
  longest_seen_ = 0;
  empty_rows_ = 0;
  problem_.reset();
  fill(window_);
}

// Reads from the current position again, which also undoes edits to a record that did not fit.
void CsvRecords::fill(size_t bytes) {
  base_ += position_;
  position_ = 0;
  stale_ = false;
  filled_ = bytes;
  size_ = std::min<uint64_t>(bytes, file_size_ - base_);
  holds_end_ = base_ + size_ == file_size_;
  longest_seen_ = std::max(longest_seen_, bytes);
  file_->read_at(base_, {bytes_.data(), size_});
  auto* data = reinterpret_cast<char*>(bytes_.data());
  if (holds_end_) {
    data[size_++] = '\n';
  } else if (data[size_ - 1] == '\r') {
    --size_;  // It may be half of a CRLF.
  }
  const size_t words = size_ / 64 + 1;
  std::memset(data + size_, 0, words * 64 - size_);
  if (!holds_end_ && size_ < bytes) data[size_] = '\r';
  auto* marks = reinterpret_cast<uint64_t*>(marks_.data());
  const std::string& separator = dialect_->separator;
  ascii_ = mark_special_bytes(data, separator[0], {marks, words});
  if (separator.size() > 1) unmark_false_separators({data, size_}, separator, marks);
  marks[size_ / 64] |= uint64_t{1} << size_ % 64;
}

// Stops before any other byte, and tells whether there is one in the window.
bool CsvRecords::skip_line_ends() {
  const auto* data = reinterpret_cast<const char*>(bytes_.data());
  for (; position_ < size_ && is_line_end(data[position_]); ++position_) {
    line_ += ends_line(data + position_) ? 1 : 0;
  }
  return position_ < size_;
}

CsvPlace CsvRecords::place() {
  while (!skip_line_ends() && !holds_end_) fill(window_);
  return {std::min(base_ + position_, file_size_), line_};
}

void CsvRecords::skip_line() {
  const auto* data = reinterpret_cast<const char*>(bytes_.data());
  while (true) {
    while (position_ < size_ && !is_line_end(data[position_])) ++position_;
    if (position_ < size_ || holds_end_ || base_ + position_ >= limit_) return;
    fill(window_);
  }
}

// Makes the window start with more of the next record, if there is one.
bool CsvRecords::fill_for_record() {
  if (problem_ || place().offset >= std::min(limit_, file_size_)) return false;
  if (!stale_) return true;
  if (position_ == 0 && filled_ == capacity_) {
    refuse(CsvProblem::Kind::kTooLong, 0);
    return false;
  }
  fill(position_ == 0 ? std::min(2 * filled_, capacity_) : window_);
  return true;
}

CsvRecords::Outcome CsvRecords::refuse(CsvProblem::Kind kind, size_t fields) {
  problem_ = {kind, {base_ + position_, line_}, fields};
  return Outcome::kProblem;
}

// Counts the fields of the record at `position_`, stores those that have room, and moves past it.
inline CsvRecords::Outcome CsvRecords::split(CsvField* out, size_t room, size_t& count) {
  auto* data = reinterpret_cast<char*>(bytes_.data());
  const size_t size = size_;
  const char separator = dialect_->separator[0];
  const size_t separator_size = dialect_->separator.size();
  MarkCursor cursor(reinterpret_cast<const uint64_t*>(marks_.data()), position_);
  uint64_t lines = 0;
  size_t found = 0;
  for (size_t begin = position_;;) {
    size_t end = cursor.next();
    CsvField field{data + begin, static_cast<uint32_t>(end - begin), 0};
    if (data[end] == '"' && end == begin && dialect_->has_quotes) {
      const size_t closing = take_quoted(data, begin + 1, size, cursor, field, lines);
      if (closing >= size && holds_end_) return refuse(CsvProblem::Kind::kUnclosedQuote, found + 1);
      if (closing >= size) return Outcome::kIncomplete;
      end = cursor.next();
      if (data[end] == '"' ||
          (end > closing + 1 && !trim({data + closing + 1, data + end}).empty())) {
        return refuse(CsvProblem::Kind::kTextAfterQuote, found + 1);
      }
    } else if (data[end] == '"') {
      while (data[end] == '"') end = cursor.next();
      field.size = static_cast<uint32_t>(end - begin);
    }
    if (found < room) out[found] = field;
    ++found;
    if (data[end] != separator) {
      if (end >= size) return Outcome::kIncomplete;
      position_ = end;
      line_ += lines;
      count = found;
      return Outcome::kRecord;
    }
    begin = end + separator_size;
  }
}

size_t CsvRecords::read(size_t columns, size_t most) {
  most = std::clamp<size_t>(kFieldsAtOnce / columns, 1, most);
  if (fields_.size() < most * columns) fields_.resize(most * columns);
  if (places_.size() < most) places_.resize(most);
  size_t rows = 0;
  while (rows == 0 && fill_for_record()) {
    do {
      CsvField* out = &fields_[rows * columns];
      places_[rows] = {base_ + position_, line_};
      size_t count = 0;
      const Outcome outcome = split(out, columns, count);
      stale_ = outcome == Outcome::kIncomplete;
      if (outcome != Outcome::kRecord) break;
      const bool is_empty = is_empty_row({out, std::min(count, columns)}) && count <= columns;
      if (is_empty && (count < columns || !dialect_->keeps_empty_rows)) {
        ++empty_rows_;
      } else if (count == columns) {
        ++rows;
      } else if (count > 1 || out->quoted != 0 || !trim(out->text()).empty()) {
        problem_ = {CsvProblem::Kind::kRagged, places_[rows], count};
        break;
      }
    } while (rows < most && skip_line_ends() && base_ + position_ < limit_);
  }
  if (dialect_->null_values != nullptr) {
    apply_null_values({fields_.data(), rows * columns}, *dialect_->null_values);
  }
  return rows;
}

std::span<const CsvField> CsvRecords::read_any() {
  while (fill_for_record()) {
    const size_t begin = position_;
    places_.assign(1, {base_ + begin, line_});
    size_t count = 0;
    const Outcome outcome = split(fields_.data(), fields_.size(), count);
    stale_ = outcome == Outcome::kIncomplete;
    if (outcome != Outcome::kRecord) continue;
    if (count <= fields_.size()) return {fields_.data(), count};
    if (count > kMostColumns) {
      problem_ = {CsvProblem::Kind::kTooWide, places_[0], count};
      break;
    }
    fields_.resize(count);
    position_ = begin;
    line_ = places_[0].line;
    fill(filled_);
  }
  return {};
}

}  // namespace headrace
