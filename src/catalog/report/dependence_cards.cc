// Partial dependence: the mean prediction when every row is given the same value of one column.
#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <map>

#include "catalog/report/cards.h"
#include "catalog/report/chart.h"
#include "catalog/report/html.h"
#include "core/text.h"
#include "model/loss.h"

namespace headrace {
namespace {

constexpr size_t kColumns = 6;
constexpr size_t kAveragedRows = 400;
constexpr size_t kNumbers = 25;
constexpr size_t kCategories = 10;

// Rows that hold quantiles of the finite values, from 2% to 98%, each value once.
std::vector<uint32_t> number_donors(const RowSample& sample, std::span<const double> numbers) {
  std::vector<uint32_t> rows = sample.every_row();
  std::erase_if(rows, [&](uint32_t row) { return !std::isfinite(numbers[row]); });
  const auto number = [&](uint32_t row) { return numbers[row]; };
  std::ranges::stable_sort(rows, {}, number);
  std::vector<uint32_t> donors;
  const auto add_quantiles = [&] {
    for (size_t i = 0; i < kNumbers && !rows.empty(); ++i) {
      donors.push_back(rows[(2 * i + 1) * rows.size() / (2 * kNumbers)]);
    }
    std::ranges::stable_sort(donors, {}, number);
    donors.erase(std::ranges::unique(donors, {}, number).begin(), donors.end());
  };
  add_quantiles();
  if (donors.size() < kNumbers / 2) {
    // A column that is mostly one value acts through the others, so each value now counts once.
    rows.erase(std::ranges::unique(rows, {}, number).begin(), rows.end());
    add_quantiles();
  }
  return donors;
}

// The first row of each of the commonest values, in rising order, and how many values there are.
std::pair<std::vector<uint32_t>, size_t> category_donors(std::span<const Key> keys) {
  std::map<Key, std::pair<int64_t, uint32_t>> found;  // Minus its rows, and the first of them.
  for (uint32_t row = 0; row < keys.size(); ++row) {
    --found.try_emplace(keys[row], 0, row).first->second.first;
  }
  std::vector<std::pair<int64_t, uint32_t>> ranked;
  ranked.reserve(found.size());
  for (const auto& [key, entry] : found) ranked.push_back(entry);
  std::ranges::sort(ranked);
  std::vector<uint32_t> donors(std::min(kCategories, ranked.size()));
  for (size_t i = 0; i < donors.size(); ++i) donors[i] = ranked[i].second;
  std::ranges::sort(donors);
  return {donors, ranked.size()};
}

// A series for the value or for each charted class, whose x is the number of a donor.
std::vector<ChartSeries> mean_predictions(const RowSample& sample, size_t input,
                                          std::span<const uint32_t> donors) {
  const Label& label = sample.label();
  const size_t count = std::min(kAveragedRows, sample.rows());
  std::vector<uint32_t> rows;
  std::vector<uint32_t> origins;
  for (const uint32_t donor : donors) {
    for (size_t i = 0; i < count; ++i) rows.push_back(i * sample.rows() / count);
    origins.resize(rows.size(), donor);
  }
  const SampleScores scores = sample.score(rows, input, origins);
  const auto shown = label.is_classification() ? charted_classes(sample) : std::vector<size_t>{0};
  std::vector<ChartSeries> series(shown.size(), {.points = std::vector<ChartPoint>(donors.size())});
  std::vector<double> prediction(std::max<size_t>(1, label.classes.size()));
  for (size_t row = 0; row < rows.size(); ++row) {
    predict_row(label, scores.outputs, row, prediction.data());
    for (size_t s = 0; s < shown.size(); ++s) {
      series[s].points[row / count].y += prediction[shown[s]] / static_cast<double>(count);
    }
  }
  for (size_t s = 0; s < shown.size() && label.classes.size() > 2; ++s) {
    series[s].name = label.classes[shown[s]];
  }
  return series;
}

std::string number_card(const RowSample& sample, size_t input) {
  const std::string& name = sample.predictor().inputs()[input].name;
  const std::vector<double>& numbers = sample.values(input).numbers;
  std::vector<uint32_t> donors = number_donors(sample, numbers);
  if (donors.empty()) return "";
  const ColumnType type = sample.source().schema()[sample.source().index_of(name, "feature")].type;
  Chart chart{.series = mean_predictions(sample, input, donors),
              .x_is_whole = type == ColumnType::kBoolean || type == ColumnType::kInteger,
              .x_is_time = type == ColumnType::kDate || type == ColumnType::kTimestamp,
              .is_small = true};
  for (ChartSeries& series : chart.series) {
    if (donors.size() < kCategories) series.mark = ChartSeries::Mark::kDottedLine;
    for (size_t i = 0; i < donors.size(); ++i) series.points[i].x = numbers[donors[i]];
  }
  const auto is_missing = [](double number) { return std::isnan(number); };
  const auto missing = static_cast<double>(std::ranges::count_if(numbers, is_missing));
  std::string note = chart.x_is_time ? "A date" : "A number";
  note +=
      missing == 0 ? "." : fmt::format(", missing in {}.", html::percent(missing / numbers.size()));
  return html::card(name, note, chart.draw());
}

std::string category_card(const RowSample& sample, size_t input) {
  const auto [donors, distinct] = category_donors(sample.values(input).keys);
  const std::vector<std::string> texts = sample.texts(input, donors);
  Chart chart{.series = mean_predictions(sample, input, donors), .is_small = true};
  std::vector<size_t> order;
  order.reserve(donors.size());
  for (size_t i = 0; i < donors.size(); ++i) order.push_back(i);
  std::ranges::stable_sort(order, std::greater(),
                           [&](size_t i) { return key_of(chart.series[0].points[i].y); });
  for (const size_t i : order) {
    for (ChartSeries& series : chart.series) {
      series.mark = ChartSeries::Mark::kDots;
      series.points[i] = {series.points[i].y, static_cast<double>(chart.rows.size())};
    }
    chart.rows.push_back(texts[i].empty() ? "(missing)" : texts[i]);
  }
  const std::string note = distinct == donors.size()
                               ? "A category."
                               : fmt::format("A category: the {} commonest of {} values.",
                                             donors.size(), format_count(distinct));
  return html::card(sample.predictor().inputs()[input].name, note, chart.draw());
}

}  // namespace

std::string dependence_cards(const RowSample& sample, const Importances& ranked) {
  const std::vector<InputColumn>& inputs = sample.predictor().inputs();
  std::string cards;
  for (size_t i = 0, made = 0; i < ranked.size() && made < kColumns; ++i) {
    const auto found = std::ranges::find_if(inputs, [&](const InputColumn& input) {
      return input.name == ranked[i].first && input.is_read && input.kind < InputKind::kList;
    });
    if (found == inputs.end()) continue;
    const size_t input = found - inputs.begin();
    cards += found->kind == InputKind::kNumber ? number_card(sample, input)
                                               : category_card(sample, input);
    ++made;
  }
  return cards;
}

}  // namespace headrace
