// Operators that turn each number into another.
#include <arrow/array/array_primitive.h>

#include <algorithm>

#include "data/types.h"
#include "data/visit.h"
#include "features/value_counts.h"
#include "features/workflow/ops/constant.h"
#include "features/workflow/ops/notes.h"
#include "storage/sorter.h"

namespace headrace {
namespace {

template <class Function>
ItemKernel on_numbers(const TypePointer& type, const Function& function) {
  return [=](const ArrayPointer& items, arrow::MemoryPool* pool) {
    const Pooled<double> numbers = numbers_of(items, pool);
    for (double& x : numbers) x = function(x);
    return from_numbers(numbers, type, pool);
  };
}

ItemKernel fill_numbers(const TypePointer& type, long double fill) {
  return [=](const ArrayPointer& items, arrow::MemoryPool* pool) {
    const ArrayPointer in = as_type(items, type, pool);
    const Presence present(*in);
    ArrayWriter out(in->length(), in->length() * type->byte_width(), pool);
    with_number_type(*type, [&]<class T>(T) {
      const T* const from = in->data()->GetValues<T>(1);
      T* const to = out.values<T>();
      const auto value = static_cast<T>(fill);
      // Without a branch, since gaps come at random.
      for (int64_t i = 0, rows = in->length(); i < rows; ++i) {
        const std::array<T, 2> choices = {value, from[i]};
        to[i] = choices[present(i) & !std::isnan(from[i])];
      }
    });
    return out.finish(type, in->length());
  };
}

ItemKernel fill_text(const TypePointer& type, const std::string& fill) {
  return [=](const ArrayPointer& items, arrow::MemoryPool* pool) {
    const KeyBatch texts(cast_to(items, type, pool, "fill text"));
    TextWriter out(texts.size(), texts.bytes(), pool);
    for (size_t i = 0; i < texts.size(); ++i) out.add(texts[i].empty() ? fill : texts[i]);
    return out.finish(type);
  };
}

ItemKernel fill_flags(bool fill) {
  return [=](const ArrayPointer& items, arrow::MemoryPool* pool) {
    const Pooled<double> numbers = numbers_of(items, pool);
    const Pooled<uint8_t> flags(numbers.size(), pool);
    for (size_t i = 0; i < flags.size(); ++i)
      flags[i] = (std::isnan(numbers[i]) ? fill : numbers[i] != 0) ? 1 : 0;
    return from_flags(flags, pool);
  };
}

void give_flag(OpScope& scope, const NamedColumn& column) {
  if (!scope.option("add_binary_cols")) return;
  const NamedColumn flag = scope.map(column, arrow::boolean(), false,
                                     [](const ArrayPointer& items, arrow::MemoryPool* pool) {
                                       return from_flags(find_missing(items, pool), pool);
                                     });
  scope.give({column.name + "_filled", flag.index});
}

void fill_missing(OpScope& scope) {
  const Json& fill = scope.option("fill_val");
  for (const NamedColumn& column : scope.columns()) {
    TypePointer type = scope.type(column);
    const ColumnType kind = column_type_of(*type);
    if (fill.is_string() != (kind == ColumnType::kText) && kind != ColumnType::kNull &&
        !is_nested(kind)) {
      scope.refuse(
          fmt::format("has fill_val {}, but column {} has type {}. Fill text with text, and "
                      "numbers with a number.",
                      printable(to_text(fill)), quote(column.name), quote(name_of_type(*type))));
    }
    scope.require(column, Wanted::kValues);
    if (fill.is_string()) {
      if (!arrow::is_binary_like(type->id()))
        type = kind == ColumnType::kNull ? arrow::utf8() : arrow::binary();
      scope.give(scope.map(column, type, false, fill_text(type, fill)));
    } else if (const long double number = number_in(fill);
               kind == ColumnType::kBoolean && (number == 0 || number == 1)) {
      scope.give(scope.map(column, type, false, fill_flags(number == 1)));
    } else {
      type = type_that_holds(type, number);
      scope.give(scope.map(column, type, false, fill_numbers(type, number)));
    }
    give_flag(scope, column);
  }
}

// Counts each number of `column`, and keeps what `summarize` makes of that.
TablePointer learn_from_counts(OpScope& scope, const NamedColumn& column,
                               std::function<Json(const KeyCounts&)> summarize) {
  const auto to_keys = [&frame = scope.frame(), index = column.index](const Batch& in,
                                                                      arrow::MemoryPool* pool) {
    const Pooled<double> numbers = measures_of(column_of(in, 0), frame, index, in.first_row, pool);
    TextWriter out(numbers.size(), numbers.size() * sizeof(Key), pool);
    for (const double x : numbers) {
      const uint64_t bytes = __builtin_bswap64(key_of(x));
      std::isnan(x) ? out.add_missing()
                    : out.add({reinterpret_cast<const char*>(&bytes), sizeof bytes});
    }
    return Arrays{out.finish(arrow::binary())};
  };
  const NamedColumn keys = scope.add({{{column.index}}, to_keys}, {column.name, arrow::binary()});
  return scope.learn(
      column.name, {.keys = {{keys.index}}},
      [summarize = std::move(summarize)](Context&, const Tally& tally, const Blob& run, size_t) {
        return std::make_shared<KeyTable>(summarize([&](const auto& visit) {
          tally.for_each(run, [&](std::string_view key, const Tallied& tallied) {
            if (!key.empty()) visit(get_ordered(key), tallied.rows());
          });
        }));
      });
}

void fill_median(OpScope& scope) {
  for (const NamedColumn& column : scope.columns()) {
    scope.require(column, Wanted::kNumbers);
    const TablePointer table = learn_from_counts(scope, column, [](const KeyCounts& counts) {
      return Json{{"median", or_null(quantiles(counts, std::array{0.5})[0])}};
    });
    const double median = table ? or_nan(table->note().at("median")) : kNoNumber;
    const TypePointer type =
        scope.type(column)->id() == arrow::Type::FLOAT ? arrow::float32() : arrow::float64();
    scope.give(scope.map(column, type, std::isnan(median),
                         on_numbers(type, [=](double x) { return std::isnan(x) ? median : x; }),
                         {table}));
    give_flag(scope, column);
  }
}

ItemKernel clip_to(const TypePointer& type, const Json& low, const Json& high) {
  return with_number_type(*type, [&]<class T>(T) -> ItemKernel {
    using Limits = std::numeric_limits<T>;
    const T least = low.is_null() ? (Limits::has_infinity ? -Limits::infinity() : Limits::lowest())
                                  : static_cast<T>(number_in(low));
    const T most = high.is_null() ? (Limits::has_infinity ? Limits::infinity() : Limits::max())
                                  : static_cast<T>(number_in(high));
    return [=](const ArrayPointer& items, arrow::MemoryPool* pool) {
      const ArrayPointer in = as_type(items, type, pool);
      const Presence present(*in);
      ArrayWriter out(in->length(), in->length() * sizeof(T), pool);
      const T* const from = in->data()->GetValues<T>(1);
      T* const to = out.values<T>();
      for (int64_t i = 0, rows = in->length(); i < rows; ++i) {
        to[i] = std::min(std::max(from[i], least), most);
        if (!present(i) || std::isnan(from[i])) out.set_missing(i);
      }
      return out.finish(type, in->length());
    };
  });
}

void clip(OpScope& scope) {
  const Json& low = scope.option("min_value");
  const Json& high = scope.option("max_value");
  for (const NamedColumn& column : scope.columns()) {
    scope.require(column, Wanted::kNumbers, Lists::kToo);
    TypePointer type = item_type_of(scope.type(column));
    for (const Json& bound : {low, high})
      type = type_that_holds(type, bound.is_null() ? 0 : number_in(bound));
    scope.give(scope.map(column, type, scope.may_be_missing(column), clip_to(type, low, high)));
  }
}

void check_clip(const Json& node) {
  const Json& low = node["options"]["min_value"];
  const Json& high = node["options"]["max_value"];
  if (low.is_null() && high.is_null()) fail<OptionError>("Set min_value, max_value or both.");
  if (!low.is_null() && !high.is_null() && number_in(low) > number_in(high)) {
    fail<OptionError>("min_value is {}, which is above max_value {}.", to_text(low), to_text(high));
  }
}

double log_of_one_more(double x) {
  if (std::isnan(x) || x < -1) return kNoNumber;
  if (x == -1 || std::isinf(x)) return x * std::numeric_limits<double>::infinity();
  return std::abs(x) < 1e-5 ? x - x * x / 2 : portable_log(1 + x);
}

void log_op(OpScope& scope) {
  for (const NamedColumn& column : scope.columns()) {
    scope.require(column, Wanted::kNumbers, Lists::kToo);
    scope.give_measure(
        scope.map(column, arrow::float32(), true, on_numbers(arrow::float32(), log_of_one_more)));
  }
}

// {mean, std, min, max}
TablePointer learn_moments(OpScope& scope, const NamedColumn& column) {
  return scope.learn(
      column.name, {.measures = {{column.index}}},
      [](Context&, const Tally& tally, const Blob& run, size_t) {
        Moments moments;
        tally.for_each(
            run, [&](std::string_view, const Tallied& tallied) { moments = tallied.moments(0); });
        return std::make_shared<KeyTable>(Json{{"mean", or_null(moments.total.mean())},
                                               {"std", or_null(std::sqrt(moments.variance()))},
                                               {"min", or_null(moments.min())},
                                               {"max", or_null(moments.max())}});
      });
}

template <bool kByRange>
void normalize(OpScope& scope) {
  const TypePointer type = type_named(scope.text("out_dtype"));
  for (const NamedColumn& column : scope.columns()) {
    scope.require(column, Wanted::kNumbers, Lists::kToo);
    const TablePointer table = learn_moments(scope, column);
    const auto learned = [&](const char* name) {
      return table ? or_nan(table->note().at(name)) : kNoNumber;
    };
    const double start = learned(kByRange ? "min" : "mean");
    const double scale = kByRange ? learned("max") - start : learned("std");
    const double divisor = scale > 0 ? scale : 1;
    const ItemKernel kernel =
        kByRange && scale == 0 ? on_numbers(type, [](double x) { return std::isnan(x) ? x : 0.5; })
                               : on_numbers(type, [=](double x) { return (x - start) / divisor; });
    scope.give_measure(scope.map(column, type, scope.may_be_missing(column) || std::isnan(start),
                                 kernel, {table}));
  }
}

TypePointer narrowest(const Json& moments) {
  const double reach = moments.at("min").is_null() ? 0
                                                   : std::max(-moments["min"].get<double>() - 1,
                                                              moments.at("max").get<double>());
  if (reach <= INT16_MAX) return reach <= INT8_MAX ? arrow::int8() : arrow::int16();
  return reach <= INT32_MAX ? arrow::int32() : arrow::int64();
}

void reduce_dtype_size(OpScope& scope) {
  for (const NamedColumn& column : scope.columns()) {
    const arrow::Type::type id = item_type_of(scope.type(column))->id();
    TablePointer table = scope.known(Origin::kLearned, column.name);
    if (!table && (arrow::is_integer(id) || id == arrow::Type::NA)) {
      table = learn_moments(scope, column);
    } else if (!table && !scope.frame().lineage(column.index).is_pending) {
      table = scope.remember(column.name, {{"is_float", arrow::is_floating(id)}});
    }
    const bool is_float = table && table->note().value("is_float", false);
    if (table && !is_float && !table->note().contains("min")) {
      scope.give(column);
      continue;
    }
    if (table) scope.require(column, Wanted::kNumbers, Lists::kToo);
    const TypePointer type = is_float ? type_named(scope.text("float_dtype"))
                             : table  ? narrowest(table->note())
                                      : arrow::int64();
    const std::string action =
        fmt::format("hold column {} in {}, which ReduceDtypeSize chose in fit", quote(column.name),
                    name_of_type(*type));
    const auto kernel = [=](const ArrayPointer& items, arrow::MemoryPool* pool) {
      return cast_to(with_nulls(items, pool), type, pool, action);
    };
    scope.give(scope.map(column, type, scope.may_be_missing(column), kernel, {table}));
  }
}

std::vector<double> given_boundaries(OpScope& scope, const std::string& column) {
  const Json given = scope.node().contains("by_column") ? scope.answer_for(column)
                                                        : scope.option_for("boundaries", column);
  if (!given.is_array() ||
      !std::all_of(given.begin(), given.end(), [](const Json& each) { return each.is_number(); }) ||
      !std::is_sorted(given.begin(), given.end())) {
    fail<OptionError>(
        "Bucketize: the boundaries of column {} are {}, but must be finite numbers in rising "
        "order.",
        quote(column), printable(to_text(given)));
  }
  return given;
}

TablePointer learn_boundaries(OpScope& scope, const NamedColumn& column, size_t buckets) {
  return learn_from_counts(scope, column, [buckets](const KeyCounts& counts) {
    std::vector<double> edges = quantile_edges(counts, buckets - 1);
    // An edge ends a bucket, and a boundary starts one.
    for (double& edge : edges) edge = std::nextafter(edge, HUGE_VAL);
    return Json{{"boundaries", edges}};
  });
}

void bucketize(OpScope& scope) {
  scope.check_names_in("boundaries", scope.input().names());
  const Json& buckets = scope.option("num_buckets");
  const bool learns = !buckets.is_null();
  for (const NamedColumn& column : scope.columns()) {
    scope.require(column, Wanted::kNumbers, learns ? Lists::kNo : Lists::kToo);
    std::vector<TablePointer> tables;
    std::vector<double> edges;
    if (learns) {
      tables = {learn_boundaries(scope, column, buckets)};
      if (tables[0]) tables[0]->note().at("boundaries").get_to(edges);
    } else {
      edges = given_boundaries(scope, column.name);
    }
    const auto count = [edges](double x) {
      return std::isnan(x)
                 ? x
                 : static_cast<double>(std::ranges::upper_bound(edges, x) - edges.begin());
    };
    scope.give_ids(scope.map(column, arrow::int32(), scope.may_be_missing(column),
                             on_numbers(arrow::int32(), count), tables),
                   learns && !tables[0] ? 0 : edges.size() + 1);
  }
}

void check_bucketize(const Json& node) {
  const bool is_given = node.contains("by_column") || !node["options"]["boundaries"].is_null();
  if (is_given != node["options"]["num_buckets"].is_null())
    fail<OptionError>("Set boundaries or num_buckets, and not both.");
}

}  // namespace

OpKinds number_ops() {
  const detail::Rule floats = detail::one_of("float32|float64");
  const OpOption flags{"add_binary_cols", "bool", false,
                       "Also give <column>_filled, which is true where a value was filled in."};
  const OpOption out_dtype{"out_dtype", "dtype", "float64", "Type of the result.", floats};
  return {
      {"FillMissing",
       "Puts a constant where a value is missing.",
       fill_missing,
       {{"fill_val", "value", 0, "The constant: a number, or text for columns of text."}, flags}},
      {"FillMedian", "Puts the column's median where a value is missing.", fill_median, {flags}},
      {"Clip",
       "Keeps numbers within bounds.",
       clip,
       {{"min_value", "float", nullptr, "The least value."},
        {"max_value", "float", nullptr, "The greatest value."}},
       check_clip},
      {"LogOp", "Gives ln(1 + x).", log_op},
      {"Normalize",
       "Scales numbers to a mean of 0 and a standard deviation of 1.",
       normalize<false>,
       {out_dtype}},
      {"NormalizeMinMax",
       "Scales numbers so that those of fit lie from 0 to 1.",
       normalize<true>,
       {out_dtype}},
      {"ReduceDtypeSize",
       "Gives numbers the narrowest type that held them in fit.",
       reduce_dtype_size,
       {{"float_dtype", "dtype", "float32", "Type for all floats.", floats}}},
      {"Bucketize",
       "Gives each number the id of its interval.",
       bucketize,
       {{"boundaries", "list[float] by column", nullptr,
         "Numbers in rising order, or a function that gives them for a column's name."},
        {"num_buckets", "int", nullptr,
         "In place of boundaries: fit finds at most this many buckets of about equal rows.",
         detail::between(2, 65536)}},
       check_bucketize},
  };
}

}  // namespace headrace
