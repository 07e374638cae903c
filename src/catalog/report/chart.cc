#include "catalog/report/chart.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "catalog/report/html.h"
#include "core/text.h"
#include "data/values.h"

namespace headrace {
namespace {

using Mark = ChartSeries::Mark;

constexpr std::array<std::string_view, Chart::kColors> kPalette = {"#2f6fd0", "#e8833a", "#2a9d78",
                                                                   "#c8457a", "#7d5fc4", "#8a7a2e"};
constexpr double kDigitWidth = 6.4;
constexpr double kLetterWidth = 7.6;
constexpr size_t kLongestRowName = 14;

bool is_drawn(const ChartPoint& point) {
  return std::abs(point.x) < 1e300 && std::abs(point.y) < 1e300;
}

// From values to pixels.
struct Axis {
  double low = 1e300;
  double high = -1e300;
  double from = 0;
  double to = 0;
  std::vector<std::pair<double, std::string>> ticks;

  double operator()(double value) const {
    return from + (to - from) * ((value - low) / (high - low));
  }

  void include(double value) {
    low = std::min(low, value);
    high = std::max(high, value);
  }

  // Adds a margin, and marks about `count` round values.
  void finish(int count, double least_step) {
    if (low > high) low = high = 0;
    const double size = std::max(std::abs(low), std::abs(high));
    const bool is_flat = high - low <= std::max(size * 1e-12, 1e-300);
    const double margin = is_flat ? std::max(size / 10, 0.1) : (high - low) / 30;
    low -= margin;
    high += margin;
    const double least = std::max((high - low) / count, least_step);
    const double unit = std::pow(10, std::floor(std::log10(least)));
    const double step = unit * (least <= unit       ? 1
                                : least <= 2 * unit ? 2
                                : least <= 5 * unit ? 5
                                                    : 10);
    for (auto i = static_cast<int64_t>(std::ceil(low / step)); i * step <= high; ++i) {
      ticks.emplace_back(i * step, tick_text(i * step, step, size + margin));
    }
  }

  static std::string tick_text(double value, double step, double size) {
    if (value == 0) return "0";
    const auto exponent = [](double x) {
      return static_cast<int>(std::floor(std::log10(x) + 1e-9));
    };
    if (size >= 1e12 || size < 1e-4) {
      return fmt::format("{:.{}g}", value, 1 + std::max(0, exponent(size) - exponent(step)));
    }
    if (step >= 1e6) return fmt::format("{:.0f}M", value / 1e6);
    if (step >= 1e3 && size >= 1e4) return fmt::format("{:.0f}k", value / 1e3);
    return fmt::format("{:.{}f}", value, std::max(0, -exponent(step)));
  }

  size_t longest_tick() const {
    size_t longest = 0;
    for (const auto& [value, text] : ticks) longest = std::max(longest, printable(text).size());
    return longest;
  }
};

Axis x_axis(const Chart& chart) {
  Axis span;
  for (const ChartSeries& series : chart.series) {
    for (const ChartPoint& point : series.points) {
      if (is_drawn(point)) span.include(point.x);
    }
  }
  const bool is_time = chart.x_is_time && std::max(std::abs(span.low), std::abs(span.high)) < 1e11;
  // Long numbers get fewer ticks, so that they do not touch.
  for (int count = chart.is_small ? 6 : 9;; --count) {
    Axis x = span;
    x.finish(count, chart.x_is_whole ? 1 : 0);
    for (auto& [value, text] : x.ticks) {
      if (!is_time) break;
      SpellBuffer buffer;
      const bool shows_hours = x.high - x.low < 5 * kSecondsPerDay;
      text =
          spell(Moment{static_cast<int64_t>(value)}, buffer, true).substr(0, shows_hours ? 16 : 10);
    }
    if (count == 1 || x.ticks.size() * (x.longest_tick() + 2) <= (chart.is_small ? 38U : 62U)) {
      return x;
    }
  }
}

Axis y_axis(const Chart& chart) {
  Axis y;
  if (!chart.rows.empty()) {
    y.low = static_cast<double>(chart.rows.size()) - 0.5;
    y.high = -0.5;
    for (const std::string& name : chart.rows) y.ticks.emplace_back(y.ticks.size(), name);
    return y;
  }
  for (const ChartSeries& series : chart.series) {
    if (series.mark == Mark::kBars) y.include(0);
    for (const ChartPoint& point : series.points) {
      if (is_drawn(point)) y.include(point.y);
    }
  }
  y.finish(7, 0);
  return y;
}

std::string draw_axes(const Chart& chart, const Axis& x, const Axis& y) {
  std::string lines;
  std::string out;
  for (const auto& [value, text] : x.ticks) {
    lines += fmt::format("M{:.1f} {}V{}", x(value), y.from, y.to);
    out += fmt::format(R"(<text x="{:.1f}" y="{}" text-anchor="middle">{}</text>)", x(value),
                       y.from + 14, html::escape(text));
  }
  for (const auto& [value, text] : y.ticks) {
    lines += fmt::format("M{:.1f} {:.1f}H{}", x.from, y(value), x.to);
    const std::string tip = chart.rows.empty() ? "" : "<title>" + html::escape(text) + "</title>";
    out += fmt::format(R"(<text x="{:.1f}" y="{:.1f}" text-anchor="end">{}{}</text>)", x.from - 6,
                       y(value) + 4, html::escape(text, kLongestRowName), tip);
  }
  out += fmt::format(R"(<text x="{:.1f}" y="{}" text-anchor="middle">{}</text>)",
                     (x.from + x.to) / 2, y.from + 31, html::escape(chart.x_title));
  out += fmt::format(
      R"svg(<text transform="translate(10 {}) rotate(-90)" text-anchor="middle">{}</text>)svg",
      (y.from + y.to) / 2, html::escape(chart.y_title));
  return fmt::format(R"(<path d="{}" stroke="#e8ecf2" fill="none"/>{})", lines, out);
}

// Everything is a path: a dot is a stroke of no length with round ends.
std::string draw_series(const ChartSeries& series, std::string_view color, const Axis& x,
                        const Axis& y) {
  std::string line;
  std::string dots;
  std::string bars;
  for (const ChartPoint& point : series.points) {
    if (!is_drawn(point)) continue;
    const std::string at = fmt::format("{:.1f} {:.1f}", x(point.x), y(point.y));
    line += (line.empty() ? "M" : "L") + at;
    dots += "M" + at + "h0";
    if (series.mark == Mark::kBars) bars += fmt::format("M{}V{:.1f}", at, y(0));
  }
  const auto path = [&](const std::string& steps, std::string_view stroke, double width,
                        std::string_view more = R"( stroke-linecap="round")") {
    return fmt::format(R"(<path d="{}" stroke="{}" stroke-width="{:.1f}"{}/>)", steps, stroke,
                       width, more);
  };
  switch (series.mark) {
    case Mark::kLine:
      return series.points.size() == 1 ? path(dots, color, 6) : path(line, color, 2);
    case Mark::kDottedLine:
      return path(line, color, 2) + path(dots, color, 6);
    case Mark::kDots:
      return path(dots, color, 8);
    case Mark::kCloud:
      return path(dots, color, 3.5, R"( stroke-linecap="round" opacity=".45")");
    case Mark::kBars:
      return path(bars, color, std::min(24.0, 0.8 * (x.to - x.from) / series.points.size()), "");
    case Mark::kGuide:
      return path(line, "#98a3b3", 1, R"( stroke-dasharray="4 4")");
    case Mark::kRing:
      return path(dots, color, 10) + path(dots, "#fff", 5);
  }
  return "";
}

}  // namespace

std::string Chart::draw() const {
  const double width = is_small ? 300 : 470;
  const double height = is_small ? 200 : 270;
  Axis x = x_axis(*this);
  Axis y = y_axis(*this);
  x.from = (y_title.empty() ? 8 : 24) +
           (rows.empty() ? kDigitWidth : kLetterWidth) *
               static_cast<double>(std::min(y.longest_tick(), kLongestRowName + 1));
  x.to = width - (x_is_time ? 28 : 10);
  y.from = height - (x_title.empty() ? 20 : 36);
  y.to = 6;
  std::string marks;
  std::string legend;
  size_t colors = 0;
  for (const ChartSeries& own : series) {
    if (own.mark != Mark::kGuide && own.mark != Mark::kRing) ++colors;
    const std::string_view color = kPalette[(colors + kColors - 1) % kColors];
    marks += draw_series(own, color, x, y) + "\n";
    if (own.name.empty()) continue;
    legend += fmt::format(R"(<span><i style="background:{}"></i><bdi>{}</bdi></span>)", color,
                          html::escape(own.name, 24));
  }
  return fmt::format(
      "<svg viewBox=\"0 0 {} {}\" role=\"img\">{}\n"
      "<g fill=\"none\" stroke-linejoin=\"round\">{}</g></svg>{}",
      width, height, draw_axes(*this, x, y), marks,
      legend.empty() ? "" : "<div class=\"legend\">" + legend + "</div>");
}

}  // namespace headrace
