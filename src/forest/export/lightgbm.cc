// LightGBM's text, version 4. Each player is one of its columns, so SHAP values agree.
#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>
#include <set>

#include "core/error.h"
#include "core/text.h"
#include "data/values.h"
#include "forest/export/formats.h"
#include "forest/export/splits.h"

namespace headrace {
namespace {

// The bits of `decision_type`.
constexpr int kIsCategorical = 1;
constexpr int kMissingGoesLeft = 2;
constexpr int kNanIsMissing = 8;
// LightGBM reads an input that is no larger than this as 0.
constexpr double kLargestZero = 1e-35F;
constexpr double kLargestCount = 0x1p30;

bool is_category(const Player& player) {
  return input_of(*player.feature).kind == InputKind::kCategory;
}

// Gathers small pieces of text into writes of some size.
class Printer {
 public:
  explicit Printer(Output& output) : output_(output) {}

  template <class... Args>
  void print(fmt::format_string<Args...> format, Args&&... args) {
    fmt::format_to(std::back_inserter(buffer_), format, std::forward<Args>(args)...);
    if (buffer_.size() >= 64 * kKiB) flush();
  }

  template <class Items>
  void print_line(std::string_view key, const Items& items) {
    print("{}=", key);
    for (size_t i = 0; i < items.size(); ++i) print("{}{}", i > 0 ? " " : "", items[i]);
    print("\n");
  }

  void flush() {
    output_.write({buffer_.data(), buffer_.size()});
    buffer_.clear();
  }

 private:
  Output& output_;
  fmt::memory_buffer buffer_;
};

// Without spaces and punctuation. A name that has none keeps its spelling.
std::vector<std::string> column_names(std::span<const Player> players) {
  std::vector<std::string> names;
  std::set<std::string> taken;
  for (const Player& player : players) {
    std::string& name = names.emplace_back(player.title.empty() ? "_" : player.title);
    if (player.feature->is_item() && name.back() == ']') name.pop_back();
    const auto is_unsafe = [](unsigned char c) {
      return c < 0x80 && !is_digit(static_cast<char>(c)) && c != '.' && c != '-' &&
             ((c | 0x20) < 'a' || (c | 0x20) > 'z');
    };
    std::ranges::replace_if(name, is_unsafe, '_');
    if (name == player.title) taken.insert(name);
  }
  for (size_t i = 0; i < names.size(); ++i) {
    if (names[i] == players[i].title) continue;
    const std::string stem = names[i];
    for (int n = 2; !taken.insert(names[i]).second; ++n) names[i] = fmt::format("{}_{}", stem, n);
  }
  return names;
}

// Returns the codes by player, without their text.
std::vector<CategoryCodes> write_table(Context& context, const ForestView& forest,
                                       std::span<const std::string> names, Printer& out) {
  const auto json = [](const auto& value) { return to_text(Json(value)); };
  std::vector<CategoryCodes> all(names.size());
  out.print("{{\n  \"label\": {},\n  \"classes\": {},\n  \"features\": [",
            json(forest.label().name), json(forest.label().classes));
  for (size_t p = 0; p < names.size(); ++p) {
    const Player& player = forest.players()[p];
    const Feature& feature = *player.feature;
    out.print("{}\n    {{\"name\": {}, \"column\": {}", p > 0 ? "," : "", json(names[p]),
              json(feature.name));
    if (feature.role == Role::kComponent) {
      out.print(", \"place\": {}", feature.item - 1);
    } else if (feature.role == Role::kMember) {
      out.print(
          ", \"any_of\": {}",
          json(player.used.empty() ? std::vector<std::string>()
                                   : spellings_of(feature.name, feature.detail, feature.item)));
    } else if (is_category(player)) {
      context.budget().require(CategoryCodes::memory_bytes(forest, player), "export the model");
      all[p] = CategoryCodes(forest, player);
      out.print(", \"codes\": {{\"\": -1");
      for (const auto& [text, code] : std::exchange(all[p].by_text, {})) {
        out.print(", {}: {}", json(text), code);
      }
      out.print("}}");
    }
    out.print("}}");
  }
  out.print("\n  ]\n}}\n");
  out.flush();
  return all;
}

// Empty where the sums are the probabilities of several classes, for which LightGBM has no name.
std::string objective_of(const ForestView& forest) {
  const size_t classes = forest.label().classes.size();
  if (forest.model().averages()) return classes > 2 ? "" : "regression";
  if (classes > 2) return fmt::format("multiclass num_class:{}", classes);
  if (classes > 0) return "binary sigmoid:1";
  // By objective.
  constexpr std::array kNames = {"regression", "regression_l1", "huber",     "quantile",
                                 "poisson",    "tweedie",       "lambdarank"};
  return kNames.at(static_cast<size_t>(forest.label().objective));
}

void write_header(const ForestView& forest, std::span<const std::string> names,
                  std::span<const CategoryCodes> codes, Printer& out) {
  out.print("tree\nversion=v4\nnum_class={0}\nnum_tree_per_iteration={0}\nlabel_index=0\n",
            forest.label().outputs());
  out.print("max_feature_idx={}\n", names.size() - 1);
  if (const std::string name = objective_of(forest); !name.empty()) {
    out.print("objective={}\n", name);
  }
  out.print_line("feature_names", names);
  out.print("feature_infos=");
  for (size_t p = 0; p < names.size(); ++p) {
    const Player& player = forest.players()[p];
    const std::vector<double>& edges = player.feature->edges;
    const auto finite = [](double edge) { return std::clamp(edge, -1e300, 1e300); };
    if (p > 0) out.print(" ");
    if (player.used.empty()) {
      out.print("none");
    } else if (is_category(player)) {
      out.print("-1");
      for (size_t code = 0; code < codes[p].count; ++code) out.print(":{}", code);
    } else {
      out.print("[{}:{}]", edges.empty() ? 0 : finite(edges.front()),
                edges.empty() ? 0 : finite(edges.back()));
    }
  }
  out.print("\n\n");
}

// One tree in LightGBM's arrays, which number the splits and the leaves apart.
class TextTree {
 public:
  static size_t memory_bytes(const CompactTree& tree) { return 96 * tree.nodes.size(); }

  TextTree(const ForestView& forest, std::span<const CategoryCodes> codes, const CoveredTree& tree)
      : forest_(forest), codes_(codes), tree_(tree) {
    std::vector<int32_t> numbers(tree.nodes.size());
    for (uint32_t i = 0; i < numbers.size(); ++i) {
      std::vector<uint32_t>& own = tree.nodes[i].is_leaf() ? leaves_ : splits_;
      numbers[i] = static_cast<int32_t>(tree.nodes[i].is_leaf() ? ~own.size() : own.size());
      own.push_back(i);
    }
    for (const uint32_t i : splits_) {
      const auto [left, right] = add_test(i);
      lefts_.push_back(numbers[left]);
      rights_.push_back(numbers[right]);
    }
  }

  // With one of the values of each leaf, to which `start` is added.
  void write(size_t number, size_t value, double start, Printer& out) const {
    const auto line = [&](std::string_view key, std::span<const uint32_t> nodes, auto get) {
      out.print("{}=", key);
      for (size_t i = 0; i < nodes.size(); ++i) out.print("{}{}", i > 0 ? " " : "", get(nodes[i]));
      out.print("\n");
    };
    const std::vector<double> means = means_of(value, start);
    const auto mean = [&](uint32_t i) { return means[i]; };
    const std::vector<int64_t> counts = counts_of_nodes();
    const auto count = [&](uint32_t i) { return counts[i]; };
    out.print("Tree={}\nnum_leaves={}\nnum_cat={}\n", number, leaves_.size(), sets_.size());
    line("split_feature", splits_, [&](uint32_t i) { return player_at(i); });
    line("split_gain", splits_,
         [&](uint32_t i) { return tree_.facts[i].gain / static_cast<float>(tree_.width); });
    out.print_line("threshold", thresholds_);
    out.print_line("decision_type", types_);
    out.print_line("left_child", lefts_);
    out.print_line("right_child", rights_);
    line("leaf_value", leaves_, mean);
    line("leaf_weight", leaves_, count);
    line("leaf_count", leaves_, count);
    line("internal_value", splits_, mean);
    line("internal_weight", splits_, count);
    line("internal_count", splits_, count);
    if (!sets_.empty()) write_sets(out);
    out.print("is_linear=0\nshrinkage=1\n\n\n");
  }

 private:
  uint32_t player_at(uint32_t node) const { return forest_.player_of(tree_.nodes[node].feature); }

  // Returns the nodes that become its left and right child.
  std::pair<uint32_t, uint32_t> add_test(uint32_t index) {
    const CompactNode& node = tree_.nodes[index];
    const Feature& feature = forest_.feature(node.feature);
    if (input_of(feature).kind == InputKind::kCategory) {
      thresholds_.push_back(static_cast<double>(sets_.size()));
      types_.push_back(kIsCategorical | kNanIsMissing);
      sets_.push_back(index);
      // LightGBM always sends a missing category to the right.
      if (tree_.goes_right(node, kMissingBin)) return {node.left, node.left + 1};
      return {node.left + 1, node.left};
    }
    const NumberSplit split = number_split(tree_, node, feature);
    if (split.threshold != 0 && std::abs(split.threshold) <= kLargestZero) {
      fail<OptionError>(
          "{} is split at {}, which LightGBM cannot tell from 0. Export to 'onnx', or scale the "
          "column and train again.",
          quote(feature.title()), split.threshold);
    }
    thresholds_.push_back(split.threshold);
    types_.push_back(kNanIsMissing | (split.missing_is_low ? kMissingGoesLeft : 0));
    return {split.low, split.high};
  }

  // A bit for each code that goes left, up to the last that does.
  std::vector<uint32_t> words_of(uint32_t index) const {
    const CompactNode& node = tree_.nodes[index];
    const CategoryCodes& codes = codes_[player_at(index)];
    const std::vector<uint32_t>& used = forest_.players()[player_at(index)].used;
    const uint8_t* bins = &codes.bins[std::ranges::find(used, node.feature) - used.begin()];
    const bool missing_way = tree_.goes_right(node, kMissingBin);
    std::vector<uint32_t> words(divide_up(codes.count, 32));
    for (size_t code = 0; code < codes.count; ++code) {
      const bool is_left = tree_.goes_right(node, bins[code * used.size()]) != missing_way;
      words[code / 32] |= uint32_t{is_left} << code % 32;
    }
    while (words.size() > 1 && words.back() == 0) words.pop_back();
    return words;
  }

  // Each set is made twice, since those of one tree may not fit in memory together.
  void write_sets(Printer& out) const {
    std::vector<size_t> ends = {0};
    for (const uint32_t i : sets_) ends.push_back(ends.back() + words_of(i).size());
    out.print_line("cat_boundaries", ends);
    std::string_view gap = "cat_threshold=";
    for (const uint32_t i : sets_) {
      for (const uint32_t word : words_of(i)) out.print("{}{}", std::exchange(gap, " "), word);
    }
    out.print("\n");
  }

  std::vector<double> means_of(size_t value, double start) const {
    std::vector<double> means(tree_.nodes.size());
    for (size_t i = means.size(); i-- > 0;) {
      const CompactNode& node = tree_.nodes[i];
      means[i] = node.is_leaf() ? start + forest_.scale() * tree_.values_of(node)[value]
                                : std::lerp(means[node.left + 1], means[node.left],
                                            tree_.covers[node.left] / tree_.covers[i]);
    }
    return means;
  }

  // They have 32 bits there, and only their ratios matter.
  std::vector<int64_t> counts_of_nodes() const {
    const double unit = std::ceil(tree_.covers[0] / kLargestCount);
    std::vector<int64_t> counts(tree_.nodes.size());
    for (size_t i = counts.size(); i-- > 0;) {
      const CompactNode& node = tree_.nodes[i];
      counts[i] = node.is_leaf() ? static_cast<int64_t>(std::ceil(tree_.covers[i] / unit))
                                 : counts[node.left] + counts[node.left + 1];
    }
    return counts;
  }

  const ForestView& forest_;
  std::span<const CategoryCodes> codes_;
  const CoveredTree& tree_;
  // Nodes of `tree_`.
  std::vector<uint32_t> leaves_, splits_, sets_;
  // By split.
  std::vector<double> thresholds_;
  std::vector<int32_t> types_, lefts_, rights_;
};

}  // namespace

void write_lightgbm(Context& context, const ForestView& forest, Output& text, Output& table) {
  const std::vector<std::string> names = column_names(forest.players());
  Printer table_writer(table);
  const std::vector<CategoryCodes> codes = write_table(context, forest, names, table_writer);
  Printer out(text);
  write_header(forest, names, codes, out);

  // Its trees take turns by output, and the first of each holds the start.
  const size_t outputs = forest.label().outputs();
  size_t written = 0;
  context.progress().begin("Exporting", forest.model().num_trees(), "trees");
  forest.for_each_tree(context, TextTree::memory_bytes, [&](const CoveredTree& tree) {
    const TextTree arrays(forest, codes, tree);
    for (size_t k = 0; k < tree.width; ++k, ++written) {
      HEADRACE_CHECK(tree.first_output + k == written % outputs);
      arrays.write(written, k, written < outputs ? forest.start(written) : 0, out);
    }
    context.progress().advance(1);
  });
  for (; written < outputs; ++written) {
    out.print("Tree={}\nnum_leaves=1\nnum_cat=0\nleaf_value={}\nshrinkage=1\n\n\n", written,
              forest.start(written));
  }
  out.print("end of trees\n");
  out.flush();
}

}  // namespace headrace
