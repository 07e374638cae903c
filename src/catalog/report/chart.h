// Charts as inline SVG.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace headrace {

struct ChartPoint {
  double x = 0;
  double y = 0;
};

struct ChartSeries {
  /// A guide is grey and dashed. A ring takes the color of the series before it.
  enum class Mark : uint8_t { kLine, kDottedLine, kDots, kCloud, kBars, kGuide, kRing };

  Mark mark = Mark::kLine;
  /// Those that are not finite are left out.
  std::vector<ChartPoint> points;
  /// For the legend, if it is not empty.
  std::string name;
};

/// Its text is plain, and is escaped when it is drawn.
struct Chart {
  /// That many series get a color of their own.
  static constexpr size_t kColors = 6;

  std::string x_title;
  std::string y_title;
  std::vector<ChartSeries> series;
  /// If there are any, they name the heights 0, 1 and so on, from the top down.
  std::vector<std::string> rows;
  bool x_is_whole = false;
  /// In seconds since 1970.
  bool x_is_time = false;
  bool is_small = false;

  std::string draw() const;
};

}  // namespace headrace
