#include "model/label.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <set>

#include "core/error.h"
#include "core/text.h"
#include "model/ranking.h"

namespace headrace {
namespace {

constexpr size_t kMostAmbiguousValues = 20;
// Leaves float scores room to overshoot.
constexpr double kLargestTarget = 1e30;

// A score that is an exponent stays within 40.
constexpr double kLargestMean = 1e17;

std::pair<double, double> range_of(const Label& label) {
  if (label.is_ranking()) return {0, kLargestRelevance};
  if (label.predicts_exponent()) return {0, kLargestMean};
  return {-kLargestTarget, kLargestTarget};
}

bool is_whole(double value) { return std::abs(value) < 0x1p53 && value == std::floor(value); }

std::string text_of(double value, ColumnType type) {
  if (type == ColumnType::kBoolean && (value == 0 || value == 1)) {
    return value != 0 ? "true" : "false";
  }
  return is_whole(value) ? fmt::format("{:.0f}", value) : fmt::format("{}", value);
}

double value_of(const std::string& text) {
  double value = text == "true" ? 1 : 0;
  std::from_chars(text.data(), text.data() + text.size(), value);
  return value;
}

// Infinite labels are left out here, and refused with their row when they are encoded.
std::vector<double> finite_values(const std::map<Key, std::string>& distinct) {
  std::vector<double> values;
  for (const auto& [key, text] : distinct) {
    if (std::isfinite(number_of(key))) values.push_back(number_of(key));
  }
  return values;
}

bool wants_classes(const Column& column, std::string_view task, const ColumnSummary& summary) {
  if (!task.empty()) return task == "classification";
  if (column.type == ColumnType::kBoolean) return true;
  if (!summary.distinct) return false;
  const auto values = finite_values(*summary.distinct);
  if (values.size() <= 2) return true;
  if (values.size() <= kMostAmbiguousValues && std::ranges::all_of(values, is_whole)) {
    fail<DataError>(
        "Label {} has {} distinct whole numbers, from {} to {}, which could be classes "
        "or amounts. Set task to 'classification' or 'regression'.",
        quote(column.name), values.size(), values.front(), values.back());
  }
  return false;
}

std::optional<int64_t> integer_of(const std::string& text) {
  int64_t value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  return error == std::errc() && text == std::to_string(value) ? std::optional(value)
                                                               : std::nullopt;
}

bool loses_digits(double value) { return std::abs(value) >= 0x1p53; }

bool needs_text(ColumnType type, const std::map<Key, std::string>& distinct) {
  return type == ColumnType::kDate || type == ColumnType::kTimestamp ||
         (type == ColumnType::kInteger &&
          std::ranges::any_of(finite_values(distinct), loses_digits));
}

void set_text_classes(Label& label, ColumnType type, const std::map<Key, std::string>& distinct) {
  for (const auto& [key, text] : distinct) label.classes.push_back(text);
  const auto is_integer = [](const std::string& text) { return integer_of(text).has_value(); };
  if (type == ColumnType::kInteger && std::ranges::all_of(label.classes, is_integer)) {
    label.type = type;
    std::ranges::sort(label.classes, {}, integer_of);
  } else {
    label.type = ColumnType::kText;
    std::ranges::sort(label.classes);
  }
}

void set_number_classes(Label& label, ColumnType type, const std::map<Key, std::string>& distinct) {
  const auto values = finite_values(distinct);
  // By the values and not the file's type, since a CSV file cannot tell 1.0 from 1.
  label.type = type == ColumnType::kBoolean            ? type
               : std::ranges::all_of(values, is_whole) ? ColumnType::kInteger
                                                       : ColumnType::kFloat;
  for (const double value : values) label.classes.push_back(text_of(value, label.type));
}

}  // namespace

std::string Label::task() const {
  return is_classification() ? "classification" : is_ranking() ? "ranking" : "regression";
}

std::string Label::describe() const {
  if (is_ranking()) return fmt::format("Label: {}, ranking within {}", quote(name), quote(group));
  return fmt::format("Label: {}, {}{}", quote(name), task(),
                     is_classification() ? " into " + quote_list(classes) : "");
}

Reading Label::reading() const {
  const auto is_long = [](const std::string& text) { return loses_digits(value_of(text)); };
  const bool long_integers = type == ColumnType::kInteger && std::ranges::any_of(classes, is_long);
  return type == ColumnType::kText || long_integers ? Reading::kText : Reading::kNumber;
}

LabelChooser::LabelChooser(Source& source, size_t column, std::string task)
    : source_(source),
      task_(std::move(task)),
      request_{.column = {column, Reading::kNumber}, .distinct_limit = kMostDistinct} {
  if (source.schema()[column].type == ColumnType::kText && task_ != "regression") read_as_text();
}

void LabelChooser::read_as_text() {
  task_ = "classification";
  request_.column.reading = Reading::kText;
  request_.keeps_text = true;
}

Label LabelChooser::finish(Context& context, PieceRange pieces) {
  while (!label_) {
    read_as_text();
    survey(context, source_, pieces, {&request_, 1},
           [&](size_t, const ColumnSummary& summary) { see(summary); });
  }
  return *label_;
}

void LabelChooser::see(const ColumnSummary& summary) {
  const Column& found = source_.schema()[request_.column.index];
  Label label{.name = found.name};
  const std::string subject =
      fmt::format("Label {} of {}", quote(found.name), source_.description());
  if (summary.distinct && summary.distinct->empty()) {
    fail<DataError>("{} is missing in every row. Name another column.", subject);
  }
  if (!wants_classes(found, task_, summary)) {
    const double median =
        summary.sample.empty() ? 0 : number_of(summary.sample[summary.sample.size() / 2]);
    label.offset = std::isfinite(median) ? median : 0;
    label_ = label;
    return;
  }
  if (!summary.distinct) {
    fail<DataError>(
        "{} has more than {} classes, which is the limit. Merge rare ones or, if they "
        "are amounts, set task to 'regression'.",
        subject, format_count(kMostDistinct));
  }
  if (!request_.keeps_text && needs_text(found.type, *summary.distinct)) return;
  (request_.keeps_text ? set_text_classes : set_number_classes)(label, found.type,
                                                                *summary.distinct);
  if (label.classes.size() < 2) {
    fail<DataError>(
        "{} has only one class, {}, so there is nothing to learn. Add rows of another "
        "class, or name another column.",
        subject, quote(label.classes.empty() ? "inf" : label.classes[0]));
  }
  for (const std::string& name : label.classes) {
    if (name.size() < kLongestDistinct) continue;
    fail<DataError>("{} has a class of more than {} bytes, {}. Give the classes shorter names.",
                    subject, format_count(kLongestDistinct - 1), quote(name));
  }
  if (!std::ranges::all_of(label.classes, is_utf8)) {
    fail<DataError>("{} has classes that are not UTF-8 text: {}. Save the data as UTF-8.", subject,
                    quote_list(label.classes));
  }
  label_ = label;
}

void write_label(ByteWriter& out, const Label& label) {
  out.put(label.name);
  out.put(to_string(label.type));
  out.put(label.classes);
  out.put(label.offset);
  out.put(label.objective);
  out.put(label.parameter);
  out.put(label.group);
}

Label read_label(ByteReader& in) {
  Label label{.name = in.get<std::string>(), .type = ColumnType::kUnsupported};
  const auto type = in.get<std::string>();
  for (const ColumnType known :
       {ColumnType::kBoolean, ColumnType::kInteger, ColumnType::kFloat, ColumnType::kText}) {
    if (type == to_string(known)) label.type = known;
  }
  label.classes = in.get_vector<std::string>();
  label.offset = in.get<double>();
  label.objective = in.get<Objective>();
  label.parameter = in.get<double>();
  label.group = in.get<std::string>();
  in.expect(
      label.objective <= (label.is_classification() ? Objective::kUsual : Objective::kRanking) &&
          label.parameter >= 0 && label.parameter <= kLargestTarget && is_utf8(label.group),
      "the label's objective is malformed");
  in.expect(
      label.type != ColumnType::kUnsupported && label.classes.size() != 1 &&
          label.classes.size() <= kMostDistinct &&
          std::set(label.classes.begin(), label.classes.end()).size() == label.classes.size() &&
          std::isfinite(label.offset) &&
          (label.is_classification() || label.type == ColumnType::kFloat),
      "the label is malformed");
  const auto is_of_its_type = [&](const std::string& text) {
    double number = 0;
    const char* end = text.data() + text.size();
    if (label.type == ColumnType::kText || label.type == ColumnType::kBoolean) return true;
    return !text.empty() && std::from_chars(text.data(), end, number).ptr == end &&
           (label.type == ColumnType::kFloat ||
            text.find_first_not_of("0123456789", text[0] == '-' ? 1 : 0) == std::string::npos);
  };
  in.expect(std::ranges::all_of(label.classes, is_of_its_type), "a class is malformed");
  return label;
}

LabelEncoder::LabelEncoder(const Label& label, const Source& source)
    : label_(label), source_(source), reads_text_(label.reading() == Reading::kText) {
  for (size_t i = 0; i < label.classes.size(); ++i) {
    const std::string& text = label.classes[i];
    classes_[reads_text_ ? key_of(text) : key_of(value_of(text))] = static_cast<float>(i);
  }
}

void LabelEncoder::encode(const Batch& batch, size_t column, std::span<double> numbers,
                          float* targets) const {
  const size_t rows = batch.rows();
  if (reads_text_) {
    const TextColumn text = batch.text(column);
    for (size_t row = 0; row < rows; ++row) {
      if (text.is_missing(row)) refuse(batch.first_row + row, "");
      const auto found = classes_.find(key_of(text[row]));
      if (found == classes_.end()) refuse(batch.first_row + row, quote(text[row]));
      targets[row] = found->second;
    }
    return;
  }
  batch.numbers(column, numbers);
  const auto [lowest, highest] = range_of(label_);
  for (size_t row = 0; row < rows; ++row) {
    const double value = numbers[row];
    if (classes_.empty() && value >= lowest && value <= highest) {
      targets[row] = static_cast<float>(value - label_.offset);
    } else if (const auto found = classes_.find(key_of(value)); found != classes_.end()) {
      targets[row] = found->second;
    } else {
      refuse(batch.first_row + row, std::isnan(value) ? "" : text_of(value, label_.type));
    }
  }
}

void LabelEncoder::refuse(uint64_t row, const std::string& value) const {
  const std::string subject = fmt::format("{}: label {}", source_.locate(row), quote(label_.name));
  if (value.empty()) fail<DataError>("{} is missing. Fill it in, or drop the row.", subject);
  if (label_.is_classification()) {
    fail<DataError>("{} is {}, but the classes are {}. Correct it, or drop the row.", subject,
                    value, quote_list(label_.classes));
  }
  const auto [lowest, highest] = range_of(label_);
  fail<DataError>("{} is {}, but must lie between {} and {}{}. Correct it, or drop the row.",
                  subject, value, lowest, highest,
                  label_.is_ranking() ? " for ranking"
                  : lowest == 0       ? " for this loss"
                                      : "");
}

Weights Weights::from(std::string name, const ColumnSummary& summary) {
  const double largest = summary.largest == kMissingKey ? 0 : number_of(summary.largest);
  Weights weights{std::move(name)};
  if (std::isfinite(largest) && std::frexp(largest, &weights.exponent) == 0.5) --weights.exponent;
  weights.exponent = std::clamp(weights.exponent, -1000, 1024);
  return weights;
}

Weights Weights::measure(Context& context, Source& source, PieceRange pieces, size_t column) {
  const SurveyRequest request{.column = {column, Reading::kNumber}, .finds_largest = true};
  Weights weights;
  survey(context, source, pieces, {&request, 1}, [&](size_t, const ColumnSummary& summary) {
    weights = from(source.names()[column], summary);
  });
  return weights;
}

void Weights::encode(const Source& source, const Batch& batch, size_t column,
                     std::span<double> numbers, float* weights) const {
  batch.numbers(column, numbers);
  const double scale = std::ldexp(1.0, -exponent);
  for (size_t row = 0, rows = batch.rows(); row < rows; ++row) {
    const double value = numbers[row];
    if (!(value >= 0) || std::isinf(value)) {
      fail<DataError>(
          "{}: weight {} is {}, but must be a finite number, 0 or more. Correct it, or "
          "drop the row.",
          source.locate(batch.first_row + row), quote(name),
          std::isnan(value) ? "missing" : fmt::format("{}", value));
    }
    weights[row] = static_cast<float>(std::min(value * scale, 1.0));
  }
}

}  // namespace headrace
