#include "data/csv_index.h"

#include <algorithm>

#include "core/machine.h"
#include "core/math.h"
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

// What was found from `begin` on. Lines count from there.
struct Survey {
  uint64_t begin = 0;
  CsvPlace end;
  uint64_t rows = 0;
  size_t window = 0;
  std::optional<CsvProblem> problem;
  std::vector<CsvEvidence> fields;
};

size_t evidence_bytes(size_t columns) { return columns * (sizeof(CsvEvidence) + 3 * 80); }

size_t worker_bytes(size_t columns) {
  return CsvRecords::memory_bytes(kLongestGuessed, columns) +
         kStretchesPerWorker * evidence_bytes(columns);
}

Survey survey(CsvRecords& records, size_t columns) {
  const CsvPlace begin = records.place();
  Survey found{.begin = begin.offset, .fields = std::vector<CsvEvidence>(columns)};
  while (const size_t rows = records.read(columns, kMaxBatchRows)) {
    for (size_t i = 0; i < columns; ++i) found.fields[i].add(records, i, columns, rows);
    found.rows += rows;
  }
  found.problem = records.problem();
  if (!found.problem) found.end = records.place();
  found.window = records.longest();
  return found;
}

// A start inside quotes nearly always runs into a problem at once, and then the next line is tried.
Survey survey_by_guess(CsvRecords& records, const CsvFile& file, const Stretch& stretch) {
  const auto opened = file.data->open();
  Survey found;
  uint64_t begin = stretch.begin;
  for (int guess = 0; guess < kMostGuesses; ++guess) {
    if (stretch.begin != file.body.offset) {
      records.start(*opened, file.separator, {guess == 0 ? begin - 1 : begin}, stretch.end);
      records.skip_line();
      begin = records.place().offset;
    }
    records.start(*opened, file.separator, {begin}, stretch.end);
    found = survey(records, file.columns->size());
    if (!found.problem || found.rows > 8 || stretch.begin == file.body.offset) break;
  }
  return found;
}

// Joins surveys in order.
class IndexBuilder {
 public:
  IndexBuilder(Context& context, std::span<const CsvFile> files, size_t columns, CsvSizes sizes)
      : context_(context), files_(files), sizes_(sizes), evidence_(columns) {}

  void add(const Stretch& stretch, Survey found) {
    const CsvFile& file = files_[stretch.file];
    if (stretch.begin == file.body.offset) next_ = file.body;
    if (next_.offset < stretch.end) {
      if (found.problem || found.begin != next_.offset) found = survey_exactly(file, stretch);
      if (found.rows > 0) {
        index_.pieces.push_back({rows_, found.rows});
        index_.spans.push_back({stretch.file, next_, found.end.offset});
      }
      for (size_t i = 0; i < found.fields.size(); ++i) {
        evidence_[(*file.columns)[i]].append(found.fields[i], stretch.file, next_.line);
      }
      index_.window = std::max(index_.window, found.window);
      rows_ += found.rows;
      next_ = {found.end.offset, next_.line + found.end.line};
    }
    if (stretch.end == file.data->info.size) file.data->check_unchanged();
  }

  CsvIndex finish() {
    index_.columns =
        settle_types(evidence_, std::ranges::count(files_, ',', &CsvFile::separator) > 0);
    return std::move(index_);
  }

 private:
  Survey survey_exactly(const CsvFile& file, const Stretch& stretch) {
    context_.check_stop();
    const auto opened = file.data->open();
    CsvRecords records(kLongestCsvRecord, sizes_.window);
    records.start(*opened, file.separator, {next_.offset}, stretch.end);
    Survey found = survey(records, file.columns->size());
    if (found.problem) {
      found.problem->line += next_.line;
      refuse_csv(*file.data, *found.problem, file.columns->size());
    }
    return found;
  }

  Context& context_;
  std::span<const CsvFile> files_;
  CsvSizes sizes_;
  std::vector<CsvEvidence> evidence_;
  CsvIndex index_;
  CsvPlace next_;
  uint64_t rows_ = 0;
};

std::vector<Stretch> cut_files(std::span<const CsvFile> files, size_t piece_bytes) {
  std::vector<Stretch> stretches;
  for (size_t i = 0; i < files.size(); ++i) {
    const uint64_t size = files[i].data->info.size;
    for (uint64_t begin = files[i].body.offset; begin < size; begin += piece_bytes) {
      stretches.push_back({i, begin, std::min(size, begin + piece_bytes)});
    }
  }
  return stretches;
}

}  // namespace

size_t least_indexing_bytes(size_t columns) {
  return CsvRecords::memory_bytes(kLongestCsvRecord, columns) + 2 * evidence_bytes(columns) +
         worker_bytes(columns);
}

CsvIndex index_csv(Context& context, const std::string& description, std::span<const CsvFile> files,
                   size_t columns, CsvSizes sizes) {
  const std::vector<Stretch> stretches = cut_files(files, sizes.piece);
  const std::string purpose = "read " + description;
  const Reservation first = context.budget().reserve(least_indexing_bytes(columns), purpose);
  const size_t each = worker_bytes(columns);
  const int workers = context.workers_within(context.budget().available() + each, each);
  const Reservation others = context.budget().reserve((workers - 1) * each, purpose);

  uint64_t bytes = 0;
  for (const Stretch& stretch : stretches) bytes += stretch.end - stretch.begin;
  context.progress().begin("Indexing " + description, bytes / 1'000'000, "MB");
  uint64_t done = 0;

  IndexBuilder builder(context, files, columns, sizes);
  std::vector<std::optional<CsvRecords>> records(workers);
  for (std::span<const Stretch> left = stretches; !left.empty();) {
    std::vector<Survey> surveys(std::min(left.size(), workers * kStretchesPerWorker));
    context.parallel_for(surveys.size(), workers, [&](size_t i, int worker) {
      if (!records[worker]) records[worker].emplace(kLongestGuessed, sizes.window);
      surveys[i] = survey_by_guess(*records[worker], files[left[i].file], left[i]);
    });
    const uint64_t before = done;
    for (size_t i = 0; i < surveys.size(); ++i) {
      builder.add(left[i], std::move(surveys[i]));
      done += left[i].end - left[i].begin;
    }
    context.progress().advance(done / 1'000'000 - before / 1'000'000);
    left = left.subspan(surveys.size());
  }
  context.progress().end();
  if (bytes >= 4 * kMiB) trim_heap();
  return builder.finish();
}

}  // namespace headrace
