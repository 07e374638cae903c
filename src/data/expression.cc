#include "data/expression.h"

#include <arrow/record_batch.h>

#include <algorithm>
#include <cmath>
#include <forward_list>
#include <functional>
#include <limits>

#include "core/budget.h"
#include "core/text.h"
#include "data/visit.h"

namespace headrace {
namespace {

constexpr int kMostDepth = 200;
constexpr size_t kRowsAtOnce = 1024;

// Holds every 64-bit integer and every double exactly.
using Number = long double;
static_assert(std::numeric_limits<Number>::digits >= 64);
constexpr Number kMissing = std::numeric_limits<Number>::quiet_NaN();

enum class Kind : uint8_t { kBoolean, kInteger, kFloat, kMoment, kText, kNull };

}  // namespace

struct Formula::Term {
  std::string operation;
  Kind kind = Kind::kFloat;
  bool is_float32 = false;
  bool is_ordered = false;  // Text is equal by its one spelling, but sorts as it is written.
  size_t column = 0;
  Number number = 0;
  std::string text;
  std::string written;
  std::vector<Term> operands;  // For is_in, the sorted constants follow the first.
  int depth = 1;
};

namespace {

using Term = Formula::Term;

// Booleans are 0 and 1. Missing is NaN, or empty text.
struct Values {
  std::vector<Number> numbers;
  std::vector<std::string_view> texts;
  std::forward_list<std::string> respelled;
};

Number exact(const Moment& moment) {
  return static_cast<Number>(moment.seconds) + static_cast<Number>(moment.nanoseconds) / 1e9L;
}

struct Rows {
  const Batch& batch;
  size_t first_column = 0;
  size_t begin = 0;
  size_t count = 0;
};

bool is_one_of(std::string_view operation, std::initializer_list<std::string_view> all) {
  return std::ranges::find(all, operation) != all.end();
}

class Binder {
 public:
  Binder(Source& source, std::vector<ColumnRequest>& columns)
      : source_(source), columns_(columns) {}

  Term bind(const Expression& expression) {
    const Expression::Node& node = expression.node();
    Term term{.operation = node.operation, .kind = Kind::kBoolean, .depth = node.depth};
    if (node.operation == "value") return constant(node.value);
    if (node.operation == "column") return column(std::get<std::string>(node.value));
    for (const Expression& operand : node.operands) term.operands.push_back(bind(operand));
    if (is_one_of(term.operation, {"&", "|", "~"})) {
      for (const Expression& operand : node.operands) {
        require_boolean(term.operands[&operand - node.operands.data()], operand);
      }
    } else if (is_one_of(term.operation, {"+", "-", "*", "/", "%"})) {
      bind_arithmetic(term, expression);
    } else {
      for (Term& other : std::span(term.operands).subspan(1))
        match(term.operands[0], other, expression);
      for (Term& operand : term.operands) {
        operand.is_ordered = is_one_of(term.operation, {"<", "<=", ">", ">="});
      }
    }
    if (term.operation == "is_in") {
      const auto constants = std::span(term.operands).subspan(1);
      std::ranges::sort(constants, {}, [](const Term& c) { return std::tie(c.number, c.text); });
    }
    return term;
  }

  static void require_boolean(const Term& term, const Expression& expression) {
    if (term.kind == Kind::kBoolean || term.kind == Kind::kNull) return;
    fail<DataError>(
        "{} is not true or false, so it cannot be a condition. Compare it with a value, and put "
        "each comparison in parentheses.",
        quote(to_string(expression)));
  }

 private:
  static Term constant(const Expression::Value& value) {
    Term term{.operation = "value"};
    std::visit(
        [&]<class T>(const T& given) {
          if constexpr (std::is_same_v<T, std::string>) {
            SpellBuffer buffer;
            term.kind = Kind::kText;
            term.text = respell(given, buffer);
            term.written = given;
          } else {
            term.kind = std::is_same_v<T, bool> ? Kind::kBoolean
                        : std::is_integral_v<T> ? Kind::kInteger
                                                : Kind::kFloat;
            term.number = given;
          }
        },
        value);
    if (std::isnan(term.number) || (term.kind == Kind::kText && term.text.empty())) {
      fail<DataError>("{} is a missing value, and so equals nothing. Test for it with is_null().",
                      term.kind == Kind::kText ? "Empty text" : "NaN");
    }
    return term;
  }

  Term column(const std::string& name) {
    const size_t index = source_.index_of(name, "filter");
    const ColumnType type = source_.schema()[index].type;
    if (is_nested(type)) {
      fail<DataError>("Column {} of {} holds lists or other nested values, which cannot be tested.",
                      quote(name), source_.description());
    }
    const Kind kind = type == ColumnType::kBoolean   ? Kind::kBoolean
                      : type == ColumnType::kInteger ? Kind::kInteger
                      : type == ColumnType::kFloat   ? Kind::kFloat
                      : type == ColumnType::kText    ? Kind::kText
                      : type == ColumnType::kNull    ? Kind::kNull
                                                     : Kind::kMoment;
    const size_t place =
        std::ranges::find(columns_, index, &ColumnRequest::index) - columns_.begin();
    if (place == columns_.size()) {
      // CSV keeps as text the dates that it cannot read, and a number is what explains that.
      const bool is_exact =
          column_type_of(*source_.native_type(index)) == type &&
          (kind == Kind::kText || kind == Kind::kInteger || kind == Kind::kMoment);
      columns_.push_back({index, is_exact ? Reading::kNative : Reading::kNumber});
    }
    return {.operation = "column",
            .kind = kind,
            .is_float32 = source_.native_type(index)->id() == arrow::Type::FLOAT,
            .column = place};
  }

  static void bind_arithmetic(Term& term, const Expression& expression) {
    term.kind = term.operation == "/" ? Kind::kFloat : Kind::kInteger;
    for (const Term& operand : term.operands) {
      if (operand.kind == Kind::kText) {
        fail<DataError>("{} computes with text, but needs numbers.", quote(to_string(expression)));
      }
      if (operand.kind == Kind::kFloat || operand.kind == Kind::kMoment) term.kind = Kind::kFloat;
    }
  }

  // Brings a constant to the type of what it is compared with.
  static void adapt(Term& constant, const Term& other) {
    if (constant.operation != "value") return;
    if (other.is_float32 && constant.kind == Kind::kFloat && std::abs(constant.number) < 1e38) {
      constant.number = static_cast<float>(constant.number);
    }
    if (other.kind != Kind::kMoment || constant.kind != Kind::kText) return;
    if (const auto moment = parse_moment(constant.text)) {
      constant = {.operation = "value", .kind = Kind::kMoment, .number = exact(*moment)};
    }
  }

  static void match(Term& a, Term& b, const Expression& expression) {
    adapt(a, b);
    adapt(b, a);
    if (a.kind == Kind::kNull || b.kind == Kind::kNull) return;
    if ((a.kind == Kind::kMoment) != (b.kind == Kind::kMoment) && a.kind != Kind::kText &&
        b.kind != Kind::kText && (a.operation == "value" || b.operation == "value")) {
      fail<DataError>("{} compares a date with a number. Write it as text, such as '2024-12-31'.",
                      quote(to_string(expression)));
    }
    if ((a.kind == Kind::kText) == (b.kind == Kind::kText)) return;
    fail<DataError>(
        "{} compares text with a number or a date. Check the types in the schema, and write a date "
        "as 2024-12-31.",
        quote(to_string(expression)));
  }

  Source& source_;
  std::vector<ColumnRequest>& columns_;
};

std::string_view keep_text(const Term& term, std::string_view written, Values& out) {
  if (!may_be_respelled(written)) return written;
  SpellBuffer buffer;
  const std::string_view spelled = respell(written, buffer);
  if (spelled.empty()) return {};
  return term.is_ordered || spelled == written ? written : out.respelled.emplace_front(spelled);
}

Values load(const Term& term, const Rows& rows) {
  Values out;
  term.kind == Kind::kText ? out.texts.resize(rows.count)
                           : out.numbers.assign(rows.count, kMissing);
  const ArrayPointer array =
      rows.batch.data->column(static_cast<int>(rows.first_column + term.column));
  if (array->type_id() == arrow::Type::NA) return out;
  const Presence present(*array);
  visit_values(*array, [&]<class Get>(Get get) {
    using Value = std::invoke_result_t<Get, int64_t>;
    for (size_t i = 0; i < rows.count; ++i) {
      const auto row = static_cast<int64_t>(rows.begin + i);
      if (!present(row)) continue;
      if constexpr (std::is_arithmetic_v<Value>) out.numbers[i] = get(row);
      if constexpr (std::is_same_v<Value, Moment>) out.numbers[i] = exact(get(row));
      if constexpr (std::is_same_v<Value, DecimalText>)
        out.numbers[i] = std::stold(get(row).digits);
      if constexpr (std::is_same_v<Value, std::string_view>)
        out.texts[i] = keep_text(term, get(row), out);
    }
  });
  return out;
}

template <class Compare>
Values compare(const Values& a, const Values& b, size_t count, Compare holds) {
  Values out{.numbers = std::vector<Number>(count, kMissing)};
  if (a.texts.empty() != b.texts.empty()) return out;  // Text against a column of nulls.
  for (size_t i = 0; i < count; ++i) {
    if (a.texts.empty()) {
      if (!std::isunordered(a.numbers[i], b.numbers[i]))
        out.numbers[i] = holds(a.numbers[i], b.numbers[i]);
    } else if (!a.texts[i].empty() && !b.texts[i].empty()) {
      out.numbers[i] = holds(a.texts[i], b.texts[i]);
    }
  }
  return out;
}

template <class T>
T compute(char operation, T a, T b) {
  switch (operation) {
    case '+':
      return a + b;
    case '-':
      return a - b;
    case '*':
      return a * b;
    case '/':
      return a / b;
    default:
      const T rest = std::fmod(a, b);
      return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
  }
}

Values combine_numbers(const Term& term, Values a, const Values& b) {
  const char operation = term.operation[0];
  for (size_t i = 0; i < a.numbers.size(); ++i) {
    Number& x = a.numbers[i];
    const Number y = b.numbers[i];
    if (operation == '&' || operation == '|') {
      const Number decisive = operation == '|' ? 1 : 0;
      x = x == decisive || y == decisive ? decisive : x * y;
    } else if (term.kind == Kind::kInteger) {
      x = compute(operation, x, y);
      if (std::abs(x) >= 0x1p64L) {
        fail<DataError>(
            "An expression's {} gives an integer of more than 64 bits. Take a remainder first.",
            operation);
      }
    } else {
      // In doubles, since the width of a long double differs between machines.
      x = compute(operation, static_cast<double>(x), static_cast<double>(y));
    }
  }
  return a;
}

Values test(const Term& term, const Values& in, size_t count) {
  Values out{.numbers = std::vector<Number>(count)};
  const auto constants = std::span(term.operands).subspan(1);
  const bool tests_null = term.operation == "is_null";
  const bool negates = term.operation == "~";
  for (size_t i = 0; i < count; ++i) {
    const bool missing = in.texts.empty() ? std::isnan(in.numbers[i]) : in.texts[i].empty();
    if (tests_null || missing) {
      out.numbers[i] = tests_null ? missing : kMissing;
    } else if (negates) {
      out.numbers[i] = 1 - in.numbers[i];
    } else if (in.texts.empty()) {
      out.numbers[i] = std::ranges::binary_search(constants, in.numbers[i], {}, &Term::number);
    } else {
      out.numbers[i] = std::ranges::binary_search(constants, in.texts[i], std::less(), &Term::text);
    }
  }
  return out;
}

Values evaluate(const Term& term, const Rows& rows) {
  const std::string& operation = term.operation;
  if (operation == "column") return load(term, rows);
  if (operation == "value") {
    if (term.kind != Kind::kText) return {.numbers = std::vector(rows.count, term.number)};
    return {.texts = std::vector<std::string_view>(rows.count,
                                                   term.is_ordered ? term.written : term.text)};
  }
  Values a = evaluate(term.operands[0], rows);
  if (is_one_of(operation, {"is_null", "is_in", "~"})) return test(term, a, rows.count);
  const Values b = evaluate(term.operands[1], rows);
  if (operation == "==") return compare(a, b, rows.count, std::equal_to());
  if (operation == "!=") return compare(a, b, rows.count, std::not_equal_to());
  if (operation == "<") return compare(a, b, rows.count, std::less());
  if (operation == "<=") return compare(a, b, rows.count, std::less_equal());
  if (operation == ">") return compare(a, b, rows.count, std::greater());
  if (operation == ">=") return compare(a, b, rows.count, std::greater_equal());
  return combine_numbers(term, std::move(a), b);
}

}  // namespace

Expression::Expression(std::string operation, Value value, std::vector<Expression> operands) {
  int depth = 1;
  for (const Expression& operand : operands) depth = std::max(depth, operand.node().depth + 1);
  if (depth > kMostDepth) {
    fail<OptionError>("An expression has more than {} levels. To test for many values, use is_in.",
                      kMostDepth);
  }
  node_ = std::make_shared<Node>(
      Node{std::move(operation), std::move(value), std::move(operands), depth});
}

Expression Expression::is_in(const std::vector<Value>& values) const {
  std::vector<Expression> operands = {*this};
  operands.insert(operands.end(), values.begin(), values.end());
  return {"is_in", false, std::move(operands)};
}

std::string to_string(const Expression& expression) {
  const Expression::Node& node = expression.node();
  const auto show = []<class T>(const T& value) {
    if constexpr (std::is_same_v<T, std::string>) {
      std::string text = "\"";
      for (const char c : value) text.append(c == '"' || c == '\\' ? "\\" : "").push_back(c);
      return text + '"';
    } else if constexpr (std::is_same_v<T, bool>) {
      return std::string(value ? "True" : "False");
    } else {
      return fmt::format("{}", value);
    }
  };
  if (node.operation == "value") return std::visit(show, node.value);
  if (node.operation == "column") return fmt::format("col({})", std::visit(show, node.value));
  const auto inner = [&](size_t i) {
    const Expression& operand = node.operands[i];
    const bool is_binary =
        operand.node().operands.size() == 2 && operand.node().operation != "is_in";
    return is_binary || operand.node().operation == "~" ? fmt::format("({})", to_string(operand))
                                                        : to_string(operand);
  };
  if (node.operation == "~") return fmt::format("~{}", inner(0));
  if (node.operation == "is_null") return inner(0) + ".is_null()";
  if (node.operation != "is_in") return fmt::format("{} {} {}", inner(0), node.operation, inner(1));
  std::string values;
  for (size_t i = 1; i < node.operands.size(); ++i)
    values.append(i > 1 ? ", " : "").append(inner(i));
  return fmt::format("{}.is_in([{}])", inner(0), values);
}

void check_columns(const Expression& expression, Source& source) {
  const Expression::Node& node = expression.node();
  if (node.operation == "column") source.index_of(std::get<std::string>(node.value), "filter");
  for (const Expression& operand : node.operands) check_columns(operand, source);
}

Formula::Formula(const Expression& expression, Source& source)
    : expression_(expression),
      root_(std::make_unique<Term>(Binder(source, columns_).bind(expression))) {}

void Formula::require_condition() const { Binder::require_boolean(*root_, expression_); }

TypePointer Formula::type() const {
  if (root_->kind == Kind::kText) {
    fail<DataError>(
        "{} gives text, but must give numbers or booleans. To copy a column, use Rename.",
        quote(to_string(expression_)));
  }
  if (root_->kind == Kind::kBoolean) return arrow::boolean();
  return root_->kind == Kind::kInteger ? arrow::int64() : arrow::float64();
}

ArrayPointer Formula::compute(const Batch& batch, arrow::MemoryPool* pool) const {
  ArrayWriter out(batch.rows(), batch.rows() * sizeof(int64_t), pool);
  std::fill_n(out.values<int64_t>(), batch.rows(), 0);
  for (size_t begin = 0; begin < batch.rows(); begin += kRowsAtOnce) {
    const size_t count = std::min(kRowsAtOnce, batch.rows() - begin);
    size_t row = begin;
    for (const Number x : evaluate(*root_, {batch, 0, begin, count}).numbers) {
      if (std::isnan(x)) {
        out.set_missing(row);
      } else if (root_->kind == Kind::kBoolean) {
        out.values<uint64_t>()[row / 64] |= uint64_t{x != 0} << row % 64;
      } else if (root_->kind != Kind::kInteger) {
        out.values<double>()[row] = static_cast<double>(x);
      } else if (x >= -0x1p63L && x < 0x1p63L) {
        out.values<int64_t>()[row] = static_cast<int64_t>(x);
      } else {
        fail<DataError>("{} gives {:.0f}, which is beyond int64. Multiply by 1.0 for a float.",
                        quote(to_string(expression_)), x);
      }
      ++row;
    }
  }
  return out.finish(type(), batch.rows());
}

Formula::~Formula() = default;

size_t Formula::memory_bytes() const { return (root_->depth + 2) * kRowsAtOnce * sizeof(Number); }

void Formula::find_rows(const Batch& batch, size_t first_column, std::vector<int32_t>& rows) const {
  for (size_t begin = 0; begin < batch.rows(); begin += kRowsAtOnce) {
    const size_t count = std::min(kRowsAtOnce, batch.rows() - begin);
    const Values values = evaluate(*root_, {batch, first_column, begin, count});
    for (size_t i = 0; i < count; ++i) {
      if (values.numbers[i] == 1) rows.push_back(static_cast<int32_t>(begin + i));
    }
  }
}

}  // namespace headrace
