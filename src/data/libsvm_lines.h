// The lines of a LibSVM file: `label [qid:id] index:value ... [# comment]`.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "core/budget.h"
#include "storage/file_system.h"

namespace headrace {

constexpr size_t kLongestLibsvmLine = 4 * kMiB;

struct LibsvmEntry {
  int32_t index = 0;
  double value = 0;
};

/// One line, taken word by word. A word that is wrong throws a DataError without the place.
class LibsvmLine {
 public:
  /// `text` has no line end, and LibsvmLines::kPadding bytes after it can be read.
  explicit LibsvmLine(std::string_view text);

  bool at_end() const { return text_.empty(); }

  /// NaN if it is missing.
  double take_label();
  std::optional<int64_t> take_qid();
  LibsvmEntry take_entry();

 private:
  std::string_view take_word();
  void skip_spaces();

  std::string_view text_;
};

/// Reads the lines that start within a range of a file. They end at LF, CRLF or CR.
class LibsvmLines {
 public:
  static constexpr size_t kPadding = 64;

  /// `room` is for the range and the rest of its last line.
  explicit LibsvmLines(size_t room);

  void start(const File& file, uint64_t begin, uint64_t end);
  /// The next line that holds a row. Throws a DataError, without the place, if it is too long.
  std::optional<LibsvmLine> next();

  /// Where the next line starts in the file.
  uint64_t offset() const { return base_ + position_; }
  /// How many have been taken since `start`, blank ones and comments included.
  uint64_t lines() const { return lines_; }

 private:
  char* data() const { return reinterpret_cast<char*>(bytes_.data()); }
  void extend(const File& file, size_t size);
  size_t line_end(size_t from) const;
  size_t after(size_t line_end) const;

  size_t room_;
  Pages bytes_;
  uint64_t base_ = 0;
  size_t size_ = 0;
  size_t limit_ = 0;
  size_t position_ = 0;
  uint64_t lines_ = 0;
};

/// Without a byte order mark.
std::string_view without_mark(std::string_view start_of_file);

}  // namespace headrace
