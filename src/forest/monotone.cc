#include "forest/monotone.h"

#include "core/text.h"

namespace headrace {

std::array<StepBounds, 2> StepBounds::divide(int direction, double left, double right) const {
  if (direction == 0) return {*this, *this};
  const double middle = (clamp(left) + clamp(right)) / 2;
  const StepBounds lower{low, middle};
  const StepBounds upper{middle, high};
  return direction > 0 ? std::array{lower, upper} : std::array{upper, lower};
}

std::vector<int> monotone_directions(std::span<const std::string> monotone,
                                     std::span<const Feature> features) {
  if (monotone.empty()) return {};
  std::vector<std::string> titles;
  for (const Feature& feature : features) titles.push_back(feature.title());
  std::vector<int> directions(features.size());
  for (const std::string& entry : monotone) {
    const auto [name, text] = split_entry("monotone", entry);
    if (text != "1" && text != "+1" && text != "-1" && text != "0") {
      fail<OptionError>("monotone gives {} the direction {}, but it must be 1, -1 or 0.",
                        quote(name), quote(text));
    }
    const bool is_exact =
        std::ranges::count(titles, name) + std::ranges::count(features, name, &Feature::name) > 0;
    bool found = false;
    for (size_t f = 0; f < features.size(); ++f) {
      if (is_exact ? name != titles[f] && name != features[f].name : !matches(name, titles[f]))
        continue;
      if (features[f].role == Role::kCategorical && text != "0") {
        fail<OptionError>(
            "monotone names {}, which holds categories, and those have no order. Drop it, or give "
            "that column as numbers.",
            quote(features[f].name));
      }
      directions[f] = std::stoi(text);
      found = true;
    }
    if (!found) {
      fail<OptionError>("monotone names {}, which is not one of the features {}.{}", quote(name),
                        quote_list(titles), suggest(name, titles));
    }
  }
  return directions;
}

void restore_order(Tree& tree, std::span<const int> directions) {
  if (directions.empty()) return;
  const auto nodes = tree.nodes();
  const auto rows = [&](size_t i) { return static_cast<double>(tree.stats()[i].rows); };
  std::vector<double> means(tree.values().begin(), tree.values().end());
  for (size_t i = nodes.size(); i-- > 0;) {
    const size_t left = nodes[i].left;
    if (left != i)
      means[i] = (rows(left) * means[left] + rows(left + 1) * means[left + 1]) / rows(i);
  }
  std::vector<StepBounds> bounds(nodes.size());
  for (size_t i = 0; i < nodes.size(); ++i) {
    tree.set_leaf(static_cast<NodeId>(i), static_cast<float>(bounds[i].clamp(means[i])),
                  tree.stats()[i].rows);
    if (const size_t left = nodes[i].left; left != i) {
      std::ranges::copy(
          bounds[i].divide(directions[nodes[i].feature], means[left], means[left + 1]),
          &bounds[left]);
    }
  }
}

}  // namespace headrace
