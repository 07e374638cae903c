#include "data/csv_header.h"

#include <algorithm>

#include "core/error.h"
#include "core/text.h"
#include "data/csv_sample.h"
#include "data/file_source.h"
#include "data/read_options.h"
#include "storage/derived_files.h"

namespace headrace {
namespace {

constexpr size_t kWindow = 32 * kKiB;
// Below this share of regular rows, the odd ones are blamed and not the first.
constexpr double kMostRows = 0.6;

// Whole lines of the decoded text: enough for a sample, below the lines to skip.
std::shared_ptr<File> decoded_start(const File& file, const TextForm& form, uint64_t skipped) {
  std::string text;
  uint64_t line_ends = 0;
  bool cut = false;
  decode_text(file, form, [&](std::string_view part) {
    text += part;
    line_ends += std::ranges::count_if(part, [](char c) { return c == '\n' || c == '\r'; });
    cut = (text.size() > 2 * kWindow && line_ends > 2 * skipped + 16) ||
          text.size() > kLongestCsvRecord + kWindow;
    return !cut;
  });
  if (const size_t end = text.find_last_of("\r\n"); cut && end != std::string::npos) {
    text.resize(end + 1);
  }
  return file_of_bytes(file.name(), std::move(text));
}

// Goes past a byte order mark, Excel's "sep=;" and the lines to skip.
CsvPlace find_start(const File& file, const ReadOptions& options, std::string& separator) {
  std::string bytes;
  uint64_t base = 0;
  const auto at = [&, size = file.size()](uint64_t offset) {
    if (offset >= size) return '\0';
    if (offset < base || offset >= base + bytes.size()) {
      base = offset;
      bytes.resize(std::min<uint64_t>(size - offset, 4 * kKiB));
      file.read_at(offset, std::as_writable_bytes(std::span(bytes)));
    }
    return bytes[offset - base];
  };
  const auto holds = [&](uint64_t offset, std::string_view word) {
    return std::ranges::all_of(word, [&](char c) { return at(offset++) == c; });
  };
  CsvPlace place{holds(0, "\xEF\xBB\xBF") ? 3U : 0U, 1};
  const char end = at(place.offset + 5);
  const bool hinted = holds(place.offset, "sep=") && (end == '\r' || end == '\n') &&
                      std::string_view(",;\t| :").find(at(place.offset + 4)) != std::string::npos;
  if (hinted && separator.empty()) separator = at(place.offset + 4);
  const auto skipped = static_cast<uint64_t>(options.skip_rows.value_or(hinted ? 1 : 0));
  for (const uint64_t size = file.size(); place.line <= skipped && place.offset < size;) {
    const char c = at(place.offset++);
    place.line += c == '\n' || (c == '\r' && at(place.offset) != '\n') ? 1 : 0;
  }
  return place;
}

// The separator under which a header stands above the most regular rows. The comma comes last,
// since it is the likeliest to occur within values.
CsvSample choose_sample(const File& file, CsvPlace start, const CsvDialect& stated, size_t named) {
  CsvRecords records(kLongestCsvRecord, kWindow);
  if (!stated.separator.empty()) return {records, file, start, stated};
  std::optional<CsvSample> best;
  std::pair<int, double> best_score;
  for (const char* separator : {"\t", ";", "|", "::", ","}) {
    CsvDialect dialect = stated;
    dialect.separator = separator;
    CsvSample sample(records, file, start, std::move(dialect));
    const size_t first = sample.rows.empty() ? 0 : sample.rows[0].size();
    const bool too_wide = sample.problem && sample.problem->kind == CsvProblem::Kind::kTooWide;
    const bool headed = (sample.width > 1 && (first == sample.width || sample.title_rows() > 0)) ||
                        (named > 1 && first > 0 && sample.rows.back().size() == named);
    const bool splits = first > 1 || (sample.width > 1 && sample.share > kMostRows);
    const std::pair score = headed               ? std::pair(2, sample.share)
                            : splits || too_wide ? std::pair(1, static_cast<double>(first))
                                                 : std::pair(0, 0.0);
    if (score > best_score || (!best && sample.dialect.separator == ",")) {
      best_score = score;
      best = std::move(sample);
    }
  }
  HEADRACE_CHECK(best.has_value());
  return std::move(*best);
}

std::vector<std::string> texts_of(const CsvRow& row) {
  std::vector<std::string> texts;
  texts.reserve(row.size());
  for (const CsvCell& cell : row.cells) texts.push_back(cell.text);
  return texts;
}

// Refuses a first line that may be a title as well as a header.
void check_first_row(const DataFile& file, const CsvSample& sample, const ReadOptions& options) {
  const CsvRow& first = sample.rows[0];
  const std::string place = fmt::format("{}, line {}", quote(file.path), first.begin.line);
  if (first.size() != sample.width && sample.share > kMostRows) {
    fail<DataError>(
        "{}: found {} field{}, but most lines below have {}. If that is a title, set {} to the "
        "number of lines above the header. If it lacks some names, give all in {} and set header "
        "to yes.",
        place, first.size(), first.size() == 1 ? "" : "s", sample.width,
        option_and_flag("skip_rows"), option_and_flag("column_names"));
  }
  if (first.size() > 2 && first.filled() == 1 && !options.skip_rows && options.header.empty() &&
      options.column_names.empty()) {
    fail<DataError>(
        "{}: only one of {} columns has a name. If that is a title, set {} to the number of "
        "lines above the header, and otherwise to 0.",
        place, first.size(), option_and_flag("skip_rows"));
  }
}

bool has_header(const DataFile& file, const CsvSample& sample, size_t index,
                const ReadOptions& options) {
  if (!options.header.empty()) return options.header == "yes";
  const CsvRow& row = sample.rows[index];
  if (!options.column_names.empty()) {
    return std::ranges::is_permutation(texts_of(row), options.column_names) ||
           sample.is_surely_header(index);
  }
  if (!sample.seems_to_be_data(index)) return true;
  fail<DataError>(
      "{} seems to have no header: line {} holds {}. Name the columns with {}, or set {} to no to "
      "have them numbered, or to yes if these are the names.",
      quote(file.path), row.begin.line, quote_list(texts_of(row), 4),
      option_and_flag("column_names"), option_and_flag("header"));
}

void name_columns(const CsvRow& row, const ReadOptions& options, CsvHeader& header) {
  for (const CsvCell& cell : row.cells) {
    const size_t index = header.names.size();
    std::string& name = header.names.emplace_back();
    if (!header.is_present) {
      name = fmt::format("column_{}", index + 1);
    } else if (cell.text.empty()) {
      // As pandas names it, so that a model serves both the file and the frame read from it.
      name = fmt::format("Unnamed: {}", index);
    } else if (options.encoding.empty()) {
      append_as_utf8(cell.text, name);
      header.is_utf8 = header.is_utf8 && name == cell.text;
    } else {
      name = valid_name(cell.text);
    }
  }
}

// The names that the user gave. In a header they may stand in another order.
void rename_columns(const DataFile& file, const CsvSample& sample, size_t index,
                    const ReadOptions& options, CsvHeader& header) {
  const size_t given = options.column_names.size();
  if (std::ranges::count(std::span(sample.rows).subspan(index), given, &CsvRow::size) == 0) {
    fail<DataError>("{}, line {}: found {} fields parted by {}, but column_names has {}. {}",
                    quote(file.path), sample.rows[index].begin.line, sample.rows[index].size(),
                    quote(sample.dialect.separator), given,
                    "Name every column, or set " + option_and_flag("separator") + ".");
  }
  if (options.header.empty() && std::ranges::is_permutation(header.names, options.column_names)) {
    return;
  }
  header.names.clear();
  for (const std::string& name : options.column_names) header.names.push_back(valid_name(name));
}

}  // namespace

CsvHeader read_csv_header(const DataFile& file, const ReadOptions& options) {
  std::shared_ptr<File> text = file.open();
  CsvHeader header{.form = find_text_form(*text, options.encoding),
                   .dialect = {.separator = options.separator,
                               .has_quotes = options.quotes != "no",
                               .keeps_empty_rows = options.empty_rows == "keep",
                               .null_values = options.null_values ? &*options.null_values : nullptr,
                               .date_order = date_order_named(options.date_order)}};
  if (!header.form.is_plain() || file.files->is_remote()) {
    text = decoded_start(*text, header.form, options.skip_rows.value_or(0));
  }
  const CsvPlace start = find_start(*text, options, header.dialect.separator);
  const CsvSample sample = choose_sample(*text, start, header.dialect, options.column_names.size());
  if (sample.rows.empty() && sample.problem) {
    throw DataError(explain(*sample.problem, file.path, 0).text());
  }
  if (sample.rows.empty()) return header;

  const size_t index = options.skip_rows || options.header == "no" ? 0 : sample.title_rows();
  const bool replaced = options.header == "yes" && !options.column_names.empty();
  if (index == 0 && !replaced && options.header != "no") check_first_row(file, sample, options);
  const CsvRow& row = sample.rows[index];
  header.dialect = sample.dialect;
  header.has_title = index > 0;
  header.is_present = has_header(file, sample, index, options);
  header.body = header.is_present ? row.end : header.dialect.keeps_empty_rows ? start : row.begin;
  header.skipped_lines = (header.is_present ? row.begin.line : start.line) - 1;
  // Without a header the first line may be a bad one, like any other.
  const auto usual = std::ranges::find(sample.rows, sample.width, &CsvRow::size);
  name_columns(header.is_present ? row : *usual, options, header);
  if (!options.column_names.empty()) rename_columns(file, sample, index, options, header);
  return header;
}

}  // namespace headrace
