#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "catalog/report/cards.h"
#include "catalog/report/chart.h"
#include "catalog/report/html.h"
#include "core/text.h"
#include "model/loss.h"
#include "model/permutation.h"

namespace headrace {
namespace {

using Mark = ChartSeries::Mark;
using Points = std::vector<ChartPoint>;

constexpr size_t kCurvePoints = 250;
constexpr size_t kCloudPoints = 1500;
constexpr size_t kMatrixClasses = 9;
constexpr size_t kResidualBins = 40;

// At most `most`, evenly spaced, with the first and the last.
Points thinned(const Points& points, size_t most) {
  if (points.size() <= most) return points;
  Points kept;
  for (size_t i = 0; i < most; ++i) kept.push_back(points[i * (points.size() - 1) / (most - 1)]);
  return kept;
}

// The means of up to `parts` runs of about equal size. `points` rise in x, and ties stay together.
Points means_of(const Points& points, size_t parts) {
  Points means;
  for (size_t first = 0, end = 0; first < points.size(); first = end) {
    ChartPoint sum;
    const size_t least = std::min(points.size(), first + divide_up(points.size(), parts));
    for (; end < least || (end < points.size() && points[end].x == points[end - 1].x); ++end) {
      sum = {sum.x + points[end].x, sum.y + points[end].y};
    }
    means.push_back({sum.x / (end - first), sum.y / (end - first)});
  }
  return means;
}

// For each row the prediction and the label, of one class if there are classes. They rise in x.
Points predicted_and_observed(const RowSample& sample, const SampleScores& scores, size_t k) {
  const Label& label = sample.label();
  std::vector<double> prediction(std::max<size_t>(1, label.classes.size()));
  Points points;
  for (size_t row = 0; row < sample.rows(); ++row) {
    predict_row(label, scores.outputs, row, prediction.data());
    const double target = sample.targets()[row];
    const double observed = label.is_classification() ? target == k : label.offset + target;
    if (std::isfinite(prediction[k])) points.push_back({prediction[k], observed});
  }
  std::ranges::stable_sort(points, {}, &ChartPoint::x);
  return points;
}

std::vector<size_t> commonest_classes(const RowSample& sample, size_t most) {
  std::vector<size_t> counts(sample.label().classes.size());
  for (const float target : sample.targets()) ++counts[static_cast<size_t>(target)];
  std::vector<size_t> classes(counts.size());
  std::iota(classes.begin(), classes.end(), 0);
  std::ranges::stable_sort(classes, std::greater(), [&](size_t k) { return counts[k]; });
  classes.resize(std::min(most, classes.size()));
  std::ranges::sort(classes);
  return classes;
}

std::string confusion_card(const RowSample& sample, const SampleScores& scores) {
  const std::vector<std::string>& classes = sample.label().classes;
  const bool has_rest = classes.size() > kMatrixClasses + 1;
  const auto shown = commonest_classes(sample, has_rest ? kMatrixClasses : classes.size());
  std::vector<std::string> names;
  names.reserve(shown.size() + 1);
  for (const size_t k : shown) names.push_back(classes[k]);
  if (has_rest) names.emplace_back("(rest)");
  const auto place = [&](size_t k) { return std::ranges::find(shown, k) - shown.begin(); };
  std::vector<size_t> counts(names.size() * names.size());
  for (size_t row = 0; row < sample.rows(); ++row) {
    ++counts[place(static_cast<size_t>(sample.targets()[row])) * names.size() +
             place(likeliest_class(scores.outputs, row))];
  }
  return html::card("Confusion", "Rows are the observed classes, and columns the likeliest.",
                    html::matrix(names, counts));
}

std::string confidence_card(const RowSample& sample, const SampleScores& scores) {
  constexpr size_t kBins = 20;
  Points bins;
  for (size_t i = 0; i < kBins; ++i) bins.push_back({(i + 0.5) / kBins, 0});
  std::vector<double> prediction(sample.label().classes.size());
  for (size_t row = 0; row < sample.rows(); ++row) {
    predict_row(sample.label(), scores.outputs, row, prediction.data());
    const double share = prediction[static_cast<size_t>(sample.targets()[row])];
    if (share >= 0) ++bins[std::min(static_cast<size_t>(share * kBins), kBins - 1)].y;
  }
  return html::card(
      "Confidence", "Rows near 0 are those that the model gets badly wrong.",
      Chart{"Probability given to the observed class", "Rows", {{Mark::kBars, bins}}}.draw());
}

// The ROC curve, and precision by recall. Both are undefined on rows of one class.
std::pair<Points, Points> threshold_curves(const Points& points) {
  const auto positives = static_cast<double>(std::ranges::count(points, 1, &ChartPoint::y));
  const double negatives = static_cast<double>(points.size()) - positives;
  if (positives == 0 || negatives == 0) return {};
  Points roc = {{0, 0}};
  Points precision;
  double hits = 0;
  for (size_t i = points.size(); i-- > 0;) {
    hits += points[i].y;
    if (i > 0 && points[i - 1].x == points[i].x) continue;
    const auto chosen = static_cast<double>(points.size() - i);
    const ChartPoint at{(chosen - hits) / negatives, hits / positives};
    // By distance and not by rows, since the positives may be few.
    if (i > 0 && at.x + at.y - roc.back().x - roc.back().y < 2.0 / kCurvePoints) continue;
    roc.push_back(at);
    precision.push_back({at.y, hits / chosen});
  }
  return {roc, precision};
}

std::string class_cards(const RowSample& sample, const SampleScores& scores) {
  const std::vector<std::string>& classes = sample.label().classes;
  Chart roc{"False positive rate", "True positive rate", {{Mark::kGuide, {{0, 0}, {1, 1}}}}};
  Chart precision{"Recall", "Precision", {{Mark::kGuide, {{0, 0}}}, {Mark::kGuide, {{1, 1}}}}};
  Chart calibration{"Predicted probability", "Observed rate"};
  double highest = 0;
  const std::vector<size_t> charted = charted_classes(sample);
  for (const size_t k : charted) {
    const Points points = predicted_and_observed(sample, scores, k);
    const std::string name = classes.size() > 2 ? classes[k] : "";
    auto [rates, precisions] = threshold_curves(points);
    roc.series.push_back({Mark::kLine, std::move(rates), name});
    precision.series.push_back({Mark::kLine, std::move(precisions), name});
    const Points means = means_of(points, std::clamp<size_t>(points.size() / 100, 3, 20));
    for (const ChartPoint& mean : means) highest = std::max({highest, mean.x, mean.y});
    calibration.series.push_back({Mark::kDottedLine, means, name});
  }
  calibration.series.push_back({Mark::kGuide, {{0, 0}, {highest, highest}}});
  const std::string note =
      classes.size() == 2 ? fmt::format("The positive class is {}.", quote(classes[1]))
      : charted.size() == classes.size()
          ? "Each class against the others."
          : fmt::format("The {} commonest classes, each against all others.", charted.size());
  return html::card("ROC", note, roc.draw()) +
         html::card("Precision and recall", note, precision.draw()) +
         html::card("Calibration", "Each dot is a run of rows with similar predictions.",
                    calibration.draw()) +
         confusion_card(sample, scores) + confidence_card(sample, scores);
}

// Without the outermost half percent at either end, which would squeeze the rest into one bar.
Points histogram_of(Points residuals) {
  std::ranges::sort(residuals, {}, &ChartPoint::y);
  const double low = residuals[residuals.size() / 200].y;
  const double width =
      (residuals[residuals.size() - 1 - residuals.size() / 200].y - low) / kResidualBins;
  if (!(width > 0 && std::isfinite(width))) return {{low, static_cast<double>(residuals.size())}};
  Points bins;
  for (size_t i = 0; i < kResidualBins; ++i) bins.push_back({low + (i + 0.5) * width, 0});
  for (const ChartPoint& point : residuals) {
    const double place = (point.y - low) / width;
    if (place < 0 || place > kResidualBins + 1e-9) continue;
    ++bins[std::min(static_cast<size_t>(place), kResidualBins - 1)].y;
  }
  return bins;
}

std::string value_cards(const RowSample& sample, const SampleScores& scores) {
  const Points points = predicted_and_observed(sample, scores, 0);
  if (points.empty()) return "";
  Points residuals = points;
  for (ChartPoint& point : residuals) point.y -= point.x;
  const double low = points.front().x;
  const double high = points.back().x;
  const auto scatter = [&](const Points& all, const char* y_title, const Points& guide) {
    const size_t parts = std::clamp<size_t>(all.size() / 50, 1, 20);
    return Chart{"Predicted",
                 y_title,
                 {{Mark::kCloud, thinned(all, kCloudPoints), "Rows"},
                  {Mark::kGuide, guide},
                  {Mark::kLine, means_of(all, parts), "Mean"}}}
        .draw();
  };
  const std::string cloud = points.size() > kCloudPoints
                                ? fmt::format(" {} rows are drawn.", format_count(kCloudPoints))
                                : "";
  return html::card("Observed and predicted", "A perfect model lies on the dashed line." + cloud,
                    scatter(points, "Observed", {{low, low}, {high, high}})) +
         html::card("Residuals", "Observed less predicted." + cloud,
                    scatter(residuals, "Residual", {{low, 0}, {high, 0}})) +
         html::card("Spread of the residuals", "The middle 99% of the rows.",
                    Chart{"Residual", "Rows", {{Mark::kBars, histogram_of(residuals)}}}.draw());
}

std::string ranking_cards(const RowSample& sample, const SampleScores& scores) {
  constexpr size_t kPositions = 20;
  const float* own = scores.outputs[0];
  Points sums;  // Of groups and of labels, by position.
  for (std::vector<uint32_t> rows : sample.groups()) {
    std::ranges::stable_sort(rows, std::greater(), [&](uint32_t row) { return own[row]; });
    sums.resize(std::max(sums.size(), std::min(rows.size(), kPositions)));
    for (size_t i = 0; i < std::min(rows.size(), kPositions); ++i) {
      sums[i] = {sums[i].x + 1, sums[i].y + sample.label().offset + sample.targets()[rows[i]]};
    }
  }
  Points ndcg;
  Points labels;
  for (size_t i = 0; i < sums.size(); ++i) {
    ndcg.push_back({i + 1.0, sample_ndcg(sample, own, i + 1)});
    labels.push_back({i + 1.0, sums[i].y / sums[i].x});
  }
  const auto chart = [](const char* x_title, const char* y_title, const Points& points) {
    return Chart{x_title, y_title, {{Mark::kDottedLine, points}}, {}, true}.draw();
  };
  return html::card("NDCG by truncation",
                    fmt::format("The mean of {} groups.", format_count(sample.groups().size())),
                    chart("Rows that count in each group", "NDCG", ndcg)) +
         html::card("Label by position", "Over the groups that have a row at that position.",
                    chart("Position in the model's order", "Mean label", labels));
}

}  // namespace

std::vector<size_t> charted_classes(const RowSample& sample) {
  if (sample.label().classes.size() == 2) return {1};
  return commonest_classes(sample, Chart::kColors);
}

std::string fit_cards(const RowSample& sample) {
  const SampleScores scores = sample.score(sample.every_row());
  if (sample.label().is_classification()) return class_cards(sample, scores);
  return sample.label().is_ranking() ? ranking_cards(sample, scores) : value_cards(sample, scores);
}

}  // namespace headrace
