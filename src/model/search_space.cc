#include "model/search_space.h"

#include <algorithm>
#include <cmath>

#include "core/options.h"
#include "core/random.h"
#include "core/text.h"

namespace headrace {
namespace {

constexpr std::string_view kExample =
    R"({"max_depth": [4, 6, 8], "min_examples": {"low": 2, "high": 100, "log": true}})";
// How far a draw may lie from the point that it is near, as a share of each range.
constexpr double kReach = 0.3;
constexpr size_t kMostCorners = 1024;

Json parse_space(const std::string& given) {
  const size_t first = given.find_first_not_of(" \t\r\n");
  const bool is_text = first != std::string::npos && (given[first] == '{' || given[first] == '[');
  std::string text = given;
  if (!is_text) {
    std::string path = given;
    const auto files = file_system_for(path);
    if (files->info(path).kind != FileInfo::Kind::kFile) {
      fail<OptionError>("space is {}, which is no file. Name a JSON file, or give JSON such as {}.",
                        quote(given), kExample);
    }
    text = read_whole(*files->open(path));
  }
  Json space = Json::parse(text, {}, false);
  if (!space.is_object() || space.empty()) {
    fail<OptionError>("space {} is not a JSON object that names an option. Write it like {}.",
                      quote(given), kExample);
  }
  return space;
}

Json default_space(const TunableLearner& learner) {
  Json space = learner.default_space;
  for (const auto& [name, value] : learner.options.items()) space.erase(name);
  if (space.empty()) {
    fail<OptionError>(
        "Every option of the default space is set, so none is left to vary. Unset some, or give a "
        "space.");
  }
  return space;
}

void check_value(const TunableLearner& learner, const std::string& name, const Json& value) {
  Json options = learner.options;
  options[name] = value;
  try {
    learner.check(options);
  } catch (const OptionError& error) {
    fail<OptionError>("The space of {} has a value that cannot be tried: {}", name, error.what());
  }
}

bool is_range(const Json& given) {
  return given.is_object() && given.value("low", Json()).is_number() &&
         given.value("high", Json()).is_number() && given.value("log", Json(false)).is_boolean() &&
         given.size() == (given.contains("log") ? 3 : 2);
}

}  // namespace

SearchSpace::SearchSpace(const TunableLearner& learner, const std::string& given) {
  const Json space = given.empty() ? default_space(learner) : parse_space(given);
  std::vector<std::string> known;
  for (const Json& field : learner.fields) known.push_back(field["name"]);
  for (const auto& [name, values] : space.items()) {
    if (std::ranges::count(known, name) == 0) {
      fail<OptionError>("space names {}, which is not an option of learner {}.{}", quote(name),
                        quote(learner.name), suggest(name, known));
    }
    if (std::ranges::count(learner.held_fixed, name) > 0) {
      fail<OptionError>(
          "space names {}, which all trials must share, or their inputs or their scores would not "
          "be "
          "alike. Set it as an option, and run a search for each value.",
          name);
    }
  }
  for (const Json& field : learner.fields) {
    const std::string name = field["name"];
    if (space.contains(name)) dimensions_.push_back(read(learner, field, space[name]));
  }
}

SearchSpace::Dimension SearchSpace::read(const TunableLearner& learner, const Json& field,
                                         const Json& given) {
  Dimension dimension{.name = field["name"], .is_whole = field["type"] == "int"};
  const std::string& name = dimension.name;
  if (given.is_array() && !given.empty()) {
    for (const Json& choice : given) check_value(learner, name, choice);
    dimension.choices = given;
    return dimension;
  }
  const bool is_number = dimension.is_whole || field["type"] == "float";
  if (!is_number || !is_range(given)) {
    fail<OptionError>(
        "The space of {} is {}, but must be a list of choices{}.", name, printable(to_text(given)),
        is_number ? R"(, or a range with "low", "high" and perhaps "log": true)" : "");
  }
  for (const char* end : {"low", "high"}) check_value(learner, name, given[end]);
  dimension.low = given["low"];
  dimension.high = given["high"];
  dimension.is_log = given.value("log", false);
  if (dimension.low > dimension.high) {
    fail<OptionError>("The space of {} has low {} above high {}. Swap them.", name, dimension.low,
                      dimension.high);
  }
  if (dimension.is_log && !std::isnormal(dimension.low)) {
    fail<OptionError>("The space of {} has log, which needs a low above 0. Raise low, or drop log.",
                      name);
  }
  return dimension;
}

Json SearchSpace::Dimension::value_at(double place) const {
  if (!choices.is_null())
    return choices[static_cast<size_t>(place * static_cast<double>(choices.size()))];
  // A whole number has all of the way up to the next.
  const double end = is_whole ? high + 1 : high;
  const double value =
      is_log ? portable_exp((1 - place) * portable_log(low) + place * portable_log(end))
             : low + place * (end - low);
  if (is_whole) return static_cast<int64_t>(std::clamp(std::floor(value), low, high));
  // Few digits, so that what the table shows is what was tried.
  const int digits = high - low < high / 10 ? 6 : 3;
  const Json rounded = number_or_text(fmt::format("{:.{}g}", value, digits));
  return std::clamp(rounded.is_number() ? rounded.get<double>() : value, low, high);
}

std::vector<std::string> SearchSpace::names() const {
  std::vector<std::string> names;
  names.reserve(dimensions_.size());
  for (const Dimension& dimension : dimensions_) names.push_back(dimension.name);
  return names;
}

Json SearchSpace::describe() const {
  Json described = Json::object();
  for (const Dimension& each : dimensions_) {
    described[each.name] = each.choices.is_null()
                               ? Json{{"low", each.low}, {"high", each.high}, {"log", each.is_log}}
                               : each.choices;
  }
  return described;
}

SpacePoint SearchSpace::draw(uint64_t key, std::span<const double> near) const {
  SpacePoint point;
  for (const Dimension& dimension : dimensions_) {
    const auto uniform = [&](uint64_t counter) {
      const uint64_t own = hash_bytes(dimension.name, key);
      return static_cast<double>(random_below(own, counter, uint64_t{1} << 32)) * 0x1p-32;
    };
    const double place =
        near.empty() ? uniform(0) : near[point.size()] + kReach * (uniform(0) - uniform(1));
    point.push_back(std::clamp(place, 0.0, 1 - 0x1p-32));
  }
  return point;
}

Json SearchSpace::values_at(const SpacePoint& point) const {
  Json values = Json::object();
  for (size_t i = 0; i < dimensions_.size(); ++i)
    values[dimensions_[i].name] = dimensions_[i].value_at(point[i]);
  return values;
}

std::vector<Json> SearchSpace::corners(const Json& options) const {
  std::vector<Json> corners(1, options);
  for (const Dimension& dimension : dimensions_) {
    const Json ends = dimension.choices.is_null()
                          ? Json::array({dimension.value_at(0), dimension.value_at(1)})
                          : dimension.choices;
    const size_t copies = corners.size() * ends.size() <= kMostCorners ? ends.size() : 1;
    std::vector<Json> more;
    for (const Json& corner : corners) {
      for (size_t copy = 0; copy < copies; ++copy) {
        const Json& end = ends[more.size() % ends.size()];
        more.emplace_back(corner)[dimension.name] = end;
      }
    }
    corners = std::move(more);
  }
  return corners;
}

}  // namespace headrace
