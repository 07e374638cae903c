#include "data/csv_types.h"

#include <arrow/type_fwd.h>
#include <fmt/core.h>

#include <algorithm>
#include <charconv>
#include <cmath>
#include <limits>

#include "core/text.h"
#include "data/csv_digits.h"
#include "data/values.h"

namespace headrace {
namespace {

enum Form : uint32_t {
  kBoolean = 1U << 0,
  kInteger = 1U << 1,
  kNegative = 1U << 2,      // Of an integer, like the next three.
  kBeyondDouble = 1U << 3,  // More than 2^53.
  kBeyondInt64 = 1U << 4,
  kId = 1U << 5,             // 007, or more than 64 bits.
  kReal = 1U << 6,           // 1e5 or inf.
  kPoint = 1U << 7,          // 1.5
  kPointOrGroup = 1U << 8,   // 1.234
  kPointGroups = 1U << 9,    // 1.234.567, which might as well be a version or an address.
  kComma = 1U << 10,         // 1,5 or 1.234,5
  kCommaOrGroup = 1U << 11,  // 1,234
  kCommaGroups = 1U << 12,   // 1,234,567 or 1,234.5
  kDate = 1U << 13,
  kTimestamp = 1U << 14,
  kZoned = 1U << 15,
  kText = 1U << 16,
  kNullOrText = 1U << 17,  // None, or "NA" in quotes.
  kNotUtf8 = 1U << 18,
  kSpelled = 1U << 19,  // Of a date that is not written as 2024-12-31.
};

constexpr uint32_t kAnyComma = kComma | kCommaOrGroup | kCommaGroups;
constexpr uint32_t kAnyReal = kReal | kPoint | kPointOrGroup | kPointGroups | kAnyComma;
constexpr uint32_t kAnyNumber = kInteger | kAnyReal;
constexpr uint32_t kAnyMoment = kDate | kTimestamp;

bool all_digits(std::string_view text) {
  return !text.empty() && std::ranges::all_of(text, [](char c) { return is_digit(c); });
}

// How many marks part `text` into thousands, as in 12,345,678. 0 if it is not so parted.
size_t count_groups(std::string_view text, char mark) {
  const size_t head = text.size() % 4;
  if (text.size() < 5 || text[0] == '0' || !all_digits(text.substr(0, head))) return 0;
  for (size_t at = head; at < text.size(); at += 4) {
    if (text[at] != mark || !all_digits(text.substr(at + 1, 3))) return 0;
  }
  return text.size() / 4;
}

uint32_t integer_form(std::string_view digits, bool negative) {
  uint64_t size = 0;
  const auto result = std::from_chars(digits.data(), digits.data() + digits.size(), size);
  constexpr uint64_t kMostSigned = std::numeric_limits<int64_t>::max();
  if (result.ec != std::errc() || (digits.size() > 1 && digits[0] == '0') ||
      (negative && size > kMostSigned + 1)) {
    return kInteger | kId;
  }
  uint32_t form = kInteger;
  if (negative) form |= kNegative;
  if (size > uint64_t{1} << 53) form |= kBeyondDouble;
  if (!negative && size > kMostSigned) form |= kBeyondInt64;
  return form;
}

// 0 if `text` is no number in any style.
uint32_t number_form(std::string_view text) {
  const std::string_view body = text.substr(text[0] == '-' || text[0] == '+' ? 1 : 0);
  if (all_digits(body)) return integer_form(body, text[0] == '-');
  if (const size_t groups = count_groups(body, '.'))
    return groups > 1 ? kPointGroups : kPointOrGroup;
  const size_t point = std::min(body.find('.'), body.size());
  // The 17 digits of a double need no parsing to be known for a number.
  if (point < std::min<size_t>(body.size(), 20) && body.size() < 40 &&
      all_digits(body.substr(0, point)) && all_digits(body.substr(point + 1)))
    return kPoint;
  if (parse_number(text)) return point == body.size() ? kReal : kPoint;
  const size_t comma = body.find(',');
  if (comma == std::string_view::npos) return 0;
  if (const size_t groups = count_groups(body, ','))
    return groups > 1 ? kCommaGroups : kCommaOrGroup;
  if (point < body.size() && count_groups(body.substr(0, point), ',') > 0) {
    return all_digits(body.substr(point + 1)) ? kCommaGroups : 0U;
  }
  const std::string_view whole = body.substr(0, comma);
  const bool valid = (all_digits(whole) || count_groups(whole, '.') > 0) &&
                     body.find('.', comma) == std::string_view::npos && is_digit(body.back()) &&
                     parse_number(to_plain_number(text, NumberStyle::kDecimalComma));
  return valid ? kComma : 0U;
}

uint32_t moment_form(const ParsedMoment& moment) {
  return !moment.has_time ? kDate : moment.has_zone ? kTimestamp | kZoned : kTimestamp;
}

// For a spelled date, also gives the `orders` that suit it.
uint32_t form_of(const CsvField& field, DateOrders stated, DateOrders& orders) {
  const std::string_view text = trim(field.text());
  if (text.empty()) return 0;
  if (is_null_word(text)) return field.quoted != 0 ? kNullOrText : 0U;
  if (const auto moment = parse_moment(text)) return moment_form(*moment);
  if (const uint32_t form = number_form(text)) return form;
  if (parse_boolean(text)) return kBoolean;
  if (const auto date = parse_spelled_date(text, stated)) {
    orders = date->orders;
    return moment_form(date->moment) | kSpelled;
  }
  return text == "None" ? kNullOrText : kText;
}

// The form of a short integer or a plain decimal, and otherwise 0.
inline uint32_t quick_form(const CsvField& field) {
  const ShortNumber number(field);
  if (!number.is_valid()) return 0;
  const bool zero = number.starts_with_zero();
  if (!number.has_point()) {
    return zero & (number.whole_digits() > 1) ? 0 : kInteger | number.is_negative() * kNegative;
  }
  return (number.fraction_digits() == 3) & (number.whole_digits() <= 3) & !zero ? kPointOrGroup
                                                                                : kPoint;
}

// Each run of digits becomes a 9 (a Y if it has four), and each run of letters an a.
std::string shape_of(std::string_view text) {
  std::string shape;
  for (size_t at = 0; at < text.size();) {
    const size_t begin = at++;
    const char first = text[begin];
    while (at < text.size() &&
           (is_digit(first) ? is_digit(text[at]) : is_letter(first) && is_letter(text[at]))) {
      ++at;
    }
    const size_t size = at - begin;
    shape += is_digit(first) ? (size == 4   ? 'Y'
                                : size <= 2 ? '9'
                                            : '#')
                             : (is_letter(first) ? (size >= 3 ? 'a' : 'x') : first);
  }
  return shape;
}

bool looks_like_date(std::string_view text) {
  static constexpr std::array<std::string_view, 13> kShapes = {
      "9/9/Y", "9/9/9", "9.9.Y", "9-9-Y",  "Y-9-9", "Y/9/9", "Y.9.9",
      "9-a-Y", "9-a-9", "9 a Y", "a 9, Y", "a 9 Y", "9:9"};
  const std::string shape = shape_of(text.substr(0, 32));
  return std::ranges::any_of(kShapes, [&](std::string_view s) { return shape.starts_with(s); });
}

// $1,200, 15%, 1 234,5 or 1'234.
bool looks_like_number(std::string_view text) {
  // The bytes of the euro, pound and yen signs, the minus sign and the no-break spaces are among
  // these.
  constexpr std::string_view kSigns = "$% '()\xE2\x82\xAC\xC2\xA3\xA5\xA0\x80\xAF\x88\x92";
  const auto is_sign = [&](char c) { return kSigns.find(c) != std::string_view::npos; };
  const bool ends_with_minus = text.ends_with('-');
  if (text.size() > 40 || (!ends_with_minus && std::ranges::none_of(text, is_sign))) return false;
  std::string rest(text.substr(0, text.size() - (ends_with_minus ? 1 : 0)));
  std::erase_if(rest, is_sign);
  return !rest.empty() && number_form(rest) != 0;
}

void note(CsvExample& example, const CsvField& field, uint64_t line) {
  if (example.text.empty()) example = {0, line, std::string(field.text().substr(0, 64))};
}

// What the user has stated or, failing that, what the table's unambiguous values show.
struct Habits {
  bool comma_separated = false;
  bool semicolon_separated = false;
  bool point = false;  // Before a fraction.
  bool comma = false;
  bool is_stated = false;
  DateOrders date_orders = kAnyDateOrder;
  bool guesses_encoding = true;
};

bool is_numeric(uint32_t forms) {
  return (forms & kAnyNumber) != 0 && (forms & (kText | kBoolean | kAnyMoment)) == 0;
}

// Nothing if the column is text after all.
std::optional<NumberStyle> style_of(uint32_t forms, const Habits& habits) {
  const bool only_commas = habits.comma && !habits.point;
  const bool point = (forms & (kPoint | kCommaGroups)) != 0;
  if (habits.is_stated) {
    if (only_commas) return point ? std::nullopt : std::optional(NumberStyle::kDecimalComma);
    if ((forms & (kComma | kPointGroups)) != 0) return std::nullopt;
    return (forms & kAnyComma) != 0 ? NumberStyle::kCommaGroups : NumberStyle::kPlain;
  }
  if ((forms & kComma) != 0) {
    if (point) return std::nullopt;
    // Where commas part the fields, "1,5" is as likely a list of two.
    return habits.comma_separated ? NumberStyle::kAmbiguous : NumberStyle::kDecimalComma;
  }
  if ((forms & kPointGroups) != 0) {
    return only_commas && !point ? std::optional(NumberStyle::kDecimalComma) : std::nullopt;
  }
  if (point) return (forms & kAnyComma) != 0 ? NumberStyle::kCommaGroups : NumberStyle::kPlain;
  if ((forms & kCommaOrGroup) != 0) {
    if (only_commas) return NumberStyle::kDecimalComma;
    return habits.point && !habits.comma ? NumberStyle::kCommaGroups : NumberStyle::kAmbiguous;
  }
  // Semicolons part the fields where commas are expected before fractions.
  const bool may_be_grouped = (habits.comma || habits.semicolon_separated) && !habits.point;
  return (forms & kPointOrGroup) != 0 && may_be_grouped ? NumberStyle::kAmbiguous
                                                        : NumberStyle::kPlain;
}

CsvColumn number_column(const CsvEvidence& seen, uint32_t forms, NumberStyle style) {
  CsvColumn column{.type = ColumnType::kFloat, .native = arrow::float64(), .style = style};
  if ((forms & kAnyReal) == 0) {
    column.type = ColumnType::kInteger;
    column.native = (forms & kBeyondInt64) != 0 ? arrow::uint64() : arrow::int64();
  } else if ((forms & (kBeyondDouble | kId)) != 0 || style == NumberStyle::kAmbiguous) {
    column.native = arrow::utf8();  // A copy of the column should not lose digits.
  }
  if (style == NumberStyle::kAmbiguous) {
    column.example = seen.first_comma.text.empty() ? seen.first_grouped : seen.first_comma;
    column.remark = fmt::format(
        "and nothing tells whether that mark starts a fraction, parts thousands or makes a list. "
        "Set {} to point or comma, or make the column text in {}.",
        option_and_flag("decimal"), option_and_flag("column_types"));
  }
  return column;
}

CsvColumn moment_column(const CsvEvidence& seen, uint32_t forms, const Habits& habits) {
  const auto zone = (forms & kZoned) != 0 ? "UTC" : "";
  CsvColumn column{.type = ColumnType::kDate, .native = arrow::date32()};
  if ((forms & kTimestamp) != 0) {
    column = {ColumnType::kTimestamp, arrow::timestamp(arrow::TimeUnit::MICRO, zone)};
  }
  if ((forms & kSpelled) == 0) return column;
  const bool is_open = seen.date_orders == (kDayFirst | kMonthFirst);
  const DateOrders orders = is_open ? habits.date_orders : seen.date_orders;
  column.shows_order = !name_of_date_order(orders).empty();
  if (column.shows_order || seen.date_orders == kAnyDateOrder) {
    column.date_order = column.shows_order                 ? orders
                        : habits.date_orders == kYearFirst ? kYearFirst
                                                           : kDayFirst;
    return column;
  }
  column.native = arrow::utf8();
  column.style = NumberStyle::kAmbiguous;
  column.example = seen.first_date;
  column.remark = is_open ? fmt::format(
                                "and no value tells whether the day or the month comes first. Set "
                                "{} to dmy or mdy.",
                                option_and_flag("date_order"))
                          : "but some of its dates have the day first and others the month. Write "
                            "them all one way.";
  return column;
}

CsvColumn plain_text_column(const CsvEvidence& seen, const Habits& habits) {
  const bool is_utf8 = (seen.forms & kNotUtf8) == 0;
  return {.type = ColumnType::kText,
          .native = is_utf8 || habits.guesses_encoding ? arrow::utf8() : arrow::binary(),
          .is_windows_1252 = !is_utf8 && habits.guesses_encoding,
          .example = seen.first_text};
}

CsvColumn text_column(const CsvEvidence& seen, const Habits& habits) {
  CsvColumn column = plain_text_column(seen, habits);
  const uint64_t texts = seen.texts + seen.skipped;
  const auto nearly_all = [](uint64_t part, uint64_t rest) { return part > 0 && part >= 9 * rest; };
  if (texts == 0) {
    if (seen.first_comma.text.empty()) return column;
    column.example = seen.first_comma;
    column.remark =
        "but its other values use points and commas differently, so it is read as "
        "text. If they are numbers, write them all as 1234.5.";
  } else if (nearly_all(seen.like_dates, seen.texts - seen.like_dates)) {
    column.remark =
        "which looks like a date or a time, but is read as text. To keep their order, "
        "write dates as 2024-12-31 or 2024-12-31 23:59:00.";
  } else if (nearly_all(seen.like_numbers, seen.texts - seen.like_numbers)) {
    column.remark =
        "which looks like a number with a unit, spaces or an unusual sign, but is read as text. "
        "To keep their order, write numbers as -1234.5.";
  } else if (nearly_all(seen.numbers, texts) || nearly_all(seen.moments, texts)) {
    const bool numbers = seen.numbers > seen.moments;
    column.remark = fmt::format(
        "so it is read as text, though {} of its {} values are {}. Correct the others or, if "
        "they stand for missing values, name them in {}, with any of the usual ones such as NA.",
        format_count(numbers ? seen.numbers : seen.moments),
        format_count(seen.numbers + seen.moments + texts), numbers ? "numbers" : "dates",
        option_and_flag("null_values"));
  }
  return column;
}

CsvColumn settle(const CsvEvidence& seen, std::optional<ColumnType> stated, const Habits& habits) {
  if (stated == ColumnType::kText) return plain_text_column(seen, habits);
  uint32_t forms = seen.forms & ~kNullOrText;
  if (stated == ColumnType::kBoolean) forms = kBoolean;
  if (stated == ColumnType::kInteger) forms = (forms | kInteger) & ~kId;
  if (stated == ColumnType::kFloat) forms = (forms | kReal) & ~(kId | kBeyondDouble);
  if (stated == ColumnType::kDate) forms |= kDate;
  if (stated == ColumnType::kTimestamp) forms |= kTimestamp;
  if (forms == 0 && seen.forms == 0) return {.type = ColumnType::kNull, .native = arrow::null()};
  if (forms == kBoolean) return {.type = ColumnType::kBoolean, .native = arrow::boolean()};
  if (forms != 0 && (forms & ~(kAnyMoment | kZoned | kSpelled)) == 0) {
    return moment_column(seen, forms, habits);
  }
  const bool no_common_integer = (forms & kBeyondInt64) != 0 && (forms & kNegative) != 0;
  const bool ids = (forms & kAnyReal) == 0 && ((forms & kId) != 0 || no_common_integer);
  const auto style = is_numeric(forms) && !ids ? style_of(forms, habits) : std::nullopt;
  return style ? number_column(seen, forms, *style) : text_column(seen, habits);
}

}  // namespace

void CsvEvidence::add(const CsvRecords& records, size_t column, size_t columns, size_t rows) {
  const CsvField* fields = records.fields() + column;
  uint32_t found = 0;
  uint32_t most = longest;
  uint64_t quick = 0;
  size_t row = 0;
  for (; row < rows && (texts < 64 || texts < numbers + quick + moments); ++row) {
    const CsvField& field = fields[row * columns];
    if (field.size == 0) {
      has_gaps = true;
      continue;
    }
    most = std::max(most, field.size);
    uint32_t form = quick_form(field);
    if (form != 0 && (form != kPointOrGroup || !first_grouped.text.empty())) {
      found |= form;
      ++quick;
      continue;
    }
    DateOrders orders = kAnyDateOrder;
    form = form_of(field, records.dialect().date_order, orders);
    found |= form;
    has_gaps = has_gaps || (form & ~kNullOrText) == 0;
    date_orders &= orders;
    if (orders != kAnyDateOrder) note(first_date, field, records.line_of(row));
    numbers += (form & kAnyNumber) != 0 ? 1 : 0;
    moments += (form & kAnyMoment) != 0 ? 1 : 0;
    if ((form & kAnyComma) != 0) note(first_comma, field, records.line_of(row));
    if (form == kPointOrGroup) note(first_grouped, field, records.line_of(row));
    if (form == kText) {
      ++texts;
      like_dates += looks_like_date(trim(field.text())) ? 1 : 0;
      like_numbers += looks_like_number(field.text()) ? 1 : 0;
      note(first_text, field, records.line_of(row));
    }
  }
  skipped += rows - row;
  for (; row < rows; ++row) {
    const CsvField& field = fields[row * columns];
    most = std::max(most, field.size);
    has_gaps = has_gaps || (field.size <= 6 && is_null_word(trim(field.text())));
  }
  forms |= found;
  longest = most;
  numbers += quick;
  if (records.is_ascii() || (forms & (kText | kNotUtf8)) != kText) return;
  for (row = 0; row < rows; ++row) {
    if (!is_utf8(fields[row * columns].text())) forms |= kNotUtf8;
  }
}

void CsvEvidence::append(const CsvEvidence& later, size_t file, uint64_t first_line) {
  forms |= later.forms;
  longest = std::max(longest, later.longest);
  has_gaps = has_gaps || later.has_gaps;
  date_orders &= later.date_orders;
  numbers += later.numbers;
  moments += later.moments;
  texts += later.texts;
  skipped += later.skipped;
  like_numbers += later.like_numbers;
  like_dates += later.like_dates;
  for (const auto example : {&CsvEvidence::first_text, &CsvEvidence::first_comma,
                             &CsvEvidence::first_grouped, &CsvEvidence::first_date}) {
    if ((this->*example).text.empty() && !(later.*example).text.empty()) {
      this->*example = {file, first_line + (later.*example).line, (later.*example).text};
    }
  }
}

bool fits(const CsvField& field, ColumnType type, DateOrders date_order) {
  DateOrders orders = 0;
  uint32_t form = field.size == 0 ? 0 : quick_form(field);
  if (form == 0) form = form_of(field, date_order, orders);
  if ((form & ~kNullOrText) == 0) return true;
  if (type == ColumnType::kInteger && (form & kId) != 0) {
    return std::abs(parse_number(trim(field.text())).value_or(INFINITY)) < 0x1p63;
  }
  const uint32_t wanted = type == ColumnType::kBoolean   ? kBoolean
                          : type == ColumnType::kInteger ? kInteger
                          : type == ColumnType::kFloat   ? kAnyNumber
                          : type == ColumnType::kDate    ? kDate
                                                         : kAnyMoment;
  return (form & wanted) != 0;
}

std::vector<CsvColumn> settle_types(std::span<const CsvEvidence> columns,
                                    std::span<const std::optional<ColumnType>> stated,
                                    const ReadOptions& options,
                                    const std::set<std::string>& separators) {
  Habits habits{.comma_separated = separators.contains(","),
                .semicolon_separated = separators.contains(";"),
                .point = options.decimal == "point",
                .comma = options.decimal == "comma",
                .is_stated = !options.decimal.empty(),
                .guesses_encoding = options.encoding.empty()};
  if (!options.date_order.empty()) habits.date_orders = date_order_named(options.date_order);
  for (size_t i = 0; i < columns.size(); ++i) {
    const CsvEvidence& seen = columns[i];
    if (stated[i] == ColumnType::kText || (seen.forms & kText) != 0) continue;
    habits.date_orders &= seen.date_orders;
    if (habits.is_stated || !is_numeric(seen.forms)) continue;
    habits.point = habits.point || (seen.forms & (kPoint | kCommaGroups)) != 0;
    habits.comma = habits.comma || ((seen.forms & kComma) != 0 && !habits.comma_separated);
  }
  std::vector<CsvColumn> settled;
  for (size_t i = 0; i < columns.size(); ++i) {
    CsvColumn& column = settled.emplace_back(settle(columns[i], stated[i], habits));
    column.has_gaps = columns[i].has_gaps;
    // Both of these rewrite their values, which may then be longer.
    column.longest =
        columns[i].longest * (column.is_windows_1252 || column.date_order != 0 ? 3 : 1);
  }
  return settled;
}

std::string to_plain_number(std::string_view text, NumberStyle style) {
  std::string plain(text);
  if (style == NumberStyle::kCommaGroups) std::erase(plain, ',');
  if (style == NumberStyle::kDecimalComma) {
    std::erase(plain, '.');
    std::ranges::replace(plain, ',', '.');
  }
  return plain;
}

}  // namespace headrace
