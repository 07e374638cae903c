#include "data/libsvm_index.h"

#include <algorithm>
#include <atomic>
#include <cmath>

#include "core/bytes.h"
#include "core/hash.h"
#include "core/text.h"
#include "data/indexing.h"
#include "data/libsvm_lines.h"
#include "runtime/context.h"

namespace headrace {
namespace {

// What the lines that start in one stretch of a file hold, up to the first that has a problem.
struct Stretch {
  LibsvmSpan span;
  uint64_t lines = 0;
  uint64_t rows = 0;
  int32_t size = 0;
  bool has_whole_labels = true;
  bool lacks_labels = false;
  std::string problem;

  template <class Visit>
  void for_each_value(Visit visit) {
    const auto all = [&](auto&... values) { (visit(values), ...); };
    all(span.begin, span.end, span.entries, lines, rows, size, has_whole_labels, lacks_labels,
        problem);
  }
};

size_t text_room(uint64_t file_bytes) {
  return std::min<uint64_t>(file_bytes, kLibsvmPieceBytes + kLongestLibsvmLine);
}

void refuse_repeats(LibsvmLine line, size_t entries) {
  std::vector<int32_t> indexes(entries);
  for (int32_t& index : indexes) index = line.take_entry().index;
  std::ranges::sort(indexes);
  if (const auto twice = std::ranges::adjacent_find(indexes); twice != indexes.end())
    fail<DataError>("index {} occurs twice. Keep one of its values.", *twice);
}

void add_row(LibsvmLine line, bool has_qid, Stretch& found) {
  const double label = line.take_label();
  found.lacks_labels |= std::isnan(label);
  found.has_whole_labels &=
      std::isnan(label) || (std::trunc(label) == label && std::abs(label) < 0x1p53);
  if (line.take_qid().has_value() != has_qid) {
    fail<DataError>("the row has {} qid, unlike the file's first. Give one to all rows or to none.",
                    has_qid ? "no" : "a");
  }
  const LibsvmLine whole = line;
  size_t entries = 0;
  bool is_rising = true;
  for (int32_t last = -1; !line.at_end(); ++entries) {
    const int32_t index = line.take_entry().index;
    is_rising &= index > std::exchange(last, index);
    found.size = std::max(found.size, index + 1);
  }
  if (!is_rising) refuse_repeats(whole, entries);
  found.span.entries += entries;
  ++found.rows;
}

void survey(LibsvmLines& lines, const LibsvmFile& file, Stretch& found) {
  lines.start(*file.open(), found.span.begin, found.span.end);
  if (found.span.begin > 0) found.span.begin = lines.offset();
  try {
    while (const auto line = lines.next()) add_row(*line, file.has_qid, found);
  } catch (const DataError& error) {
    found.problem = error.what();
  }
  found.span.end = lines.offset();
  found.lines = lines.lines();
  file.data->check_unchanged();
}

std::vector<Stretch> cut_files(Communicator& comm, std::span<const LibsvmFile> files) {
  std::vector<Stretch> stretches;
  uint64_t digest = 0;
  for (size_t i = 0; i < files.size(); ++i) {
    const uint64_t size = files[i].size();
    digest = combine(digest, size);
    for (uint64_t begin = 0; begin < size; begin += kLibsvmPieceBytes)
      stretches.push_back({{i, begin, std::min(size, begin + kLibsvmPieceBytes)}});
  }
  if (comm.any(comm.broadcast(to_hex(digest)) != to_hex(digest))) refuse_different_files("LibSVM");
  return stretches;
}

void share(Communicator& comm, std::vector<Stretch>& stretches) {
  const auto put = [&](size_t i, ByteWriter& out) {
    stretches[i].for_each_value([&](const auto& value) { out.put(value); });
  };
  const auto get = [&](size_t i, ByteReader& in) {
    stretches[i].for_each_value([&]<class T>(T& value) { value = in.get<T>(); });
  };
  share_surveys(comm, stretches.size(), put, get);
}

LibsvmIndex join(std::span<const Stretch> stretches, std::span<const LibsvmFile> files) {
  LibsvmIndex index;
  std::vector<uint64_t> lines(files.size());
  uint64_t rows = 0;
  for (const Stretch& found : stretches) {
    const size_t file = found.span.file;
    const uint64_t before = std::exchange(lines[file], lines[file] + found.lines);
    if (!found.problem.empty())
      fail<DataError>("{}, line {}: {}", quote(files[file].data->path), lines[file], found.problem);
    if (found.rows == 0) continue;
    index.pieces.push_back({std::exchange(rows, rows + found.rows), found.rows});
    index.spans.emplace_back(found.span).lines_before = before;
    index.size = std::max(index.size, found.size);
    index.has_whole_labels &= found.has_whole_labels;
    index.lacks_labels |= found.lacks_labels;
  }
  return index;
}

}  // namespace

size_t libsvm_indexing_bytes(uint64_t file_bytes) {
  // The indexes of a line that is out of order take no more than its text.
  return text_room(file_bytes) + std::min<uint64_t>(file_bytes, kLongestLibsvmLine) + kPageBytes;
}

LibsvmIndex index_libsvm(Context& context, const std::string& description,
                         std::span<const LibsvmFile> files) {
  Communicator& comm = context.comm();
  std::vector<Stretch> stretches = cut_files(comm, files);
  uint64_t largest = 0;
  uint64_t bytes = 0;
  for (const LibsvmFile& file : files) {
    largest = std::max(largest, file.size());
    bytes += file.size();
  }
  const size_t each = libsvm_indexing_bytes(largest);
  const int workers = context.workers_within(context.budget().available(), each);
  const Reservation reservation = context.budget().reserve(workers * each, "read " + description);

  ByteProgress progress(context.progress(), "Indexing " + description, bytes);
  std::vector<std::optional<LibsvmLines>> lines(workers);
  std::atomic<size_t> bad = SIZE_MAX;
  context.parallel_for(stretches.size(), workers, [&](size_t i, int worker) {
    const uint64_t length = stretches[i].span.end - stretches[i].span.begin;
    // What follows a problem is never looked at.
    if (std::cmp_equal(i % comm.size(), comm.rank()) && i < bad) {
      if (!lines[worker]) lines[worker].emplace(text_room(largest));
      survey(*lines[worker], files[stretches[i].span.file], stretches[i]);
      if (!stretches[i].problem.empty()) bad = i;
    }
    progress.advance(length);
  });
  context.progress().end();
  share(comm, stretches);
  return join(stretches, files);
}

}  // namespace headrace
