#include "data/writer.h"

#include <arrow/type.h>
#include <unistd.h>

#include <cmath>
#include <random>

#include "data/arrow_tables.h"
#include "data/reading.h"
#include "data/staged_folder.h"

namespace headrace::test {
namespace {

class Writer : public testing::Test {
 protected:
  void copy(const Dataset& data, const std::string& path) {
    data.num_rows(quietly());
    const auto columns = all_columns(data.source(), Reading::kNative);
    const auto writer = TableWriter::open(context, path, data.source(), columns, {});
    for (size_t piece = 0; piece < data.source().pieces().size(); ++piece) {
      const auto reader = data.source().read(piece, columns);
      while (const auto batch = reader->next()) writer->write(batch->rows(), &*batch, {});
    }
    writer->finish();
  }

  std::unique_ptr<TableWriter> begin(const std::string& path, const std::vector<double>& values) {
    auto writer = TableWriter::open(context, path, nothing.source(), {}, {{.name = "p"}});
    const OutputValues column{.numbers = values.data()};
    writer->write(values.size(), nullptr, {&column, 1});
    return writer;
  }

  TempFolder folder;
  std::shared_ptr<WatchedFiles> files = std::make_shared<WatchedFiles>();
  Context context{quietly(), files};
  Dataset nothing = to_dataset(TestTable{{"p", Texts{}}});
};

TEST_F(Writer, CsvQuotesOnlyWhereNeededAndParquetKeepsTypes) {
  const auto table = table_of(
      {{"a,b", array_of(arrow::utf8(), R"(["x y", "q\"\n", "", "NA", null])")},
       {"id", array_of(arrow::int64(), "[9223372036854775807, -1, 0, 1, null]")},
       {"f", array_of(arrow::float32(), "[0.1, 2, 1e-7, -Inf, null]")},
       {"d", array_of(arrow::date32(), "[0, null, null, null, null]")},
       {"t", array_of(arrow::timestamp(arrow::TimeUnit::MILLI, "UTC"), "[0, 1, null, null, null]")},
       {"h", array_of(arrow::time32(arrow::TimeUnit::MILLI), "[61000, null, null, null, null]")}});
  copy(to_dataset(table), folder / "t.csv");
  EXPECT_EQ(read_file(folder / "t.csv"),
            "\"a,b\",id,f,d,t,h\n"
            "x y,9223372036854775807,0.1,1970-01-01,1970-01-01 00:00:00Z,00:01:01\n"
            "\"q\"\"\n\",-1,2,,1970-01-01 00:00:00.001Z,\n"
            "\"\",0,1e-07,,,\n"
            "\"NA\",1,-inf,,,\n"
            ",,,,,\n");
  copy(to_dataset(table), folder / "new/t.parquet");
  EXPECT_TRUE(streamed(Dataset(folder / "new"))->Equals(*table));
}

TEST_F(Writer, DoublesReadBackExactlyFromBoundedRowGroups) {
  std::mt19937_64 random(1);
  std::vector<double> values(500'000);
  for (double& value : values) {
    value = std::ldexp(static_cast<double>(random()), static_cast<int>(random() % 200) - 160);
  }
  for (const char* name : {"t.csv", "t.parquet"}) {
    begin(folder / name, values)->finish();
    const Dataset data(folder / name);
    EXPECT_TRUE(numbers(data, "p") == values);
    EXPECT_GT(data.source().pieces().size(), 1);
  }
}

TEST_F(Writer, LevelsAreWrittenInTheirType) {
  const std::vector<OutputColumn> columns = {{"b", {"false", "true"}, ColumnType::kBoolean},
                                             {"i", {"-1", "7"}, ColumnType::kInteger},
                                             {"f", {"0.5", "2"}, ColumnType::kFloat},
                                             {"s", {"no", "yes"}},
                                             {"p"}};
  const std::array<int32_t, 2> indexes = {1, 0};
  const std::array<double, 3> strided = {0.25, 9, 0.75};
  std::vector<OutputValues> values(4, {.indexes = indexes.data()});
  values.push_back({.numbers = strided.data(), .stride = 2});
  for (const char* name : {"t.csv", "t.parquet"}) {
    const auto writer = TableWriter::open(context, folder / name, nothing.source(), {}, columns);
    writer->write(2, nullptr, values);
    writer->finish();
    EXPECT_TRUE(streamed(Dataset(folder / name))
                    ->Equals(*table_of({{"b", array_of(arrow::boolean(), "[true, false]")},
                                        {"i", array_of(arrow::int64(), "[7, -1]")},
                                        {"f", array_of(arrow::float64(), "[2, 0.5]")},
                                        {"s", array_of(arrow::utf8(), R"(["yes", "no"])")},
                                        {"p", array_of(arrow::float64(), "[0.25, 0.75]")}})));
  }
}

TEST_F(Writer, AFailureLeavesTheOldFileAndNothingElse) {
  const std::vector<double> values(100'000, 0.123456);
  for (const char* name : {"t.csv", "t.parquet"}) {
    const std::string path = write_file(folder / name, "old");
    begin(path, values);
    files->limit = files->bytes_written + 1000;
    EXPECT_EQ(error_of<ResourceError>([&] { begin(path, values)->finish(); }), "Disk full.");
    files->limit = UINT64_MAX;
    EXPECT_EQ(read_file(path), "old");
  }
  EXPECT_THAT(files->list(folder.path()), ElementsAre("t.csv", "t.parquet"));
}

TEST_F(Writer, WhatAKilledRunLeftIsReplaced) {
  write_file(folder / ".t.csv.partial", "left by a killed run");
  begin(folder / "t.csv", {1, NAN})->finish();
  EXPECT_EQ(read_file(folder / "t.csv"), "p\n1\n\"\"\n");
  EXPECT_THAT(files->list(folder.path()), ElementsAre("t.csv"));
}

TEST_F(Writer, OfTwoRunsTheLaterOneWins) {
  const auto earlier = begin(folder / "t.csv", {1});
  const auto later = begin(folder / "t.csv", {2});
  EXPECT_THROW(earlier->finish(), IoError);
  later->finish();
  EXPECT_EQ(read_file(folder / "t.csv"), "p\n2\n");
}

TEST_F(Writer, AFolderIsReplacedWhereNamesCannotBeSwapped) {
  const auto stage = [&](uint64_t job) {
    auto staged = std::make_unique<StagedFolder>(context, folder / "out", nothing.source());
    staged->begin(job);
    write_file(staged->place_for(StagedFolder::part_name(job)), "rows");
    return staged;
  };
  const auto expect_only = [&](uint64_t job) {
    EXPECT_THAT(files->list(folder.path()), ElementsAre("out"));
    EXPECT_THAT(files->list(folder / "out"),
                ElementsAre("_headrace.json", StagedFolder::part_name(job)));
  };
  stage(1)->commit();
  stage(2)->commit();
  expect_only(2);

  // What a crash between the two renames leaves.
  stage(3);
  files->rename(folder / "out", folder / ".out.replaced");
  stage(3)->commit();
  expect_only(3);
}

TEST_F(Writer, BadCallsAreRefusedWithoutOutput) {
  EXPECT_THROW(TableWriter::check_path("out.json"), OptionError);
  const ColumnRequest kept;
  EXPECT_THROW(TableWriter::open(context, folder / "t.csv", nothing.source(), {&kept, 1}, {{"p"}}),
               OptionError);
  const auto lists = table_of({{"l", array_of(arrow::list(arrow::int8()), "[[1]]")}});
  EXPECT_THAT(error_of([&] { copy(to_dataset(lists), folder / "t.csv"); }), HasSubstr("Parquet"));
  EXPECT_THAT(files->list(folder.path()), IsEmpty());
}

TEST_F(Writer, StandardOutputGetsCsvAndAClosedPipeIsAnError) {
  std::array<int, 2> ends{};
  ASSERT_EQ(pipe(ends.data()), 0);
  std::fflush(stdout);
  const int saved = dup(STDOUT_FILENO);
  dup2(ends[1], STDOUT_FILENO);
  begin("", {0.5})->finish();
  std::string text(100, '\0');
  text.resize(read(ends[0], text.data(), text.size()));
  close(ends[0]);
  const std::string error = error_of<IoError>([&] { begin("", {0.5})->finish(); });
  dup2(saved, STDOUT_FILENO);
  close(saved);
  close(ends[1]);
  EXPECT_EQ(text, "p\n0.5\n");
  EXPECT_THAT(error, HasSubstr("Broken pipe"));
}

}  // namespace
}  // namespace headrace::test
