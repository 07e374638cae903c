// Tables are made from known cells and lines, so what is expected owes nothing to the parser.
#include <fmt/core.h>

#include <random>

#include "data/csv_source.h"
#include "data/reading.h"
#include "data/values.h"

namespace headrace::test {
namespace {

class RandomCsv {
 public:
  explicit RandomCsv(int seed) : random_(seed), separator_(",;\t|"[below(4)]) {
    columns.resize(1 + below(5));
    if (columns.size() == 1) separator_ = ',';
    for (size_t i = 0; i < columns.size(); ++i) {
      text += fmt::format("{}C{}", i > 0 ? std::string(1, separator_) : "", i);
    }
  }

  size_t below(size_t limit) { return random_() % limit; }

  /// A row of `count` fields, which are recorded if that is the right number.
  void add_row(size_t count) {
    do {
      append(std::array{"\n", "\r\n", "\r"}[below(3)]);
    } while (below(6) == 0);
    lines.push_back(line_);
    for (size_t i = 0; i < count; ++i) {
      if (i > 0) text += separator_;
      const std::string cell = make_cell();
      add_field(cell, count == 1);
      if (count == columns.size()) columns[i].emplace_back(cell.empty() ? kMissing : trim(cell));
    }
  }

  Dataset open(const std::string& path) {
    FileSet set{.description = "the file",
                .files = list_files(local_file_system(), write_file(path, text)).files,
                .options = {.encoding = "utf-8", .empty_rows = "keep"}};
    return Dataset(make_csv_source(std::make_shared<FileSet>(std::move(set)),
                                   {.piece = 1 + below(120), .window = 2 + below(150)}));
  }

  std::string text;
  std::vector<Texts> columns;
  std::vector<uint64_t> lines;

 private:
  std::string make_cell() {
    std::string cell;
    if (below(8) == 0) {
      // Text that looks like whole rows leads a guess astray without any problem to show for it.
      for (size_t row = below(12); row > 0; --row) {
        cell.append("\nx").append(columns.size() - 1, separator_);
      }
      return cell;
    }
    const std::string alphabet = std::string("xyz\"\"\n\r\xC3") + separator_;
    for (size_t size = below(7); size > 0; --size) cell += alphabet[below(alphabet.size())];
    return cell.find_first_not_of('\t') == std::string::npos ? "" : cell;
  }

  void add_field(const std::string& cell, bool alone) {
    const bool needs_quotes = cell.find_first_of({separator_, '\n', '\r'}) != std::string::npos ||
                              cell.starts_with('"') || (alone && cell.empty());
    if (!needs_quotes && below(4) > 0) return append(cell);
    text += '"';
    for (const char c : cell) append(std::string(c == '"' ? 2 : 1, c));
    text += '"';
  }

  void append(std::string_view bytes) {
    for (const char c : bytes) {
      line_ += c == '\r' || (c == '\n' && text.back() != '\r') ? 1 : 0;
      text += c;
    }
  }

  std::mt19937 random_;
  char separator_;
  uint64_t line_ = 1;
};

TEST(CsvIndex, AnyCutGivesTheCellsAndLinesThatWereWritten) {
  const TempFolder folder;
  for (int seed = 0; seed < 400; ++seed) {
    SCOPED_TRACE(seed);
    RandomCsv csv(seed);
    for (size_t rows = 1 + csv.below(40); rows > 0; --rows) csv.add_row(csv.columns.size());
    csv.text += std::array{"", "\n", "\r", "\r\n\n"}[csv.below(4)];
    const Dataset data = csv.open(folder / "t.csv");
    ASSERT_EQ(data.num_rows(quietly(1 + seed % 3)), csv.lines.size());
    for (size_t i = 0; i < csv.columns.size(); ++i) {
      ASSERT_EQ(texts(data, fmt::format("C{}", i)), csv.columns[i]);
    }
    for (size_t row = 0; row < csv.lines.size(); ++row) {
      ASSERT_THAT(data.source().locate(row), testing::EndsWith(fmt::format(" {}", csv.lines[row])));
    }
  }
}

TEST(CsvIndex, TheWarningOfSkippedLinesGivesTheCauseAndNoRemedy) {
  const TempFolder folder;
  const Dataset data(write_file(folder / "t.csv", "a,b\n1,2\n3\n4,5\n6,7\n"), {.bad_rows = "skip"});
  std::string said;
  Resources resources = quietly();
  resources.on_message = [&](std::string_view line) { said += line; };
  EXPECT_EQ(data.num_rows(resources), 3U);
  EXPECT_THAT(said, testing::EndsWith("line 3: found 1 field, but the header has 2."));
}

TEST(CsvIndex, TheFirstRaggedLineIsNamedForAnyCutAndThreads) {
  const TempFolder folder;
  for (int seed = 0; seed < 100; ++seed) {
    RandomCsv csv(seed);
    const size_t columns = csv.columns.size();
    const size_t bad = 5 + csv.below(30);
    for (size_t row = 0; row < 60; ++row) {
      csv.add_row(row == bad ? columns + 1 : row > bad && row % 9 == 0 ? columns + 2 : columns);
    }
    for (const int threads : {1, 2, 7}) {
      ASSERT_THAT(error_of([&] { csv.open(folder / "t.csv").num_rows(quietly(threads)); }),
                  HasSubstr(fmt::format("line {}: found {} fields, but the header has {}",
                                        csv.lines[bad], columns + 1, columns)))
          << "seed " << seed;
    }
  }
}

TEST(CsvIndex, AnInterruptedPassCanBeRepeated) {
  const TempFolder folder;
  const Dataset data(write_file(folder / "t.csv", "a\n1\n2\n"));
  const std::atomic<bool> stop = true;
  EXPECT_THROW(data.num_rows({.quiet = true, .stop = &stop}), Interrupted);
  EXPECT_EQ(data.num_rows(quietly()), 2);
}

}  // namespace
}  // namespace headrace::test
