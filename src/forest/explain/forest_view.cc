#include "forest/explain/forest_view.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <set>

#include "core/error.h"
#include "core/text.h"

namespace headrace {
namespace {

auto identity(const Feature& feature) {
  return std::tuple<std::string_view, std::string_view, Key>(
      feature.name, feature.role == Role::kMember ? std::string_view(feature.detail) : "",
      feature.item);
}

// From the leaves up, since the stored counts are floats and need not add up.
std::vector<double> covers_of(const CompactTree& tree) {
  std::vector<double> covers(tree.nodes.size());
  for (size_t i = covers.size(); i-- > 0;) {
    const CompactNode& node = tree.nodes[i];
    covers[i] = node.is_leaf() ? std::max(1.0F, std::round(tree.facts[i].rows))
                               : covers[node.left] + covers[node.left + 1];
  }
  return covers;
}

}  // namespace

ForestView::ForestView(const TreeModel& model)
    : model_(model), player_of_(model.features().size()) {
  std::vector<uint32_t> order(player_of_.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](uint32_t f) { return identity(feature(f)); });
  std::set<std::string> titles;
  for (const uint32_t f : order) {
    if (players_.empty() || identity(*players_.back().feature) != identity(feature(f))) {
      // A column may be called "tags[red]", and two long items may be cut to the same text.
      std::string title = feature(f).title();
      for (int n = 2; !titles.insert(title).second; ++n) {
        title = fmt::format("{} ({})", feature(f).title(), n);
      }
      players_.push_back({std::move(title), &feature(f)});
    }
    if (f < model.used_features().size()) players_.back().used.push_back(f);
    player_of_[f] = static_cast<uint32_t>(players_.size() - 1);
  }
  if (model.averages()) scale_ = 1 / static_cast<double>(model.num_trees());
}

ForestView ForestView::of(const Model& model, std::string_view do_this, std::string_view way_out) {
  const auto* trees = dynamic_cast<const TreeModel*>(&model.predictor());
  if (trees == nullptr) {
    fail<OptionError>("Only forests {}, and this model's learner is {}. {}", do_this,
                      quote(model.predictor().info().learner), way_out);
  }
  return ForestView(*trees);
}

double ForestView::start(size_t output) const {
  return label().offset + model_.initial_scores()[output];
}

void ForestView::for_each_tree(Context& context, size_t (*visit_bytes)(const CompactTree&),
                               const std::function<void(const CoveredTree&)>& visit) const {
  const auto bytes_for = [&](const CompactTree& tree) {
    return tree.nodes.size() * (sizeof(CompactNode) + sizeof(NodeFacts) + sizeof(double)) +
           tree.sets.size_bytes() + tree.values.size_bytes() + visit_bytes(tree);
  };
  for (size_t index = 0; index < model_.num_trees(); ++index) {
    context.check_stop();
    CoveredTree tree{model_.tree(index)};
    size_t bytes = bytes_for(tree);
    // A refusal names a budget that would do for the later trees too.
    for (size_t i = index + 1; bytes > context.budget().available() && i < model_.num_trees();
         ++i) {
      context.check_stop();
      bytes = std::max(bytes, bytes_for(model_.tree(i)));
    }
    const Reservation held = context.budget().reserve(bytes, "work on the largest tree");
    tree.covers = covers_of(tree);
    visit(tree);
  }
}

Importances ForestView::gains() const {
  Importances gains;
  for (const Player& player : players_) gains.emplace_back(player.title, 0);
  double total = 0;
  for (size_t index = 0; index < model_.num_trees(); ++index) {
    const CompactTree tree = model_.tree(index);
    for (size_t i = 0; i < tree.nodes.size(); ++i) {
      if (tree.nodes[i].is_leaf() || !(tree.facts[i].gain > 0)) continue;
      gains[player_of_[tree.nodes[i].feature]].second += tree.facts[i].gain;
      total += tree.facts[i].gain;
    }
  }
  for (auto& [title, gain] : gains) gain = total > 0 ? gain / total : 0;
  std::ranges::stable_sort(gains, std::greater(), &Importances::value_type::second);
  return gains;
}

}  // namespace headrace
