#include "data/csv_index.h"

#include <algorithm>

#include "core/bytes.h"
#include "core/hash.h"
#include "core/machine.h"
#include "core/math.h"
#include "core/text.h"
#include "data/indexing.h"
#include "data/read_options.h"
#include "runtime/context.h"

// Files are cut at fixed offsets, and a stretch owns the records that start within it. Only the
// bytes before a stretch can tell whether it begins inside quotes, so each thread guesses where its
// first record starts. The guesses are then checked in order against where the previous stretch
// really ended, and the rare wrong one is done again.

namespace headrace {
namespace {

constexpr size_t kStretchesPerWorker = 8;
// Longer records are left to the ordered pass, so that only one thread needs room for them.
constexpr size_t kLongestGuessed = kMiB;
constexpr int kMostGuesses = 32;

struct Stretch {
  size_t file = 0;
  uint64_t begin = 0;
  uint64_t end = 0;
};

// What was found from `begin` on. Lines count from there. It ends before a problem.
struct Survey {
  uint64_t begin = 0;
  CsvPlace end;
  uint64_t rows = 0;
  uint64_t empty_rows = 0;
  size_t window = 0;
  std::optional<CsvProblem> problem;
  std::vector<CsvEvidence> fields;
};

// Calls `visit` on each number and text that other ranks need. Of a problem, that is only that
// there is one.
template <class Visit>
void for_each_value(Survey& found, Visit visit) {
  const auto all = [&](auto&... values) { (visit(values), ...); };
  all(found.begin, found.end.offset, found.end.line, found.rows, found.empty_rows, found.window);
  for (CsvEvidence& field : found.fields) {
    all(field.forms, field.longest, field.has_gaps, field.date_orders, field.numbers, field.moments,
        field.texts, field.skipped, field.like_numbers, field.like_dates);
    for (CsvExample* example :
         {&field.first_text, &field.first_comma, &field.first_grouped, &field.first_date}) {
      all(example->file, example->line, example->text);
    }
  }
}

void share(Communicator& comm, std::vector<Survey>& surveys) {
  const auto put = [&](size_t i, ByteWriter& out) {
    out.put(surveys[i].problem.has_value());
    out.put(surveys[i].fields.size());
    for_each_value(surveys[i], [&](const auto& value) { out.put(value); });
  };
  const auto get = [&](size_t i, ByteReader& in) {
    if (in.get<bool>()) surveys[i].problem.emplace();
    surveys[i].fields.resize(in.get_count(1));
    for_each_value(surveys[i], [&]<class T>(T& value) { value = in.get<T>(); });
  };
  share_surveys(comm, surveys.size(), put, get);
}

size_t evidence_bytes(size_t columns) { return columns * (sizeof(CsvEvidence) + 4 * 80); }

size_t worker_bytes(size_t columns) {
  return CsvRecords::memory_bytes(kLongestGuessed, columns) +
         kStretchesPerWorker * evidence_bytes(columns);
}

// The table's columns, with the types that the user has stated.
struct Columns {
  std::span<const std::string> names;
  std::vector<std::optional<ColumnType>> stated;
};

// The first of the rows last read that has a value of another type than the stated one.
std::optional<CsvProblem> find_misfit(const CsvRecords& records, const CsvFile& file,
                                      const Columns& columns, size_t& rows) {
  std::optional<CsvProblem> found;
  const size_t width = file.columns->size();
  for (size_t i = 0; i < width; ++i) {
    const size_t column = (*file.columns)[i];
    const std::optional<ColumnType> type = columns.stated[column];
    for (size_t row = 0; type && type != ColumnType::kText && row < rows; ++row) {
      const CsvField& field = records.fields()[row * width + i];
      if (fits(field, *type, records.dialect().date_order)) continue;
      found = {CsvProblem::Kind::kWrongType, records.place_of(row), i + 1,
               fmt::format("column {} holds {}, but column_types says {}",
                           quote(columns.names[column]), quote(field.text()), to_string(*type))};
      rows = row;
    }
  }
  return found;
}

Survey survey(CsvRecords& records, const CsvFile& file, const Columns& columns) {
  const size_t width = file.columns->size();
  Survey found{.begin = records.place().offset, .fields = std::vector<CsvEvidence>(width)};
  while (!found.problem) {
    size_t rows = records.read(width, kMaxBatchRows);
    if (rows == 0) break;
    found.problem = find_misfit(records, file, columns, rows);
    for (size_t i = 0; i < width; ++i) found.fields[i].add(records, i, width, rows);
    found.rows += rows;
  }
  if (!found.problem) found.problem = records.problem();
  found.end = found.problem ? found.problem->place : records.place();
  found.empty_rows = records.skipped_empty_rows();
  found.window = records.longest();
  return found;
}

// A start inside quotes nearly always runs into a problem at once, and then the next line is tried.
Survey survey_by_guess(CsvRecords& records, const CsvFile& file, const Columns& columns,
                       const Stretch& stretch) {
  const auto opened = file.open();
  const CsvDialect& dialect = file.header.dialect;
  const bool is_first = stretch.begin == file.header.body.offset;
  Survey found;
  uint64_t begin = stretch.begin;
  for (int guess = 0; guess < kMostGuesses; ++guess) {
    if (!is_first) {
      records.start(*opened, dialect, {guess == 0 ? begin - 1 : begin}, stretch.end);
      records.skip_line();
      begin = records.place().offset;
    }
    records.start(*opened, dialect, {begin}, stretch.end);
    found = survey(records, file, columns);
    if (!found.problem || found.rows > 8 || is_first) break;
  }
  return found;
}

// Joins surveys in order.
class IndexBuilder {
 public:
  IndexBuilder(Context& context, std::span<const CsvFile> files, const Columns& columns,
               const ReadOptions& options, CsvSizes sizes)
      : context_(context),
        files_(files),
        columns_(columns),
        options_(options),
        sizes_(sizes),
        evidence_(columns.names.size()) {}

  void add(const Stretch& stretch, const Survey& guessed) {
    const CsvFile& file = files_[stretch.file];
    if (stretch.begin == file.header.body.offset) next_ = file.header.body;
    if (next_.offset < stretch.end) {
      const bool is_right = !guessed.problem && guessed.begin == next_.offset;
      is_right ? take(stretch.file, guessed) : survey_exactly(stretch);
    }
    if (stretch.end == file.size()) file.data->check_unchanged();
  }

  CsvIndex finish() {
    std::set<std::string> separators;
    for (const CsvFile& file : files_) separators.insert(file.header.dialect.separator);
    index_.columns = settle_types(evidence_, columns_.stated, options_, separators);
    return std::move(index_);
  }

 private:
  void take(size_t file, const Survey& found) {
    if (found.rows > 0) {
      index_.pieces.push_back({rows_, found.rows});
      index_.spans.push_back({file, next_, found.end.offset});
      index_.window = std::max(index_.window, found.window);
    }
    for (size_t i = 0; i < found.fields.size(); ++i) {
      evidence_[(*files_[file].columns)[i]].append(found.fields[i], file, next_.line);
    }
    index_.empty_rows += found.empty_rows;
    rows_ += found.rows;
    next_ = {found.end.offset, next_.line + found.end.line};
  }

  void survey_exactly(const Stretch& stretch) {
    const CsvFile& file = files_[stretch.file];
    const auto opened = file.open();
    CsvRecords records(kLongestCsvRecord, sizes_.window);
    while (next_.offset < stretch.end) {
      context_.check_stop();
      records.start(*opened, file.header.dialect, {next_.offset}, stretch.end);
      Survey found = survey(records, file, columns_);
      take(stretch.file, found);
      if (!found.problem) return;
      found.problem->place = next_;
      count_bad_row(file, *found.problem);
      // A stray quote swallows good lines, so only the first line of a broken record is dropped.
      records.start(*opened, file.header.dialect, next_, file.size());
      if (found.problem->kind == CsvProblem::Kind::kWrongType) {
        records.read_any();
      } else {
        records.skip_line();
      }
      next_ = records.place();
    }
  }

  void count_bad_row(const CsvFile& file, const CsvProblem& problem) {
    const bool skips = options_.bad_rows == "skip";
    index_.bad_rows += skips ? 1 : 0;
    if (index_.bad_rows > 1 && std::cmp_less_equal(index_.bad_rows, options_.max_bad_rows)) return;
    file.data->check_unchanged();
    const CsvComplaint complaint = explain(problem, file.data->path, file.columns->size());
    if (!skips) {
      fail<DataError>("{} To go on without such lines, set {} to skip.", complaint.text(),
                      option_and_flag("bad_rows"));
    }
    if (index_.bad_rows == 1) index_.first_bad_row = complaint.cause;
    if (std::cmp_less_equal(index_.bad_rows, options_.max_bad_rows)) return;
    fail<DataError>("More than {} lines are bad, which is all that {} allows. The last is {}",
                    format_count(options_.max_bad_rows), option_and_flag("max_bad_rows"),
                    complaint.text());
  }

  Context& context_;
  std::span<const CsvFile> files_;
  const Columns& columns_;
  const ReadOptions& options_;
  CsvSizes sizes_;
  std::vector<CsvEvidence> evidence_;
  CsvIndex index_;
  CsvPlace next_;
  uint64_t rows_ = 0;
};

// How many stretches each rank surveys in a round, which all must agree on.
size_t agree_on_rounds(Context& context, std::span<const CsvFile> files, size_t columns,
                       size_t wanted) {
  Communicator& comm = context.comm();
  if (comm.size() == 1) return wanted;
  uint64_t digest = columns;
  for (const CsvFile& file : files) digest = combine(digest, file.size());
  const size_t room = context.budget().available() / 3 / evidence_bytes(columns) / comm.size();
  const auto own = static_cast<int64_t>(digest >> 1);
  std::array least = {static_cast<int64_t>(std::clamp<size_t>(room, 1, wanted)), own, -own};
  comm.allreduce(least, Reduction::kMin);
  if (least[1] != -least[2]) refuse_different_files("CSV");
  return least[0];
}

std::vector<Stretch> cut_files(std::span<const CsvFile> files, size_t piece_bytes) {
  std::vector<Stretch> stretches;
  for (size_t i = 0; i < files.size(); ++i) {
    const uint64_t size = files[i].size();
    for (uint64_t begin = files[i].header.body.offset; begin < size; begin += piece_bytes) {
      stretches.push_back({i, begin, std::min(size, begin + piece_bytes)});
    }
  }
  return stretches;
}

}  // namespace

size_t least_indexing_bytes(size_t columns) {
  return std::max(kDecodingBytes, CsvRecords::memory_bytes(kLongestCsvRecord, columns) +
                                      2 * evidence_bytes(columns) + worker_bytes(columns));
}

CsvIndex index_csv(Context& context, const std::string& description, std::span<const CsvFile> files,
                   std::span<const std::string> names, const ReadOptions& options, CsvSizes sizes) {
  Columns columns{.names = names};
  for (const std::string& name : names) columns.stated.push_back(stated_type(options, name));
  const std::vector<Stretch> stretches = cut_files(files, sizes.piece);
  const std::string purpose = "read " + description;
  const Reservation first = context.budget().reserve(least_indexing_bytes(names.size()), purpose);
  const size_t each = worker_bytes(names.size());
  const int workers = context.workers_within(context.budget().available() + each, each);
  const Reservation others = context.budget().reserve((workers - 1) * each, purpose);

  uint64_t bytes = 0;
  for (const Stretch& stretch : stretches) bytes += stretch.end - stretch.begin;
  ByteProgress progress(context.progress(), "Indexing " + description, bytes);

  IndexBuilder builder(context, files, columns, options, sizes);
  std::vector<std::optional<CsvRecords>> records(workers);
  Communicator& comm = context.comm();
  const size_t own = agree_on_rounds(context, files, names.size(), workers * kStretchesPerWorker);
  for (std::span<const Stretch> left = stretches; !left.empty();) {
    std::vector<Survey> surveys(std::min(left.size(), own * comm.size()));
    context.parallel_for(surveys.size(), workers, [&](size_t i, int worker) {
      if (std::cmp_not_equal(i % comm.size(), comm.rank())) return;
      if (!records[worker]) records[worker].emplace(kLongestGuessed, sizes.window);
      surveys[i] = survey_by_guess(*records[worker], files[left[i].file], columns, left[i]);
    });
    share(comm, surveys);
    for (size_t i = 0; i < surveys.size(); ++i) {
      builder.add(left[i], surveys[i]);
      progress.advance(left[i].end - left[i].begin);
    }
    left = left.subspan(surveys.size());
  }
  context.progress().end();
  if (bytes >= 4 * kMiB) trim_heap();
  return builder.finish();
}

}  // namespace headrace
