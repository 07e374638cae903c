// Operators on dates, timestamps and counts since 1970.
#include <algorithm>
#include <chrono>
#include <cmath>

#include "data/visit.h"
#include "features/workflow/scope.h"

namespace headrace {
namespace {

// The years that <chrono> knows, rounded inwards.
constexpr double kMostSeconds = 30000 * 365.0 * kSecondsPerDay;

int64_t ticks_in_second(std::string_view unit) {
  if (unit == "seconds") return 1;
  return unit == "milliseconds" ? 1000 : unit == "microseconds" ? 1000000 : 1000000000;
}

// Whole seconds and their fraction, since a double cannot hold nanoseconds since 1970.
struct Times {
  Times(const ArrayPointer& array, int64_t per_second, arrow::MemoryPool* pool)
      : seconds(array->length(), pool), fractions(array->length(), pool) {
    std::ranges::fill(seconds, std::nan(""));
    std::ranges::fill(fractions, 0);
    if (array->null_count() == array->length()) return;
    const Presence present(*array);
    visit_values(*array, [&](auto get) {
      for (int64_t i = 0; i < array->length(); ++i) {
        if (present(i)) set(i, get(i), per_second);
      }
    });
  }

  template <class T>
  void set(size_t i, const T& value, int64_t per_second) {
    if constexpr (std::is_same_v<T, Moment>) {
      seconds[i] = static_cast<double>(value.seconds);
      fractions[i] = value.nanoseconds / 1e9;
    } else if constexpr (std::is_same_v<T, int64_t>) {
      set(i, Moment::from_ticks(value, per_second), 1);
    } else if constexpr (std::is_same_v<T, DecimalText>) {
      set(i, parse_number(value.digits).value_or(std::nan("")), per_second);
    } else if constexpr (std::is_arithmetic_v<T>) {
      const double count = static_cast<double>(value) / static_cast<double>(per_second);
      seconds[i] = std::floor(count);
      fractions[i] = count - seconds[i];
    }
  }

  Pooled<double> seconds;
  Pooled<double> fractions;
};

using Part = int64_t (*)(std::chrono::sys_days day, int64_t second);

Part part_named(std::string_view name) {
  using namespace std::chrono;
  if (name == "year")
    return [](sys_days day, int64_t) -> int64_t {
      return static_cast<int>(year_month_day(day).year());
    };
  if (name == "month")
    return [](sys_days day, int64_t) -> int64_t {
      return static_cast<unsigned>(year_month_day(day).month());
    };
  if (name == "day")
    return [](sys_days day, int64_t) -> int64_t {
      return static_cast<unsigned>(year_month_day(day).day());
    };
  if (name == "weekday")
    return [](sys_days day, int64_t) -> int64_t { return weekday(day).iso_encoding() - 1; };
  if (name == "day_of_year")
    return [](sys_days day, int64_t) -> int64_t {
      return (day - sys_days(year_month_day(day).year() / 1 / 1)).count() + 1;
    };
  if (name == "hour") return [](sys_days, int64_t second) { return second / 3600; };
  if (name == "minute") return [](sys_days, int64_t second) { return second / 60 % 60; };
  return [](sys_days, int64_t second) { return second % 60; };
}

void date_part(OpScope& scope) {
  const std::vector<std::string> parts = scope.option("parts");
  const int64_t per_second = ticks_in_second(scope.text("epoch_unit"));
  for (const NamedColumn& column : scope.columns()) {
    scope.require(column, Wanted::kTimes);
    const auto run = [=, &frame = scope.frame(), name = column.name](const Batch& in,
                                                                     arrow::MemoryPool* pool) {
      const Times times(column_of(in, 0), per_second, pool);
      const auto far =
          std::ranges::find_if(times.seconds, [](double x) { return std::abs(x) > kMostSeconds; });
      if (far != times.seconds.end()) {
        fail<DataError>(
            "{}: column {} is more than 30,000 years from 1970. If it does not count seconds, set "
            "epoch_unit of DatePart.",
            frame.locate(in.first_row + (far - times.seconds.begin())), quote(name));
      }
      Arrays arrays;
      const Pooled<double> values(in.rows(), pool);
      for (const std::string& each : parts) {
        std::ranges::transform(times.seconds, values.begin(), [part = part_named(each)](double x) {
          if (std::isnan(x)) return x;
          const std::chrono::sys_seconds moment{std::chrono::seconds(static_cast<int64_t>(x))};
          const auto day = std::chrono::floor<std::chrono::days>(moment);
          return static_cast<double>(part(day, (moment - day).count()));
        });
        arrays.push_back(from_numbers(values, arrow::int32(), pool));
      }
      return arrays;
    };
    std::vector<NewColumn> columns;
    columns.reserve(parts.size());
    for (const std::string& part : parts)
      columns.push_back(
          {fmt::format("{}_{}", column.name, part), arrow::int32(), scope.may_be_missing(column)});
    for (const NamedColumn& added : scope.add_all({{{column.index}}, run}, columns))
      scope.give(added);
  }
}

void date_difference(OpScope& scope) {
  const NamedColumns until = scope.columns_in("until");
  if (until.size() != 1)
    scope.refuse(fmt::format("needs one column for until, but has {}.", until.size()));
  scope.require(until[0], Wanted::kTimes);
  const std::string unit = scope.text("unit");
  const double length = unit == "days"      ? kSecondsPerDay
                        : unit == "hours"   ? 3600
                        : unit == "minutes" ? 60
                                            : 1;
  const auto run = [length, per_second = ticks_in_second(scope.text("epoch_unit"))](
                       const Batch& in, arrow::MemoryPool* pool) {
    const Times from(column_of(in, 0), per_second, pool);
    const Times to(column_of(in, 1), per_second, pool);
    for (size_t i = 0; i < in.rows(); ++i)
      to.seconds[i] =
          (to.seconds[i] - from.seconds[i] + (to.fractions[i] - from.fractions[i])) / length;
    return Arrays{from_numbers(to.seconds, arrow::float64(), pool)};
  };
  for (const NamedColumn& column : scope.columns()) {
    scope.require(column, Wanted::kTimes);
    scope.give_measure(
        scope.add({requests_for({column, until[0]}), run},
                  {fmt::format("{}_{}_since", column.name, unit), arrow::float64()}));
  }
}

}  // namespace

OpKinds date_ops() {
  using detail::one_of;
  const OpOption epoch_unit{"epoch_unit", "str", "seconds",
                            "What a column of numbers counts since 1970.",
                            one_of("seconds|milliseconds|microseconds|nanoseconds")};
  return {
      {"DatePart",
       "Gives parts of dates and timestamps, in UTC.",
       date_part,
       {{"parts", "list[str]", OpOption::required(), "The parts.",
         one_of("year|month|day|weekday|day_of_year|hour|minute|second")},
        epoch_unit}},
      {"DateDifference",
       "Gives the time from each column until another.",
       date_difference,
       {{"until", "columns", OpOption::required(), "The later time."},
        {"unit", "str", "days", "The unit of the result.", one_of("days|hours|minutes|seconds")},
        epoch_unit}},
  };
}

}  // namespace headrace
