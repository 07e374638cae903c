// Every Arrow type, from memory and from Parquet, and the tables that are held in memory.
#include <arrow/array/array_dict.h>
#include <arrow/record_batch.h>
#include <arrow/type.h>

#include <cmath>

#include "data/arrow_tables.h"
#include "data/reading.h"

namespace headrace::test {
namespace {

using arrow::TimeUnit;

struct TypeCase {
  std::shared_ptr<arrow::DataType> type;
  const char* json;
  const char* column_type;
  double number;
  const char* text;
};

std::vector<TypeCase> type_cases() {
  return {
      {arrow::boolean(), "true", "boolean", 1, "true"},
      {arrow::int8(), "-7", "integer", -7, "-7"},
      {arrow::uint16(), "65535", "integer", 65535, "65535"},
      {arrow::int32(), "7", "integer", 7, "7"},
      {arrow::uint32(), "4294967295", "integer", 4294967295, "4294967295"},
      {arrow::int64(), "9007199254740993", "integer", 0x1p53, "9007199254740993"},
      {arrow::uint64(), "18446744073709551615", "integer", 0x1p64, "18446744073709551615"},
      {arrow::float16(), "1.5", "float", 1.5, "1.5"},
      {arrow::float32(), "0.1", "float", 0.1F, "0.1"},
      {arrow::float64(), "7.0", "float", 7, "7"},
      {arrow::decimal32(5, 3), "\"-0.050\"", "float", -0.05, "-0.05"},
      {arrow::decimal128(12, 2), "\"700.00\"", "float", 700, "700"},
      {arrow::decimal256(50, 0), "\"120\"", "integer", 120, "120"},
      {arrow::date32(), "-1", "date", -86400, "1969-12-31"},
      {arrow::date64(), "86400000", "date", 86400, "1970-01-02"},
      {arrow::timestamp(TimeUnit::SECOND), "61", "timestamp", 61, "1970-01-01 00:01:01"},
      {arrow::timestamp(TimeUnit::NANO, "Asia/Tokyo"), "-500000000", "timestamp", -0.5,
       "1969-12-31 23:59:59.5"},
      {arrow::time32(TimeUnit::MILLI), "1500", "float", 1.5, "1.5"},
      {arrow::time64(TimeUnit::MICRO), "2000000", "float", 2, "2"},
      {arrow::duration(TimeUnit::MILLI), "-250", "float", -0.25, "-0.25"},
      {arrow::utf8(), "\"7.0\"", "text", 7, "7"},
      {arrow::large_utf8(), "\"007\"", "text", 7, "007"},
      {arrow::utf8_view(), "\"1970-01-01T00:00:09Z\"", "text", 9, "1970-01-01 00:00:09"},
      {arrow::binary(), "\"True\"", "text", 1, "true"},
      {arrow::fixed_size_binary(2), "\"12\"", "text", 12, "12"},
      {arrow::dictionary(arrow::int8(), arrow::utf8()), "\"3\"", "text", 3, "3"},
      {arrow::dictionary(arrow::int32(), arrow::int64()), "4", "integer", 4, "4"},
  };
}

TEST(Types, EachGivesItsNumberAndItsTextFromMemoryAndFromParquet) {
  const TempFolder folder;
  for (const TypeCase& test : type_cases()) {
    SCOPED_TRACE(test.type->ToString());
    const std::string json = std::string("[null, null, ") + test.json + ", null]";
    const auto table = table_of({{"x", array_of(test.type, json)->Slice(1)}});
    write_parquet(*table, folder / "t.parquet", 2);
    for (const Dataset& data : {to_dataset(table), Dataset(folder / "t.parquet")}) {
      EXPECT_THAT(types(data), ElementsAre(std::string("x ") + test.column_type));
      EXPECT_THAT(numbers(data, "x"), ElementsAre(IsNan(), test.number, IsNan()));
      EXPECT_THAT(texts(data, "x"), ElementsAre(kMissing, test.text, kMissing));
      EXPECT_EQ(texts(to_dataset(streamed(data)), "x"), texts(data, "x"));
    }
  }
}

TEST(Types, NanAndEmptyTextAreMissingAndZeroHasNoSign) {
  const Dataset data = to_dataset(table_of({{"f", array_of(arrow::float64(), "[NaN, -0.0]")},
                                            {"s", array_of(arrow::utf8(), R"(["", "NA"])")},
                                            {"n", array_of(arrow::null(), "[null, null]")}}));
  EXPECT_THAT(texts(data, "f"), ElementsAre(kMissing, "0"));
  EXPECT_FALSE(std::signbit(numbers(data, "f")[1]));
  EXPECT_THAT(texts(data, "s"), ElementsAre(kMissing, "NA"));
  EXPECT_THAT(texts(data, "n"), ElementsAre(kMissing, kMissing));
  EXPECT_THAT(numbers(data, "n"), ElementsAre(IsNan(), IsNan()));
}

TEST(Types, ANestedColumnStopsOnlyThoseWhoNeedItsValues) {
  const TempFolder folder;
  const auto pair = arrow::struct_({{"a", arrow::int32()}, {"b", arrow::utf8()}});
  const auto table = table_of({{"pair", array_of(pair, R"([[1, "x"], null])")},
                               {"s", array_of(arrow::utf8(), R"(["p", "q"])")},
                               {"list", array_of(arrow::list(arrow::int64()), "[[1, 2], []]")},
                               {"x", array_of(arrow::int32(), "[5, 6]")}});
  write_parquet(*table, folder / "t.parquet", 9);
  for (const Dataset& data : {to_dataset(table), Dataset(folder / "t.parquet")}) {
    EXPECT_THAT(numbers(data, "x"), ElementsAre(5, 6));
    EXPECT_THAT(error_of([&] { texts(data, "list"); }),
                AllOf(HasSubstr("Column 'list'"), HasSubstr("list<"), HasSubstr("ignore")));
    EXPECT_TRUE(streamed(data)->Equals(*table));
  }
}

TEST(Types, CsvColumnsStreamInTheirOwnTypes) {
  const TempFolder folder;
  const auto table =
      streamed(Dataset(write_file(folder / "t.csv",
                                  "b,i,u,f,d,t,s,raw,n\n"
                                  "True,-9223372036854775808,18446744073709551615,0.5,1970-01-03,"
                                  "1970-01-01T00:00:01Z,7.0,\xE9,\n"
                                  "NA,NA,NA,NA,NA,NA,True,,\n")));
  EXPECT_TRUE(table->Equals(
      *table_of({{"b", array_of(arrow::boolean(), "[true, null]")},
                 {"i", array_of(arrow::int64(), "[-9223372036854775808, null]")},
                 {"u", array_of(arrow::uint64(), "[18446744073709551615, null]")},
                 {"f", array_of(arrow::float64(), "[0.5, null]")},
                 {"d", array_of(arrow::date32(), "[2, null]")},
                 {"t", array_of(arrow::timestamp(TimeUnit::MICRO, "UTC"), "[1000000, null]")},
                 {"s", array_of(arrow::utf8(), R"(["7.0", "True"])")},
                 {"raw", array_of(arrow::utf8(), R"(["é", null])")},
                 {"n", array_of(arrow::null(), "[null, null]")}})))
      << table->ToString();
}

class Chunks : public testing::Test {
 protected:
  static constexpr int64_t kRows = 70'000;

  Chunks() {
    for (int64_t row = 0; row < kRows; ++row) {
      x.push_back(static_cast<double>(row));
      s.push_back(row % 5000 == 0 ? "True" : "w" + std::to_string(row));
    }
    whole = to_arrow({{"x", x}, {"s", s}});
  }

  Dataset cut(int64_t rows) const {
    std::vector<std::shared_ptr<arrow::Table>> parts;
    for (int64_t row = 0; row < kRows; row += rows) parts.push_back(whole->Slice(row, rows));
    return to_dataset(arrow::ConcatenateTables(parts).ValueOrDie());
  }

  std::vector<double> x;
  Texts s;
  std::shared_ptr<arrow::Table> whole;
};

TEST_F(Chunks, TinyOnesAreJoinedAndLargeOnesAreNotCopied) {
  const Dataset tiny = cut(13);
  EXPECT_EQ(numbers(tiny, "x"), x);
  EXPECT_EQ(texts(tiny, "s"), texts(cut(kRows), "s"));
  EXPECT_LT(streamed(tiny)->column(0)->num_chunks(), 20);

  const Dataset large = cut(30'000);
  EXPECT_GT(large.source().pieces().size(), 1);
  const auto table = streamed(large);
  EXPECT_TRUE(table->Equals(*whole));
  for (const auto& chunk : table->column(0)->chunks()) {
    EXPECT_EQ(chunk->data()->buffers[1]->data(),
              whole->column(0)->chunk(0)->data()->buffers[1]->data());
  }
}

TEST_F(Chunks, TheFingerprintFollowsTheValuesAlone) {
  const uint64_t before = cut(kRows).source().fingerprint();
  EXPECT_EQ(cut(777).source().fingerprint(), before);
  EXPECT_NE(to_dataset({{"y", x}, {"s", s}}).source().fingerprint(), before);
  std::swap(s[1], s.back());
  EXPECT_NE(to_dataset({{"x", x}, {"s", s}}).source().fingerprint(), before);
  std::swap(s[1], s.back());
  x[0] = NAN;
  EXPECT_NE(to_dataset({{"x", x}, {"s", s}}).source().fingerprint(), before);
}

TEST(Tables, ErrorsNameTheColumnAndTheRow) {
  const TestColumn column{"a", Texts{"1", "oops"}};
  EXPECT_THAT(error_of([&] { numbers(to_dataset({column}), "a"); }),
              HasSubstr("row 2: column 'a' holds 'oops'"));
  EXPECT_THAT(error_of([&] { to_dataset({column, column}); }), HasSubstr("two columns named 'a'"));
}

}  // namespace
}  // namespace headrace::test
