// How files are read. What is left unset is found from the files, and `Dataset::describe` shows it.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <tuple>
#include <vector>

#include "headrace/field.h"

namespace headrace {

struct ReadOptions {
  std::string separator;
  std::string quotes;
  std::string encoding;
  std::optional<int64_t> skip_rows;
  std::string header;
  std::vector<std::string> column_names;
  std::vector<std::string> column_types;
  std::optional<std::vector<std::string>> null_values;
  std::string decimal;
  std::string date_order;
  std::string empty_rows;
  std::string bad_rows;
  int64_t max_bad_rows = 1000;
  std::string missing_columns;

  static constexpr auto fields() {
    using namespace detail;
    using Self = ReadOptions;
    return std::tuple{
        Field{"separator", &Self::separator, any(),
              "What parts the fields of CSV: any text, or the word tab. By default a comma, "
              "semicolon, tab, pipe or ::, whichever fits."},
        Field{"quotes", &Self::quotes, one_of("yes|no"),
              "Whether a double quote at the start of a field encloses it. By default it does."},
        Field{"encoding", &Self::encoding, any(),
              "Of CSV, such as utf-8, windows-1251 or shift_jis. By default UTF-8, UTF-16 or "
              "Windows-1252, whichever fits."},
        Field{"skip_rows", &Self::skip_rows, at_least(0),
              "Lines to pass over at the start of each CSV file. By default, those of a title."},
        Field{"header", &Self::header, one_of("yes|no"),
              "Whether a line of CSV names the columns. Without one they are column_1, column_2 "
              "and so on."},
        Field{"column_names", &Self::column_names, any(),
              "Names for the columns of CSV, in place of a header."},
        Field{"column_types", &Self::column_types, any(),
              "Types for CSV columns and partition keys, each as name:type. The name may be a "
              "pattern, and the type boolean, integer, float, text, date or timestamp."},
        Field{"null_values", &Self::null_values, any(),
              "What stands for a missing value in CSV, beside an empty field. By default NA, "
              "null, ? and their kin."},
        Field{"decimal", &Self::decimal, one_of("point|comma"),
              "The mark before a fraction in CSV. The other may part thousands."},
        Field{"date_order", &Self::date_order, one_of("dmy|mdy|ymd"),
              "How to read a date such as 01/02/03 in CSV."},
        Field{"empty_rows", &Self::empty_rows, one_of("skip|keep"),
              "For CSV lines that hold only separators. By default they are skipped."},
        Field{"bad_rows", &Self::bad_rows, one_of("error|skip"),
              "For CSV lines with the wrong number of fields, a stray quote or a value against "
              "column_types. By default they are an error."},
        Field{"max_bad_rows", &Self::max_bad_rows, at_least(0),
              "The most lines that bad_rows may skip."},
        Field{"missing_columns", &Self::missing_columns, one_of("error|null"),
              "For a column that some files lack. By default, using it is an error."},
    };
  }
};

}  // namespace headrace
