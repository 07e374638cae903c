#include <fmt/core.h>

#include <cmath>
#include <random>

#include "data/reading.h"
#include "data/values.h"

namespace headrace::test {
namespace {

using namespace std::string_view_literals;

class Csv : public testing::Test {
 protected:
  Dataset open(std::string_view text) { return Dataset(write_file(folder / "t.csv", text)); }

  std::string refusal(std::string_view text) {
    return error_of([&] { open(text).num_rows(quietly()); });
  }

  Texts warnings(std::string_view text) {
    const Dataset data = open(text);
    data.num_rows(quietly());
    return data.source().warnings(all_columns(data.source(), Reading::kText));
  }

  static std::string repeat(std::string_view text, size_t times) {
    std::string out;
    while (times-- > 0) out += text;
    return out;
  }

  TempFolder folder;
};

TEST_F(Csv, EverySeparatorAndLineEndGivesTheSameRows) {
  for (const char separator : {',', ';', '\t', '|'}) {
    for (const char* end : {"\n", "\r\n", "\r"}) {
      const Dataset data = open(fmt::format(
          "\xEF\xBB\xBFn{0}\"t\"{1}{1}1{0}\"a,;|\t\"\"b\"{1}  {1}2.5{0}5\" disk", separator, end));
      EXPECT_THAT(numbers(data, "n"), ElementsAre(1, 2.5));
      EXPECT_THAT(texts(data, "t"), ElementsAre("a,;|\t\"b", "5\" disk"));
      EXPECT_THAT(data.source().locate(1), HasSubstr("t.csv', line 5"));
    }
  }
}

TEST_F(Csv, TypesFollowTheValues) {
  const Dataset data = open(
      "b,i,f,d,t,s,n\n"
      "True, 1,1e+05,1970-01-02,1970-01-01T01:00:00+01:00,x,\n"
      "false,-2,-inf,1969/12/31,1970-01-01 00:00:01.5,1,NA\n"
      "NA,?,None,NaT,,null,\n");
  EXPECT_THAT(types(data), ElementsAre("b boolean", "i integer", "f float", "d date", "t timestamp",
                                       "s text", "n null"));
  EXPECT_THAT(numbers(data, "b"), ElementsAre(1, 0, IsNan()));
  EXPECT_THAT(numbers(data, "i"), ElementsAre(1, -2, IsNan()));
  EXPECT_THAT(numbers(data, "f"), ElementsAre(1e5, -INFINITY, IsNan()));
  EXPECT_THAT(numbers(data, "d"), ElementsAre(86400, -86400, IsNan()));
  EXPECT_THAT(numbers(data, "t"), ElementsAre(0, 1.5, IsNan()));
  EXPECT_THAT(texts(data, "t"), ElementsAre("1970-01-01", "1970-01-01 00:00:01.5", kMissing));
  EXPECT_THAT(texts(data, "s"), ElementsAre("x", "1", kMissing));
  EXPECT_THAT(texts(data, "n"), ElementsAre(kMissing, kMissing, kMissing));
}

TEST_F(Csv, TypesHoldForTheWholeFileAndAcrossFiles) {
  write_file(folder / "d/1.csv", "a,b,c,d\n" + repeat("1,1,,1\n", 700'000) + "1.5,A,2,1\n");
  write_file(folder / "d/2.csv", "d;c;b;a\nx;3;4;5\n");
  const Dataset data(folder / "d");
  EXPECT_THAT(types(data), ElementsAre("a float", "b text", "c integer", "d text"));
  EXPECT_EQ(numbers(data, "a").back(), 5);
  EXPECT_THAT(error_of([&] { numbers(data, "b"); }),
              HasSubstr("1.csv', line 700002: column 'b' holds 'A'"));
}

TEST_F(Csv, NumbersAreTheNearestDoubles) {
  std::mt19937_64 random(1);
  std::string text = "x\n";
  std::vector<double> expected;
  for (int i = 0; i < 20000; ++i) {
    std::string number = std::to_string(random() >> random() % 64);
    if (i % 4 != 0) number.insert(1 + random() % number.size(), 1, '.');
    if (i % 7 == 0) number += fmt::format("e{}", static_cast<int>(random() % 60) - 30);
    if (i % 3 == 0) number.insert(0, 1, '-');
    expected.push_back(std::strtod(number.c_str(), nullptr));
    text += number + "\n";
  }
  EXPECT_EQ(numbers(open(text), "x"), expected);
}

TEST_F(Csv, IdsSurvive) {
  const Texts ids = {"007",
                     "7",
                     "68e01234",
                     "12e3",
                     "12000",
                     "9223372036854775807",
                     "9223372036854775806",
                     "18446744073709551616",
                     "1.10",
                     "1.1"};
  std::string text = "id\n";
  for (const std::string& id : ids) text += id + "\n";
  EXPECT_EQ(texts(open(text), "id"), ids);
  const Dataset data = open("zip,big,mixed\n007,9223372036854775807,9007199254740993\n7,1,0.5\n");
  EXPECT_THAT(types(data), ElementsAre("zip text", "big integer", "mixed float"));
  EXPECT_THAT(texts(data, "big"), ElementsAre("9223372036854775807", "1"));
  EXPECT_THAT(texts(data, "mixed"), ElementsAre("9007199254740993", "0.5"));
}

TEST_F(Csv, TextDoesNotDependOnTheRestOfTheColumn) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"7.0", "7"},
      {"-0.0", "0"},
      {"1e+05", "100000"},
      {"-1.5E-7", "-1.5e-07"},
      {"1.0E7", "10000000"},
      {"0.25", "0.25"},
      {"True", "true"},
      {"FALSE", "false"},
      {"007", "007"},
      {"2024-02-29T00:00:00Z", "2024-02-29"},
      {"-12.0", "-12"},
      {"2024-02-29 13:05:00.250", "2024-02-29 13:05:00.25"},
      {"123456.0", "123456"},
      {"2024/02/29", "2024-02-29"},
      {" a", "a"},
      {"New York\t", "New York"}};
  for (const auto& [written, read] : cases) {
    EXPECT_EQ(texts(open("x\n" + written), "x")[0], read);
    EXPECT_EQ(texts(open("x\n" + written + "\nword"), "x")[0], read);
    EXPECT_TRUE(written == read || may_need_respelling(std::string(99, 'a') + written)) << written;
  }
}

TEST_F(Csv, QuotesKeepANullWordAsText) {
  const Dataset data = open("region,n\n\"NA\",\"NA\"\nNA,1\nNone,2\n\"\",3\n");
  EXPECT_THAT(texts(data, "region"), ElementsAre("NA", kMissing, "None", kMissing));
  EXPECT_THAT(numbers(data, "n"), ElementsAre(IsNan(), 1, 2, 3));
}

TEST_F(Csv, DecimalCommasAndThousandsAreReadWhereTheyAreCertain) {
  Dataset data = open("a;b;c\n1,5;1,234;1.234,5\n2;7;1.000\n");
  EXPECT_THAT(numbers(data, "a"), ElementsAre(1.5, 2));
  EXPECT_THAT(numbers(data, "b"), ElementsAre(1.234, 7));
  EXPECT_THAT(numbers(data, "c"), ElementsAre(1234.5, 1000));
  EXPECT_THAT(texts(data, "c"), ElementsAre("1234.5", "1000"));
  data = open("a,b\n\"1,234.5\",\"1,234,567\"\n2,\"1,000\"\n");
  EXPECT_THAT(numbers(data, "a"), ElementsAre(1234.5, 2));
  EXPECT_THAT(numbers(data, "b"), ElementsAre(1234567, 1000));
}

TEST_F(Csv, AmbiguousNumbersStopOnlyThoseWhoNeedNumbers) {
  for (const auto& [text, value] :
       {std::pair{"a;b\n1;x\n1,234;y\n", "1,234"}, std::pair{"a,b\n1,x\n\"1,5\",y\n", "1,5"},
        std::pair{"a;b\n1;0,5\n1.234;1\n", "1.234"}}) {
    const Dataset data = open(text);
    EXPECT_THAT(error_of([&] { numbers(data, "a"); }),
                AllOf(HasSubstr("line 3"), HasSubstr(value), HasSubstr("column_types")));
    EXPECT_THAT(texts(data, "a"), ElementsAre("1", value));
  }
}

TEST_F(Csv, HeadersAreNamedOrRefused) {
  EXPECT_THAT(types(open(", a,caf\xE9\n0,1,2\n")),
              ElementsAre("Unnamed: 0 integer", "a integer", "café integer"));
  EXPECT_THAT(refusal("a,b,a\n1,2,3\n"), HasSubstr("two columns named 'a'"));
  for (const char* names : {"0,1,2", "id,2019,2020", "2000,2005,2010", "\"1\",\"7\",\"3\""}) {
    EXPECT_EQ(open(std::string(names) + "\n5,3,1\n4,4,2\n").num_rows(quietly()), 2) << names;
  }
  EXPECT_THAT(error_of([&] { open("label\n1\n").source().index_of("lable", "label"); }),
              HasSubstr("Did you mean 'label'?"));
}

TEST_F(Csv, FilesWithoutRowsAreEmptyTables) {
  EXPECT_THAT(types(open("a,b")), ElementsAre("a null", "b null"));
  for (const char* text : {"a,b\n", "", "\n\n", "\xEF\xBB\xBF"}) {
    EXPECT_EQ(open(text).num_rows(quietly()), 0);
  }
}

TEST_F(Csv, FormsThatWouldBeMisreadAreRefusedByName) {
  const std::vector<std::pair<std::string_view, const char*>> cases = {
      {"x,y\0\0\0z"sv, "zero bytes"},
      {"\x1F\x8B\x08", "gzip"},
      {"\x28\xB5\x2F\xFD", "zstd"},
      {"PK\x03\x04", "Excel"},
      {"{\"a\": 1}\n", "JSON"},
      {"Sales report\n\na,b\nw,x\ny,z\n", "title"},
      {"Sales report;;\na;b;c\nx;y;z\n", "title"},
      {"a,b\n1,2,3\n4,5,6\n", "column_names"},
      {"39,Private,0.5\n50,State,0.7\n", "no header"},
      {"red,round\nred,flat\nblue,round\n", "no header"},
      {"a,b\n1,2\n\n3\n", "line 4: found 1 field, but the header has 2"},
      {"a,b\n\"x\ny\",2\n3,4,5\n", "line 4: found 3 fields, but the header has 2"},
      {"a,b\n1,2\n3,\"x\n4,5\n", "line 3: the quote that opens field 2 is never closed"},
      {"a,b\n\"x\"y,2\n", "line 2: field 1 goes on after its closing quote"}};
  for (const auto& [text, cause] : cases) {
    EXPECT_THAT(refusal(text), AllOf(HasSubstr("t.csv'"), HasSubstr(cause)));
  }
}

TEST_F(Csv, LongRowsAreReadUpToTheLimit) {
  const std::string value = repeat("line\n", 600'000);
  EXPECT_TRUE(texts(open("a,b\n1,x\n2,\"" + value + "\"\n3,y\n"), "b") == Texts({"x", value, "y"}));
  EXPECT_THAT(refusal("a,b\n1,x\n2,\"" + repeat(value, 3) + "\"\n"),
              HasSubstr("line 3: the row is longer than 8MiB"));
}

TEST_F(Csv, TextThatMayBeMeantOtherwiseGetsAWarning) {
  EXPECT_THAT(warnings("x\n" + repeat("1\n", 30) + "oops\n"),
              ElementsAre(AllOf(HasSubstr("line 32: column 'x' holds 'oops'"),
                                HasSubstr("30 of its 31 values are numbers"))));
  for (const std::string date : {"31/13/2024", "31.12.2024 8h", "8:05"}) {
    EXPECT_THAT(warnings("x\n" + date), ElementsAre(HasSubstr("looks like a date"))) << date;
  }
  EXPECT_THAT(warnings("x\n$12\n15%\n1 234\n"), ElementsAre(HasSubstr("looks like a number")));
  for (const std::string negative : {"(2.5)", "2.5-", "\u22122.5"}) {
    EXPECT_THAT(warnings("x\n1.5\n" + negative), ElementsAre(HasSubstr("looks like a number")));
  }
  EXPECT_THAT(warnings("x;y\n1,5;a\n2.5;b\n"), ElementsAre(HasSubstr("points and commas")));
  EXPECT_THAT(warnings(",x\n0,a\n"), ElementsAre(HasSubstr("index")));
  EXPECT_THAT(warnings("ip,zip,grade\n10.1.2.3,007,1\n192.168.100.200,123,A\n"), IsEmpty());
}

TEST_F(Csv, AFileThatChangesIsAnError) {
  const Dataset data = open("a\n1\n2\n");
  data.num_rows(quietly());
  write_file(folder / "t.csv", "a\n3\n44\n");
  EXPECT_THAT(error_of<IoError>([&] { numbers(data, "a"); }), HasSubstr("has changed"));
}

}  // namespace
}  // namespace headrace::test
