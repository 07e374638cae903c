// A forest as explanation and export see it: a plain sum of trees over the user's columns.
#pragma once

#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "forest/tree_model.h"

namespace headrace {

/// What gets an importance, a SHAP value and a column of LightGBM's: one column with all the
/// features that are made from it, or one item of a list or a vector.
struct Player {
  /// No two have the same.
  std::string title;
  /// One of its features, for the column, the kind and the item.
  const Feature* feature = nullptr;
  /// Those that trees use, as indexes.
  std::vector<uint32_t> used;
};

/// A tree with the rows that reached each node. A split has exactly those of its children.
struct CoveredTree : CompactTree {
  std::vector<double> covers;
};

class ForestView {
 public:
  /// `model` must outlive this.
  explicit ForestView(const TreeModel& model);
  /// Throws an OptionError unless it is a forest: "Only forests `do_this`, ... `way_out`".
  static ForestView of(const Model& model, std::string_view do_this, std::string_view way_out);

  const TreeModel& model() const { return model_; }
  const Label& label() const { return model_.info().label; }
  const Feature& feature(size_t index) const { return model_.features()[index]; }

  /// Sorted by column and then by item.
  std::span<const Player> players() const { return players_; }
  uint32_t player_of(size_t feature) const { return player_of_[feature]; }

  /// An output is its `start` plus `scale` times the sum of its trees.
  double start(size_t output) const;
  double scale() const { return scale_; }

  /// Holds one tree at a time, inside the budget and with the bytes that `visit` needs for it.
  void for_each_tree(Context& context, size_t (*visit_bytes)(const CompactTree&),
                     const std::function<void(const CoveredTree&)>& visit) const;

  /// Each player's share of the gain of all splits.
  Importances gains() const;

 private:
  const TreeModel& model_;
  std::vector<Player> players_;
  std::vector<uint32_t> player_of_;
  double scale_ = 1;
};

}  // namespace headrace
