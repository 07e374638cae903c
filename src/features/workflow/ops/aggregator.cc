#include "features/workflow/ops/aggregator.h"

#include <algorithm>
#include <cmath>

#include "data/row_codec.h"

#include "features/value_counts.h"

namespace headrace {

void Bag::add(std::string_view value) {
  if (sorter_) return sorter_->add(value, "");
  held_.emplace_back(value);
  bytes_ += value.size() + 2 * sizeof(std::string);
  if (bytes_ < Sorter::kLeastBytes / 2) return;
  sorter_.emplace(context_.make_sorter(Sorter::kLeastBytes));
  for (const std::string& each : std::exchange(held_, {})) sorter_->add(each, "");
}

void Bag::drain(const std::function<void(std::string_view)>& visit) {
  std::ranges::sort(held_);
  for (const std::string& value : held_) visit(value);
  if (sorter_) sorter_->drain([&](const KeyValue& record) { visit(record.key); });
  held_.clear();
  bytes_ = 0;
  sorter_.reset();
}

Aggregator::Aggregator(Context& context, std::vector<std::string> aggs, bool is_ascending)
    : aggs_(std::move(aggs)),
      is_ascending_(is_ascending),
      lists_(std::ranges::count(aggs_, "list") > 0),
      counts_distinct_(std::ranges::count(aggs_, "nunique") > 0),
      takes_median_(std::ranges::count(aggs_, "median") > 0),
      sums_(std::ranges::any_of(aggs_, is_arithmetic)),
      distinct_(context),
      numbers_(context) {}

bool Aggregator::is_arithmetic(std::string_view agg) {
  return agg == "sum" || agg == "mean" || agg == "std" || agg == "var" || agg == "median";
}

void Aggregator::add(std::string_view value, double number) {
  if (lists_) list_ += value;
  if (first_.empty()) first_ = value;
  last_ = value;
  if (value[0] == kAbsent) return;
  if (count_++ == 0 || value < least_) least_ = value;
  if (value > greatest_) greatest_ = value;
  if (counts_distinct_) distinct_.add(value);
  if (sums_) moments_.add(number);
  if (!takes_median_) return;
  std::string ordered;
  put_ordered(key_of(number), ordered);
  numbers_.add(ordered);
}

double Aggregator::arithmetic(std::string_view agg) {
  if (agg != "median") return moments_.statistic(agg);
  double sum = 0;
  int64_t place = 0;
  numbers_.drain([&](std::string_view ordered) {
    for (const int64_t middle : {(count_ - 1) / 2, count_ / 2})
      sum += place == middle ? number_of(get_ordered(ordered)) : 0;
    ++place;
  });
  return count_ > 0 ? sum / 2 : std::nan("");
}

void Aggregator::finish(std::span<std::string> out) {
  for (size_t i = 0; i < aggs_.size(); ++i) {
    const std::string& agg = aggs_[i];
    if (agg == "list") {
      out[i].append(1, kPresent).append(list_).push_back(kEndOfList);
    } else if (agg == "first" || agg == "last") {
      out[i] += (agg == "first") == is_ascending_ ? first_ : last_;
    } else if (agg == "min" || agg == "max") {
      out[i] += count_ == 0 ? std::string(1, kAbsent) : agg == "min" ? least_ : greatest_;
    } else if (is_arithmetic(agg)) {
      const double result = arithmetic(agg);
      std::isnan(result) ? out[i].push_back(kAbsent)
                         : put_float32(static_cast<float>(result), out[i]);
    } else {
      int64_t count = agg == "count" ? count_ : 0;
      std::string last;
      if (agg == "nunique")
        distinct_.drain([&](std::string_view value) {
          count += std::exchange(last, std::string(value)) != value ? 1 : 0;
        });
      put_int32(static_cast<int32_t>(std::min<int64_t>(count, INT32_MAX)), out[i]);
    }
  }
  count_ = 0;
  moments_ = {};
  for (std::string* text : {&list_, &first_, &greatest_}) text->clear();
}

}  // namespace headrace
