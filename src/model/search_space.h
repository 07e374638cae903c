// The options that a search varies, and how their values are drawn.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "model/trainer.h"

namespace headrace {

/// For each option of a space, a place in [0, 1) along its choices or its range.
using SpacePoint = std::vector<double>;

class SearchSpace {
 public:
  /// `given` is JSON, the path of a file of that, or empty for the learner's default space. Throws
  /// an OptionError that names the option at fault.
  SearchSpace(const TunableLearner& learner, const std::string& given);

  /// In the order of the learner's option table, whatever that of the space was.
  std::vector<std::string> names() const;
  /// By option, in one spelling, so that two spaces can be compared.
  Json describe() const;

  /// A function of `key` alone. It lies anywhere, or close to `near` if that is not empty.
  SpacePoint draw(uint64_t key, std::span<const double> near) const;
  /// By option.
  Json values_at(const SpacePoint& point) const;
  /// `options` with each combination of the choices and of the ends of the ranges. Past a thousand
  /// combinations, the remaining options take their values together.
  std::vector<Json> corners(const Json& options) const;

 private:
  struct Dimension {
    std::string name;
    Json choices;  // Null for a range.
    double low = 0;
    double high = 0;
    bool is_log = false;
    bool is_whole = false;

    Json value_at(double place) const;
  };

  static Dimension read(const TunableLearner& learner, const Json& field, const Json& given);

  std::vector<Dimension> dimensions_;
};

}  // namespace headrace
