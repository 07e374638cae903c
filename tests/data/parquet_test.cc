#include <arrow/type.h>
#include <fmt/core.h>
#include <parquet/exception.h>

#include <nlohmann/json.hpp>
#include <numeric>

#include "data/arrow_tables.h"
#include "data/reading.h"

namespace headrace::test {
namespace {

TestTable counting(size_t rows) {
  std::vector<double> x(rows);
  std::iota(x.begin(), x.end(), 0);
  Texts s;
  for (size_t row = 0; row < rows; ++row) s.push_back(fmt::format("s{}", row));
  return {{"x", x}, {"s", s}};
}

class Parquet : public testing::Test {
 protected:
  void write(const std::string& name, const std::shared_ptr<arrow::DataType>& type,
             std::string_view json) {
    write_parquet(*table_of({{"x", array_of(type, json)}}), folder / name, 100);
  }

  TempFolder folder;
  std::shared_ptr<WatchedFiles> files = std::make_shared<WatchedFiles>();
};

TEST_F(Parquet, RowsAndSchemaComeFromTheFooterAlone) {
  write_parquet(counting(50'000), folder / "no-extension", 0, 50'000, 7'000);
  const std::string bytes = read_file(folder / "no-extension");
  uint32_t footer = 0;
  std::memcpy(&footer, &bytes[bytes.size() - 8], 4);

  const Dataset data(open_files({folder.path()}, files));
  EXPECT_EQ(data.num_rows(quietly()), 50'000);
  EXPECT_THAT(types(data), ElementsAre("x float", "s text"));
  EXPECT_GT(data.source().least_memory(), 0);
  EXPECT_EQ(files->lowest_offset, bytes.size() - 8 - footer);
  EXPECT_LT(files->bytes_read, footer + 32);
}

TEST_F(Parquet, ManyFilesWithEmptyOnesAmongThemTakeFewDescriptors) {
  const TestTable table = counting(500);
  for (size_t i = 0; i < 50; ++i) {
    write_parquet(table, folder / fmt::format("{:02}", i), i * 10, i * 10 + 10, 4);
  }
  write("0", arrow::int8(), "[]");
  write_parquet(table, folder / "25-empty", 0, 0, 4);
  write("last", arrow::utf8(), "[]");
  const Dataset data(open_files({folder.path()}, files));
  EXPECT_EQ(numbers(data, "x"), std::get<0>(table[0].values));
  EXPECT_EQ(texts(data, "s"), std::get<1>(table[1].values));
  EXPECT_THAT(data.source().locate(127), HasSubstr("/12', row 8"));
  EXPECT_LE(files->most_open, 3);
  EXPECT_EQ(files->open_now, 0);
  EXPECT_THAT(types(Dataset(folder / "25-empty")), ElementsAre("x float", "s text"));
}

TEST_F(Parquet, ColumnsAreMatchedByName) {
  using Numbers = std::vector<double>;
  write_parquet({{"a", Numbers{1}}, {"b", Numbers{2}}}, folder / "one", 0, 1, 1);
  write_parquet({{"c", Numbers{5}}, {"b", Numbers{4}}, {"a", Numbers{3}}}, folder / "two", 0, 1, 1);
  const Dataset data(folder.path());
  EXPECT_THAT(numbers(data, "a"), ElementsAre(1, 3));
  EXPECT_THAT(numbers(data, "b"), ElementsAre(2, 4));
  EXPECT_THAT(error_of([&] { numbers(data, "c"); }),
              testing::ContainsRegex("'c' is in '.*/two' but not in '.*/one'"));
}

TEST_F(Parquet, TypesWidenAcrossFiles) {
  struct Case {
    std::shared_ptr<arrow::DataType> first, second, wide;
    std::string a, b;
  };
  const std::vector<Case> cases = {
      {arrow::int32(), arrow::int64(), arrow::int64(), "1", "9007199254740993"},
      {arrow::uint32(), arrow::int8(), arrow::int64(), "4294967295", "-1"},
      {arrow::int64(), arrow::float32(), arrow::float64(), "3", "0.5"},
      {arrow::null(), arrow::utf8(), arrow::utf8(), "null", "\"a\""},
      {arrow::large_utf8(), arrow::binary(), arrow::binary(), "\"a\"", "\"b\""}};
  for (const Case& test : cases) {
    write("1", test.first, "[" + test.a + "]");
    write("2", test.second, "[" + test.b + "]");
    const auto both = array_of(test.wide, "[" + test.a + "," + test.b + "]");
    EXPECT_TRUE(streamed(Dataset(folder.path()))->Equals(*table_of({{"x", both}}))) << test.b;
  }
  write("1", arrow::int8(), "[-1]");
  write("2", arrow::uint64(), "[18446744073709551615]");
  EXPECT_THAT(texts(to_dataset(streamed(Dataset(folder.path()))), "x"),
              ElementsAre("-1", "18446744073709551615"));
}

TEST_F(Parquet, ConflictsNameBothFiles) {
  write("one", arrow::int32(), "[1]");
  write("two", arrow::utf8(), "[\"a\"]");
  const auto error = [&] { return error_of([&] { types(Dataset(folder.path())); }); };
  EXPECT_THAT(error(),
              testing::ContainsRegex("'x' has type int32 in '.*/one', but string in .*two"));
  write_file(folder / "two", "x\n1\n2\n3\n4\n5\n6\n");
  EXPECT_THAT(error(), HasSubstr("two' is not Parquet"));
  write_file(folder / "a.csv", "x\n1\n");
  EXPECT_THAT(error(), HasSubstr("one' is Parquet"));
}

TEST_F(Parquet, Int96TimestampsDoNotWrap) {
  const auto type = arrow::timestamp(arrow::TimeUnit::SECOND);
  write_parquet(
      *table_of({{"t", array_of(type, R"(["9999-12-31 01:02:03"])")}}), folder / "t", 1, nullptr,
      parquet::ArrowWriterProperties::Builder().enable_deprecated_int96_timestamps()->build());
  EXPECT_THAT(texts(Dataset(folder / "t"), "t"), ElementsAre("9999-12-31 01:02:03"));
}

TEST_F(Parquet, LongStringsShortenBatchesWithoutMisaligningColumns) {
  TestTable table = counting(20'000);
  Texts long_texts(20'000, "short");
  for (size_t row = 0; row < 20'000; row += 7) long_texts[row].assign(row % 3000, '\xFF');
  table.push_back({"long", long_texts});
  const auto expected = to_arrow(table);
  write_parquet(*expected, folder / "t", 20'000);
  const Dataset data(folder / "t");
  data.num_rows(quietly());
  const auto reader = data.source().read(0, all_columns(data.source(), Reading::kNative));
  size_t batches = 0;
  for (; const auto batch = reader->next(); ++batches) {
    const auto rows = expected->Slice(static_cast<int64_t>(batch->first_row),
                                      static_cast<int64_t>(batch->rows()));
    ASSERT_TRUE(arrow::Table::FromRecordBatches({batch->data}).ValueOrDie()->Equals(*rows));
  }
  EXPECT_GT(batches, 15);
}

TEST_F(Parquet, DamageIsAnErrorThatNamesTheFile) {
  const auto checked = parquet::WriterProperties::Builder().enable_page_checksum()->build();
  write_parquet(*to_arrow(counting(5000)), folder / "good", 5000, checked);
  std::string bytes = read_file(folder / "good");
  EXPECT_THAT(error_of([&] { types(Dataset(write_file(folder / "cut", bytes.substr(0, 999)))); }),
              AllOf(HasSubstr("cut'"), HasSubstr("cut short")));
  bytes[1000] ^= 1;
  const Dataset flipped(write_file(folder / "flipped", bytes));
  EXPECT_THAT(error_of([&] { numbers(flipped, "x"); }),
              AllOf(HasSubstr("flipped' is damaged"), HasSubstr("CRC")));
  EXPECT_THAT(error_of<parquet::ParquetException>([&] { streamed(flipped); }),
              HasSubstr("flipped' is damaged"));
}

TEST_F(Parquet, AFailedReadKeepsItsOwnError) {
  write_parquet(counting(50'000), folder / "t", 0, 50'000, 50'000);
  for (const char* column : {"x", "s"}) {
    files->limit = files->bytes_read + 100'000;
    EXPECT_EQ(error_of<IoError>([&] { texts(Dataset(open_files({folder / "t"}, files)), column); }),
              "Bad sector.");
  }
}

TEST_F(Parquet, AFileThatChangesDuringAReadIsAnError) {
  write_parquet(counting(20'001), folder / "t", 0, 20'001, 20'001);
  const Dataset data(folder / "t");
  data.num_rows(quietly());
  const auto reader = data.source().read(0, all_columns(data.source(), Reading::kText));
  ASSERT_TRUE(reader->next());
  write_parquet(counting(20'000), folder / "t", 1, 20'000, 20'000);
  EXPECT_THAT(error_of<IoError>([&] { reader->next(); }), HasSubstr("has changed"));
}

TEST(PublicParquet, GivesTheRowsAndNullsThatPyarrowFinds) {
  const char* root = std::getenv("HEADRACE_TEST_DATA");
  if (root == nullptr) GTEST_SKIP() << "HEADRACE_TEST_DATA is not set.";
  const std::string folder = std::string(root) + "/parquet-testing/";
  const auto expected = nlohmann::json::parse(read_file(folder + "expected.json"))["files"];
  size_t compared = 0;
  for (const auto& [name, file] : expected.items()) {
    if (!file.contains("rows") || !file.contains("columns")) continue;
    SCOPED_TRACE(name);
    const auto table = streamed(Dataset(folder + name));
    ASSERT_EQ(table->num_rows(), file["rows"]);
    for (const auto& column : file["columns"]) {
      EXPECT_EQ(table->GetColumnByName(column["name"].get<std::string>())->null_count(),
                column["null_count"]);
      ++compared;
    }
  }
  EXPECT_GT(compared, 100);
}

}  // namespace
}  // namespace headrace::test
