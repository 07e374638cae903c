// A computation on the columns of a row, such as `col("price") / col("count") > 10`.
#pragma once

#include <concepts>
#include <cstdint>
#include <memory>
#include <string>
#include <variant>
#include <vector>

namespace headrace {

/// Immutable and cheap to copy. A missing operand gives a missing result, except in `is_null`, and
/// where the other side decides `&` or `|`. Integers compare exactly, whatever their size.
class Expression {
 public:
  using Value = std::variant<bool, int64_t, uint64_t, double, std::string>;

  /// A constant. Text that is compared with a date or a timestamp is read as one.
  template <class T>
    requires(!std::same_as<T, Expression> && std::constructible_from<Value, const T&>)
  Expression(const T& value) : Expression("value", Value(value), {}) {}  // NOLINT(*-explicit-*)

  Expression is_null() const { return {"is_null", false, {*this}}; }
  Expression is_in(const std::vector<Value>& values) const;

  friend Expression operator==(const Expression& a, const Expression& b) { return of("==", a, b); }
  friend Expression operator!=(const Expression& a, const Expression& b) { return of("!=", a, b); }
  friend Expression operator<(const Expression& a, const Expression& b) { return of("<", a, b); }
  friend Expression operator<=(const Expression& a, const Expression& b) { return of("<=", a, b); }
  friend Expression operator>(const Expression& a, const Expression& b) { return of(">", a, b); }
  friend Expression operator>=(const Expression& a, const Expression& b) { return of(">=", a, b); }
  friend Expression operator+(const Expression& a, const Expression& b) { return of("+", a, b); }
  friend Expression operator-(const Expression& a, const Expression& b) { return of("-", a, b); }
  friend Expression operator*(const Expression& a, const Expression& b) { return of("*", a, b); }
  friend Expression operator/(const Expression& a, const Expression& b) { return of("/", a, b); }
  /// With the sign of `b`, as in Python.
  friend Expression operator%(const Expression& a, const Expression& b) { return of("%", a, b); }
  friend Expression operator&(const Expression& a, const Expression& b) { return of("&", a, b); }
  friend Expression operator|(const Expression& a, const Expression& b) { return of("|", a, b); }
  friend Expression operator~(const Expression& a) { return {"~", false, {a}}; }

  /// For the engine. `operation` is an operator, "is_null", "is_in", "value" or "column"; the last
  /// two use `value`. Throws an OptionError for more than 200 levels.
  Expression(std::string operation, Value value, std::vector<Expression> operands);
  struct Node;
  const Node& node() const { return *node_; }

 private:
  static Expression of(const char* operation, const Expression& a, const Expression& b) {
    return {operation, false, {a, b}};
  }

  std::shared_ptr<const Node> node_;
};

inline Expression col(std::string name) { return {"column", std::move(name), {}}; }

}  // namespace headrace
