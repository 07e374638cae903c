#include "data/csv_header.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "core/error.h"
#include "core/text.h"
#include "data/file_source.h"
#include "data/values.h"

namespace headrace {
namespace {

using namespace std::string_view_literals;

constexpr size_t kSampleRows = 32;
constexpr size_t kSampleBytes = 32 * kKiB;

struct Cell {
  std::string text;
  bool quoted = false;
};
using Row = std::vector<Cell>;

// The first records of a file, as one separator splits them.
struct Sample {
  char separator = ',';
  std::vector<Row> rows;
  std::vector<uint64_t> lines;
  CsvPlace body;
  std::optional<CsvProblem> problem;

  size_t columns() const { return rows.empty() ? 0 : rows[0].size(); }

  double share_with(size_t count) const {
    const auto matching = std::ranges::count(rows, count, &Row::size);
    return static_cast<double>(matching) / static_cast<double>(rows.size() + (problem ? 1 : 0));
  }
};

// Returns the size of the byte order mark.
size_t check_is_text(const DataFile& file, const File& opened) {
  struct Signature {
    std::string_view magic;
    std::string_view form;
    std::string_view way_out;
  };
  static constexpr std::string_view kUnpack = "Decompress it first.";
  static constexpr std::string_view kExport = "Save it as CSV in UTF-8, or as Parquet.";
  static constexpr std::array<Signature, 12> kSignatures = {{
      {"\x1F\x8B", "compressed with gzip", kUnpack},
      {"\x28\xB5\x2F\xFD", "compressed with zstd", kUnpack},
      {"BZh91AY", "compressed with bzip2", kUnpack},
      {"\xFD\x37zXZ", "compressed with xz", kUnpack},
      {"\x04\x22\x4D\x18", "compressed with lz4", kUnpack},
      {"PK\x03\x04", "a zip archive or an Excel workbook", "Unpack it, or save it as CSV."},
      {"\xFF\xFE", "UTF-16", kExport},
      {"\xFE\xFF", "UTF-16", kExport},
      {"ARROW1\0"sv, "an Arrow IPC (Feather) file", kExport},
      {"{\"", "JSON", kExport},
      {"PARE\x15", "encrypted Parquet", "Write it without encryption."},
      {"PAR1\x15", "Parquet without its footer", "It is cut short: write or copy it again."},
  }};
  std::string start(std::min<uint64_t>(file.info.size, 1024), '\0');
  opened.read_at(0, std::as_writable_bytes(std::span(start)));
  if (start.starts_with("PAR1") && parquet_footer_size(opened)) {
    fail<DataError>(
        "{} is Parquet, but the first file of the table is not. Choose the files of "
        "one kind with a glob such as '*.parquet'.",
        quote(file.path));
  }
  for (const Signature& signature : kSignatures) {
    if (start.starts_with(signature.magic)) {
      fail<DataError>("{} is {}, which cannot be read. {}", quote(file.path), signature.form,
                      signature.way_out);
    }
  }
  if (start.find('\0') != std::string::npos) {
    fail<DataError>("{} holds zero bytes, so it is UTF-16 or not text at all. {}", quote(file.path),
                    kExport);
  }
  return start.starts_with("\xEF\xBB\xBF") ? 3 : 0;
}

Sample take_sample(CsvRecords& records, const File& file, uint64_t offset, char separator) {
  Sample sample{.separator = separator};
  records.start(file, separator, {offset, 1}, file.size());
  while (sample.rows.size() < kSampleRows &&
         (sample.rows.size() < 4 || records.place().offset < kSampleBytes)) {
    const std::span<const CsvField> fields = records.read_any();
    if (fields.empty()) break;
    if (fields.size() == 1 && fields[0].quoted == 0 && trim(fields[0].text()).empty()) continue;
    Row& row = sample.rows.emplace_back();
    for (const CsvField& field : fields) {
      const std::string_view text = field.quoted != 0 ? field.text() : trim(field.text());
      row.push_back({std::string(text.substr(0, sample.rows.size() == 1 ? text.size() : 64)),
                     field.quoted != 0});
    }
    sample.lines.push_back(records.line_of(0));
    if (sample.rows.size() == 1) sample.body = records.place();
  }
  sample.problem = records.problem();
  return sample;
}

// The separator that splits the most rows as it does the header, and then into the most fields.
// The comma comes last, since it is the likeliest to occur within values.
Sample choose_separator(const DataFile& file, const File& opened, uint64_t offset) {
  CsvRecords records(kLongestCsvRecord, kSampleBytes);
  Sample best;
  std::pair<double, size_t> best_score;
  std::optional<CsvProblem> title;
  for (const char separator : {'\t', ';', '|', ','}) {
    Sample sample = take_sample(records, opened, offset, separator);
    const size_t last = sample.rows.empty() ? 0 : sample.rows.back().size();
    if (sample.columns() == 1 && last > 1 && sample.rows.size() > 2 &&
        sample.share_with(last) > 0.6) {
      title = {.line = sample.lines[0], .fields = last};
    }
    const size_t columns = sample.columns();
    const std::pair score(columns > 1 ? sample.share_with(columns) : 0, columns);
    if ((columns > 1 && score > best_score) || (separator == ',' && best.rows.empty())) {
      best_score = score;
      best = std::move(sample);
    }
  }
  if (best.columns() == 1 && title) {
    fail<DataError>(
        "{}, line {}: found 1 field, but most lines below have {}. If that is a title "
        "or a comment, remove it, so that the column names come first.",
        quote(file.path), title->line, title->fields);
  }
  if (best.rows.empty() && best.problem) refuse_csv(file, *best.problem, 0);
  return best;
}

std::optional<double> value_of(const Cell& cell) {
  std::string text = cell.text;
  std::ranges::replace(text, ',', '.');
  if (const auto number = parse_number(text)) return number;
  const auto moment = parse_moment(cell.text);
  return moment ? std::optional(moment->to_number()) : std::nullopt;
}

// 0, 1, 2 from a data frame without names, or years such as 2000, 2005, 2010.
bool counts_up(std::span<const double> numbers, const Row& header) {
  if (numbers.size() == 1) return numbers[0] == 0 && header.size() > 1 && header[0].text.empty();
  const double step = numbers[1] - numbers[0];
  for (size_t i = 1; i < numbers.size(); ++i) {
    if (numbers[i] - numbers[i - 1] != step || std::trunc(numbers[i]) != numbers[i]) return false;
  }
  return step == 1 || (step > 0 && numbers.size() > 2);
}

// Whether the first line holds numbers wherever the others do or, if none do, their very values.
bool header_is_data(const Sample& sample) {
  const Row& header = sample.rows[0];
  std::vector<double> numbers;
  size_t recurring = 0;
  for (size_t column = 0; column < header.size(); ++column) {
    const Cell& name = header[column];
    size_t values = 0;
    size_t others = 0;
    bool quoted = false;
    bool recurs = false;
    for (const Row& row : std::span(sample.rows).subspan(1)) {
      if (row.size() != header.size() || is_null_word(row[column].text)) continue;
      ++(value_of(row[column]) ? values : others);
      quoted = quoted || row[column].quoted;
      recurs = recurs || (row[column].text == name.text && row[column].quoted == name.quoted);
    }
    recurring += recurs ? 1 : 0;
    if (values <= others || is_null_word(name.text)) continue;
    const auto number = value_of(name);
    if (!number || (name.quoted && !quoted)) return false;
    numbers.push_back(*number);
  }
  if (!numbers.empty()) return !counts_up(numbers, header);
  return header.size() > 1 && 2 * recurring > header.size();
}

void check_header(const DataFile& file, const Sample& sample) {
  const Row& header = sample.rows[0];
  const auto is_empty = [](const Cell& cell) { return cell.text.empty(); };
  const bool lone = header.size() > 2 && std::all_of(header.begin() + 1, header.end(), is_empty);
  if (lone) {
    fail<DataError>(
        "{}, line {}: only the first of {} columns has a name. If that is a title, "
        "remove it, so that the column names come first.",
        quote(file.path), sample.lines[0], header.size());
  }
  const size_t last = sample.rows.back().size();
  if (sample.rows.size() > 3 && sample.share_with(header.size()) * sample.rows.size() < 1.5 &&
      sample.share_with(last) > 0.6) {
    fail<DataError>(
        "{}, line {}: found {} fields, but most lines below have {}. Give every column "
        "a name or, if that line is a title, remove it.",
        quote(file.path), sample.lines[0], header.size(), last);
  }
  if (header_is_data(sample)) {
    std::vector<std::string> texts;
    for (const Cell& cell : header) texts.push_back(cell.text);
    fail<DataError>(
        "{} seems to have no header: line {} holds {}. Add a first line of column "
        "names or, if these are the names, put them in double quotes.",
        quote(file.path), sample.lines[0], quote_list(texts, 4));
  }
}

}  // namespace

CsvHeader read_csv_header(const DataFile& file) {
  const auto opened = file.open();
  const Sample sample = choose_separator(file, *opened, check_is_text(file, *opened));
  if (sample.rows.empty()) return {};
  check_header(file, sample);
  CsvHeader header{.separator = sample.separator, .body = sample.body};
  for (const Cell& cell : sample.rows[0]) {
    // As pandas names it, so that a model serves both the file and the frame read from it.
    header.names.push_back(cell.text.empty() ? fmt::format("Unnamed: {}", header.names.size())
                                             : valid_name(cell.text));
  }
  return header;
}

void refuse_csv(const DataFile& file, const CsvProblem& problem, size_t columns) {
  file.check_unchanged();
  const std::string place = fmt::format("{}, line {}", quote(file.path), problem.line);
  switch (problem.kind) {
    case CsvProblem::Kind::kRagged:
      fail<DataError>(
          "{}: found {} field{}, but the header has {}. Correct or remove the line. A "
          "value that holds the separator or a line break needs double quotes.",
          place, problem.fields, problem.fields == 1 ? "" : "s", columns);
    case CsvProblem::Kind::kUnclosedQuote:
      fail<DataError>("{}: the quote that opens field {} is never closed. Close or remove it.",
                      place, problem.fields);
    case CsvProblem::Kind::kTextAfterQuote:
      fail<DataError>(
          "{}: field {} goes on after its closing quote. Put the whole value in "
          "quotes, and write each quote within it twice.",
          place, problem.fields);
    default:
      fail<DataError>(
          "{}: the row is longer than {}, which is the limit. Look for a quote that is "
          "not closed, or save the table as Parquet.",
          place, format_bytes(kLongestCsvRecord));
  }
}

}  // namespace headrace
