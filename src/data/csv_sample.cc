#include "data/csv_sample.h"

#include <algorithm>
#include <cmath>

#include "data/csv_dates.h"
#include "data/values.h"

namespace headrace {
namespace {

constexpr size_t kMostRows = 40;
constexpr size_t kLeastRows = 6;
constexpr size_t kEnoughBytes = 32 * kKiB;

std::optional<double> value_of(const CsvCell& cell) {
  std::string text = cell.text;
  std::ranges::replace(text, ',', '.');
  if (const auto number = parse_number(text)) return number;
  if (const auto moment = parse_moment(cell.text)) return moment->to_number();
  const auto date = parse_spelled_date(cell.text, 0);
  return date ? std::optional(date->moment.to_number()) : std::nullopt;
}

// 0, 1, 2 from a data frame without names, or years such as 2000, 2005, 2010.
bool counts_up(std::span<const double> numbers, const CsvRow& row) {
  if (numbers.size() == 1) return numbers[0] == 0 && row.size() > 1 && row.cells[0].text.empty();
  const double step = numbers[1] - numbers[0];
  for (size_t i = 1; i < numbers.size(); ++i) {
    if (numbers[i] - numbers[i - 1] != step || std::trunc(numbers[i]) != numbers[i]) return false;
  }
  return step == 1 || (step > 0 && numbers.size() > 2);
}

// What one row holds, set against the rows below it.
struct Contrast {
  size_t words = 0;             // Above columns of values.
  std::vector<double> numbers;  // Likewise.
  size_t recurring = 0;
};

Contrast contrast(std::span<const CsvRow> rows) {
  Contrast found;
  for (size_t column = 0; column < rows[0].size(); ++column) {
    const CsvCell& top = rows[0].cells[column];
    size_t values = 0;
    size_t others = 0;
    bool quoted = false;
    bool recurs = false;
    for (const CsvRow& row : rows.subspan(1)) {
      if (row.size() != rows[0].size() || is_null_word(row.cells[column].text)) continue;
      const CsvCell& cell = row.cells[column];
      ++(value_of(cell) ? values : others);
      quoted = quoted || cell.quoted;
      recurs = recurs || (cell.text == top.text && cell.quoted == top.quoted);
    }
    found.recurring += recurs ? 1 : 0;
    if (values <= others || is_null_word(top.text)) continue;
    const auto number = value_of(top);
    if (number && (quoted || !top.quoted)) {
      found.numbers.push_back(*number);
    } else {
      ++found.words;
    }
  }
  return found;
}

}  // namespace

size_t CsvRow::filled() const {
  return std::ranges::count_if(cells, [](const CsvCell& cell) { return !cell.text.empty(); });
}

CsvSample::CsvSample(CsvRecords& records, const File& file, CsvPlace begin, CsvDialect dialect)
    : dialect(std::move(dialect)) {
  records.start(file, this->dialect, begin, file.size());
  while (rows.size() < kMostRows &&
         (rows.size() < kLeastRows || records.place().offset < begin.offset + kEnoughBytes)) {
    CsvRow row{.begin = records.place()};
    const std::span<const CsvField> fields = records.read_any();
    if (fields.empty()) break;
    for (const CsvField& field : fields) {
      row.cells.push_back(
          {std::string(field.quoted != 0 ? field.text() : trim(field.text())), field.quoted != 0});
    }
    row.end = records.place();
    if (row.filled() > 0 || (row.size() == 1 && row.cells[0].quoted))
      rows.push_back(std::move(row));
  }
  problem = records.problem();
  ptrdiff_t most = 0;
  for (const CsvRow& row : rows) {
    const ptrdiff_t count = std::ranges::count(rows, row.size(), &CsvRow::size);
    if (count > most) std::tie(most, width) = std::pair(count, row.size());
  }
  share = static_cast<double>(most) / static_cast<double>(rows.size() + (problem ? 1 : 0));
}

size_t CsvSample::title_rows() const {
  // A spreadsheet pads a title with separators.
  const auto is_full = [&](const CsvRow& row) {
    return row.size() == width && 2 * row.filled() > width;
  };
  const size_t first = std::ranges::find_if(rows, is_full) - rows.begin();
  const auto is_header = [&](size_t i) { return rows[i].size() == width && is_surely_header(i); };
  if (first == rows.size() || width < 2) return 0;
  if (is_header(first)) return first;
  // A header may leave columns unnamed too.
  return first > 0 && is_header(first - 1) && rows[first - 1].filled() > 1 ? first - 1 : 0;
}

bool CsvSample::is_surely_header(size_t index) const {
  const Contrast found = contrast(std::span(rows).subspan(index));
  return found.words > found.numbers.size();
}

bool CsvSample::seems_to_be_data(size_t index) const {
  const CsvRow& row = rows[index];
  const Contrast found = contrast(std::span(rows).subspan(index));
  if (found.numbers.size() > found.words) return !counts_up(found.numbers, row);
  return found.words == 0 && row.size() > 1 && 2 * found.recurring > row.size();
}

}  // namespace headrace
