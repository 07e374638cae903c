#include "data/libsvm_lines.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <cstring>

#include "core/error.h"
#include "core/text.h"
#include "data/csv_digits.h"
#include "data/values.h"

namespace headrace {
namespace {

// Read beyond a range at first, which is enough for the rest of most lines.
constexpr size_t kReadAhead = 32 * kKiB;

bool is_space(char c) { return c == ' ' || c == '\t'; }

std::optional<double> number_in(std::string_view word) {
  double value = 0;
  const ShortNumber number({word.data(), static_cast<uint32_t>(word.size())});
  if (number.is_valid() && number.to_double(value)) return value;
  return !word.empty() && is_null_word(word) ? NAN : parse_number(word);
}

}  // namespace

LibsvmLine::LibsvmLine(std::string_view text) : text_(text.substr(0, text.find('#'))) {
  skip_spaces();
}

void LibsvmLine::skip_spaces() {
  while (!text_.empty() && is_space(text_[0])) text_.remove_prefix(1);
}

std::string_view LibsvmLine::take_word() {
  const std::string_view word(text_.begin(), std::ranges::find_if(text_, is_space));
  text_.remove_prefix(word.size());
  skip_spaces();
  return word;
}

double LibsvmLine::take_label() {
  const std::string_view word = take_word();
  if (const auto label = number_in(word)) return *label;
  fail<DataError>("the line starts with {}, but LibSVM needs one number there, the label. {}",
                  quote(word),
                  word.find(':') != std::string_view::npos ? "Write 0 if there is none."
                  : word.find(',') != std::string_view::npos
                      ? "Keep one label, or end the name in .csv if the file is CSV."
                      : "Correct the line, or start it with # if it is no row.");
}

std::optional<int64_t> LibsvmLine::take_qid() {
  if (!text_.starts_with("qid:")) return std::nullopt;
  const std::string_view word = take_word();
  int64_t id = 0;
  const char* end = word.data() + word.size();
  const auto result = std::from_chars(word.data() + 4, end, id);
  if (result.ec == std::errc() && result.ptr == end) return id;
  fail<DataError>("found {}, but a qid must be an integer of 64 bits. Correct it.", quote(word));
}

LibsvmEntry LibsvmLine::take_entry() {
  const std::string_view word = take_word();
  uint32_t index = 0;
  const char* end = word.data() + word.size();
  const auto [colon, error] = std::from_chars(word.data(), word.data() + word.size(), index);
  if (error != std::errc::invalid_argument && colon != end && *colon == ':') {
    if (error != std::errc() || index >= INT32_MAX) {
      fail<DataError>("found {}, but an index must be below {}. Number the features anew.",
                      quote(word), format_count(INT32_MAX));
    }
    if (const auto value = number_in({colon + 1, end}))
      return {static_cast<int32_t>(index), *value};
  }
  fail<DataError>("found {} where LibSVM has index:value, such as 3:0.5. Correct the line.",
                  quote(word));
}

LibsvmLines::LibsvmLines(size_t room) : room_(room + 2), bytes_(room_ + kPadding) {
  bytes_.discard_from(0);  // No huge pages: most files need only the start.
}

void LibsvmLines::extend(const File& file, size_t size) {
  size = std::min<uint64_t>({size, room_, file.size() - base_});
  file.read_at(base_ + size_, {bytes_.data() + size_, size - size_});
  size_ = size;
  data()[size_] = '\n';
  data()[size_ + 1] = '\0';
}

size_t LibsvmLines::line_end(size_t from) const {
  from += std::strcspn(data() + from, "\r\n");
  while (data()[from] == '\0') from += 1 + std::strcspn(data() + from + 1, "\r\n");
  return from;
}

size_t LibsvmLines::after(size_t line_end) const {
  const bool is_pair = data()[line_end] == '\r' && data()[line_end + 1] == '\n';
  return std::min(size_, line_end + (is_pair ? 2 : 1));
}

void LibsvmLines::start(const File& file, uint64_t begin, uint64_t end) {
  // The byte before the range tells whether a line starts with it.
  base_ = begin - std::min<uint64_t>(begin, 1);
  limit_ = end - base_;
  size_ = 0;
  lines_ = 0;
  extend(file, limit_ + kReadAhead);
  position_ = begin > 0 ? after(line_end(0)) : size_ - without_mark({data(), size_}).size();
  const size_t most = std::min<uint64_t>(room_, file.size() - base_);
  while (position_ < limit_ && size_ < most && line_end(limit_ - 1) + 1 >= size_)
    extend(file, 2 * size_);
}

std::optional<LibsvmLine> LibsvmLines::next() {
  while (position_ < limit_) {
    const std::string_view text(data() + position_, data() + line_end(position_));
    position_ = after(position_ + text.size());
    ++lines_;
    if (text.size() >= kLongestLibsvmLine) {
      fail<DataError>("the line has {} or more, which is the limit. Save the table as Parquet.",
                      format_bytes(kLongestLibsvmLine));
    }
    if (const LibsvmLine line(text); !line.at_end()) return line;
  }
  return std::nullopt;
}

std::string_view without_mark(std::string_view start_of_file) {
  return start_of_file.substr(start_of_file.starts_with("\xEF\xBB\xBF") ? 3 : 0);
}

}  // namespace headrace
