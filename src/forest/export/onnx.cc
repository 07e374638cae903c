// A forest as an ONNX graph: each column becomes some columns of one matrix of doubles, which
// TreeEnsemble nodes read.
#include <algorithm>
#include <charconv>
#include <limits>
#include <map>

#include "core/error.h"
#include "core/text.h"
#include "data/values.h"
#include "forest/export/formats.h"
#include "forest/export/onnx_graph.h"
#include "forest/export/splits.h"

namespace headrace {
namespace {

constexpr double kNan = std::numeric_limits<double>::quiet_NaN();
// Protobuf's limit, less room for the head.
constexpr uint64_t kLargestGraph = (uint64_t{1} << 31) - kKiB;
// A larger forest gets several TreeEnsemble nodes, so that only one need be in memory.
constexpr size_t kEnsembleBytes = 8 * kMiB;
// What a split and a leaf take in `TreeArrays`, and how much more growing and encoding take.
constexpr size_t kSplitBytes = 73;
constexpr size_t kEncodingFactor = 3;
constexpr uint8_t kAtMost = 0;
constexpr uint8_t kIsMember = 6;

OnnxAttributes along(int64_t axis) { return OnnxAttributes().integer("axis", axis); }

// In the matrix, a categorical feature is its bin plus 1, because ONNX Runtime tests sets of small
// positive numbers as bits. A statistic is its bin, or NaN.
double cell_for(const Feature& feature, size_t bin) {
  if (feature.role == Role::kCategorical) return static_cast<double>(bin + 1);
  return bin == kMissingBin ? kNan : static_cast<double>(bin);
}

class InputMatrix {
 public:
  InputMatrix(Context& context, const ForestView& forest, OnnxGraph& graph)
      : context_(context),
        forest_(forest),
        graph_(graph),
        slots_(forest.model().features().size()) {
    const auto players = forest.players();
    for (size_t first = 0, end = 0; first < players.size(); first = end) {
      std::vector<const Player*> used;
      const Feature& feature = *players[first].feature;
      for (; end < players.size() && players[end].feature->name == feature.name; ++end) {
        if (!players[end].used.empty()) used.push_back(&players[end]);
      }
      add_column(input_of(feature), used);
    }
    if (blocks_.empty()) blocks_.push_back(filled(shape_of(players[0].feature->name, 1), 0));
    name_ = graph.node("Concat", blocks_, along(1));
  }

  const std::string& name() const { return name_; }
  int64_t slot_of(size_t feature) const { return slots_[feature]; }

 private:
  void add_column(const InputColumn& input, std::span<const Player* const> used) {
    if (input.name.empty()) {
      fail<OptionError>("A column has no name, which an input in ONNX needs. Name or ignore it.");
    }
    const bool is_text = input.kind == InputKind::kCategory || input.kind == InputKind::kList;
    const bool is_wide = input.kind == InputKind::kList || input.kind == InputKind::kVector;
    graph_.input(input.name, is_text ? OnnxType::kString : OnnxType::kDouble,
                 std::vector<int64_t>(is_wide ? 1 : 0, -1));
    if (used.empty()) return;
    if (input.kind == InputKind::kCategory) return add_category(*used[0]);
    std::vector<int64_t> places;
    for (const Player* player : used) {
      for (const uint32_t f : player->used) slots_[f] = width_;
      ++width_;
      places.push_back(static_cast<int64_t>(player->feature->item - 1));
    }
    if (input.kind == InputKind::kList) return add_list(input.name, used);
    blocks_.push_back(is_wide
                          ? graph_.node("Gather", {input.name, graph_.integers(places)}, along(1))
                          : graph_.node("Unsqueeze", {input.name, graph_.integers({1})}));
  }

  void add_category(const Player& player) {
    context_.budget().require(CategoryCodes::memory_bytes(forest_, player), "export the model");
    CategoryCodes codes(forest_, player);
    const size_t width = player.used.size();
    codes.by_text.emplace_back("", codes.count);
    codes.bins.insert(codes.bins.end(), width, kMissingBin);
    std::vector<double> cells(codes.bins.size());
    for (size_t i = 0; i < cells.size(); ++i) {
      cells[i] = cell_for(forest_.feature(player.used[i % width]), codes.bins[i]);
    }
    const std::string table =
        graph_.constant({OnnxType::kDouble,
                         std::as_bytes(std::span(cells)),
                         {static_cast<int64_t>(codes.count + 1), static_cast<int64_t>(width)}});
    blocks_.push_back(
        graph_.node("Gather", {table, encode(player.feature->name, std::move(codes.by_text))}));
    for (const uint32_t f : player.used) slots_[f] = width_++;
  }

  // Each item sets its own column to 1. All others, and the padding, set one that is then dropped.
  void add_list(const std::string& column, std::span<const Player* const> used) {
    std::vector<std::pair<std::string, uint32_t>> codes;
    for (uint32_t i = 0; i < used.size(); ++i) {
      const Feature& feature = *used[i]->feature;
      for (std::string& text : spellings_of(column, feature.detail, feature.item)) {
        codes.emplace_back(std::move(text), i + 1);
      }
    }
    const int64_t width = std::ssize(used) + 1;
    const std::string marks =
        graph_.node("ScatterElements",
                    {filled(shape_of(column, width), 0), encode(column, std::move(codes)),
                     filled(graph_.node("Shape", {column}), 1)},
                    along(1).text("reduction", "max"));
    blocks_.push_back(graph_.node(
        "Slice", {marks, graph_.integers({1}), graph_.integers({width}), graph_.integers({1})}));
  }

  std::string encode(const std::string& column,
                     std::vector<std::pair<std::string, uint32_t>> by_text) {
    std::vector<std::string> texts;
    std::vector<int64_t> codes;
    for (auto& [text, code] : by_text) {
      texts.push_back(std::move(text));
      codes.push_back(code);
    }
    OnnxAttributes attributes;
    attributes.texts("keys_strings", texts).integers("values_int64s", codes);
    return graph_.node("LabelEncoder", {column}, attributes.integer("default_int64", 0), kOnnxMl);
  }

  std::string shape_of(const std::string& column, int64_t width) {
    const std::string rows = graph_.node("Shape", {column}, OnnxAttributes().integer("end", 1));
    return graph_.node("Concat", {rows, graph_.integers({width})}, along(0));
  }

  std::string filled(const std::string& shape, double value) {
    return graph_.node("ConstantOfShape", {shape},
                       OnnxAttributes().tensor("value", OnnxTensor(std::vector{value})));
  }

  Context& context_;
  const ForestView& forest_;
  OnnxGraph& graph_;
  std::vector<int64_t> slots_;  // By feature.
  std::vector<std::string> blocks_;
  int64_t width_ = 0;
  std::string name_;
};

// The attributes of one TreeEnsemble node. A leaf has one value there, so a tree comes once for
// each of its outputs.
class TreeArrays {
 public:
  size_t bytes() const { return modes_.size() * kSplitBytes + members_.size() * sizeof(double); }
  // To add `tree` to arrays that are nearly full, and encode them.
  static size_t memory_bytes(const CompactTree& tree) {
    return kEncodingFactor * (kEnsembleBytes + (tree.nodes.size() / 2 + 1) * kSplitBytes +
                              tree.sets.size() * (kMaxBins / 2 + 1) * sizeof(double));
  }

  void add(const ForestView& forest, const InputMatrix& matrix, const CompactTree& tree,
           size_t value) {
    roots_.push_back(std::ssize(modes_));
    const Origin from{forest, matrix, tree, value};
    // A tree needs a split, so a lone leaf is doubled.
    tree.nodes[0].is_leaf() ? add_split(from, 0, {}) : add_node(from, 0);
  }

  OnnxAttributes attributes(size_t outputs) const {
    OnnxAttributes out;
    out.integer("n_targets", static_cast<int64_t>(outputs))
        .integers("tree_roots", roots_)
        .integers("nodes_featureids", slots_)
        .tensor("nodes_modes",
                {OnnxType::kUint8, std::as_bytes(std::span(modes_)), {std::ssize(modes_)}})
        .tensor("nodes_splits", OnnxTensor(thresholds_))
        .integers("nodes_missing_value_tracks_true", missing_passes_)
        .integers("nodes_truenodeids", children_[0])
        .integers("nodes_trueleafs", are_leaves_[0])
        .integers("nodes_falsenodeids", children_[1])
        .integers("nodes_falseleafs", are_leaves_[1])
        .integers("leaf_targetids", targets_)
        .tensor("leaf_weights", OnnxTensor(weights_));
    if (!members_.empty()) out.tensor("membership_values", OnnxTensor(members_));
    return out;
  }

 private:
  struct Test {
    uint8_t mode = kAtMost;
    double threshold = 0;
    bool missing_passes = false;
    uint32_t then = 0;
    uint32_t otherwise = 0;
  };
  struct Origin {
    const ForestView& forest;
    const InputMatrix& matrix;
    const CompactTree& tree;
    size_t value;
  };
  struct Child {
    int64_t number;
    bool is_leaf;
  };

  Test test_of(const CompactTree& tree, const CompactNode& node, const Feature& feature) {
    if (feature.role != Role::kCategorical) {
      const NumberSplit split = number_split(tree, node, feature);
      const bool is_bin = feature.role == Role::kStatistic;
      return {kAtMost, is_bin ? static_cast<double>(split.low_bins) : split.threshold,
              split.missing_is_low, split.low, split.high};
    }
    size_t to_right = 0;
    for (size_t bin = 0; bin < feature.bins(); ++bin) to_right += tree.goes_right(node, bin);
    // The smaller side is listed, unless it is empty.
    const bool lists_right =
        to_right == feature.bins() || (to_right > 0 && 2 * to_right < feature.bins());
    for (size_t bin = 0; bin < feature.bins(); ++bin) {
      if (tree.goes_right(node, bin) == lists_right) members_.push_back(cell_for(feature, bin));
    }
    members_.push_back(kNan);
    return {.mode = kIsMember,
            .then = node.left + (lists_right ? 1 : 0),
            .otherwise = node.left + (lists_right ? 0 : 1)};
  }

  Child add_node(const Origin& from, uint32_t index) {
    const CompactNode& node = from.tree.nodes[index];
    if (!node.is_leaf()) {
      return add_split(from, from.matrix.slot_of(node.feature),
                       test_of(from.tree, node, from.forest.feature(node.feature)));
    }
    weights_.push_back(from.forest.scale() * from.tree.values_of(node)[from.value]);
    targets_.push_back(static_cast<int64_t>(from.tree.first_output + from.value));
    return {std::ssize(weights_) - 1, true};
  }

  // Depth first, and the true branch first. ONNX Runtime reads the sets in the order of the nodes
  // and ONNX's reference in that one, so the two must be the same.
  Child add_split(const Origin& from, int64_t slot, const Test& test) {
    const int64_t number = std::ssize(modes_);
    slots_.push_back(slot);
    modes_.push_back(test.mode);
    thresholds_.push_back(test.threshold);
    missing_passes_.push_back(test.missing_passes);
    for (size_t side = 0; side < 2; ++side) {
      children_[side].emplace_back();
      are_leaves_[side].emplace_back();
    }
    for (size_t side = 0; side < 2; ++side) {
      const Child child = add_node(from, side == 0 ? test.then : test.otherwise);
      children_[side][number] = child.number;
      are_leaves_[side][number] = child.is_leaf;
    }
    return {number, false};
  }

  std::vector<int64_t> roots_, slots_, missing_passes_, targets_;
  std::array<std::vector<int64_t>, 2> children_, are_leaves_;
  std::vector<uint8_t> modes_;
  std::vector<double> thresholds_, members_, weights_;
};

// Returns the name of the sums, shaped [rows, outputs].
std::string add_trees(Context& context, const ForestView& forest, const InputMatrix& matrix,
                      OnnxGraph& graph) {
  const size_t outputs = forest.label().outputs();
  std::vector<double> starts(outputs);
  for (size_t k = 0; k < outputs; ++k) starts[k] = forest.start(k);
  std::string sums = graph.constant(OnnxTensor(starts));
  TreeArrays arrays;
  const auto flush = [&] {
    const OnnxAttributes attributes = std::exchange(arrays, {}).attributes(outputs);
    sums =
        graph.node("Add", {graph.node("TreeEnsemble", {matrix.name()}, attributes, kOnnxMl), sums});
  };
  forest.for_each_tree(context, TreeArrays::memory_bytes, [&](const CoveredTree& tree) {
    for (size_t k = 0; k < tree.width; ++k) {
      if (arrays.bytes() >= kEnsembleBytes) flush();
      arrays.add(forest, matrix, tree, k);
    }
    context.progress().advance(1);
  });
  if (arrays.bytes() == 0) {
    // Without any tree, one that adds nothing gives the sums their rows.
    const CompactNode leaf;
    const float zero = 0;
    arrays.add(forest, matrix, {.nodes = {&leaf, 1}, .values = {&zero, 1}}, 0);
  }
  flush();
  return sums;
}

// In the label's own type, or as text where int64 cannot hold them.
std::pair<OnnxType, OnnxTensor> class_table(const Label& label) {
  const std::vector<std::string>& classes = label.classes;
  std::vector<int64_t> integers;
  std::vector<double> floats;
  std::vector<uint8_t> booleans;
  for (const std::string& text : classes) {
    int64_t value = 0;
    if (std::from_chars(text.data(), text.data() + text.size(), value).ec == std::errc()) {
      integers.push_back(value);
    }
    floats.push_back(parse_number(text).value_or(kNan));
    booleans.push_back(text == spell(true));
  }
  if (label.type == ColumnType::kBoolean) {
    return {OnnxType::kBool,
            {OnnxType::kBool, std::as_bytes(std::span(booleans)), {std::ssize(booleans)}}};
  }
  if (label.type == ColumnType::kFloat) return {OnnxType::kDouble, OnnxTensor(floats)};
  if (label.type == ColumnType::kInteger && integers.size() == classes.size()) {
    return {OnnxType::kInt64, OnnxTensor(integers)};
  }
  for (const std::string& text : classes) spellings_of(label.name, text, key_of(text));
  return {OnnxType::kString, OnnxTensor(classes)};
}

void add_outputs(const ForestView& forest, const std::string& sums, OnnxGraph& graph) {
  const Label& label = forest.label();
  const bool averages = forest.model().averages();
  if (!label.is_classification()) {
    const std::string values = label.predicts_exponent() ? graph.node("Exp", {sums}) : sums;
    return graph.output("prediction", graph.node("Squeeze", {values, graph.integers({1})}),
                        OnnxType::kDouble, {});
  }
  std::string shares = sums;
  if (label.classes.size() == 2) {
    const auto pair = [&](double a, double b) {
      return graph.constant(OnnxTensor(std::vector{a, b}));
    };
    // The first class has the rest of the probability, or a score of 0.
    shares = graph.node("Mul", {sums, pair(averages ? -1 : 0, 1)});
    if (averages) shares = graph.node("Add", {shares, pair(1, 0)});
  }
  if (!averages) shares = graph.node("Softmax", {shares}, along(1));
  auto [type, classes] = class_table(label);
  const std::string likeliest = graph.node("ArgMax", {shares}, along(1).integer("keepdims", 0));
  graph.output("prediction", graph.node("Gather", {graph.constant(std::move(classes)), likeliest}),
               type, {});
  graph.output("probabilities", shares, OnnxType::kDouble, {std::ssize(label.classes)});
}

void write_graph(Context& context, const ForestView& forest, OnnxGraph::Sink sink) {
  OnnxGraph graph(forest.model().feature_names(), std::move(sink));
  const InputMatrix matrix(context, forest, graph);
  add_outputs(forest, add_trees(context, forest, matrix, graph), graph);
}

}  // namespace

void write_onnx(Context& context, const ForestView& forest, Output& output) {
  // A message starts with its size, so the graph is made twice and never held.
  uint64_t size = 0;
  context.progress().begin("Measuring", forest.model().num_trees(), "trees");
  write_graph(context, forest, [&](std::string_view bytes) {
    size += bytes.size();
    if (size <= kLargestGraph) return;
    fail<OptionError>(
        "The model needs more than the 2GiB that an ONNX file can hold. Export to 'lightgbm', or "
        "train with a lower num_trees or max_depth.");
  });
  output.write(OnnxGraph::model_head(size));
  context.progress().begin("Exporting", forest.model().num_trees(), "trees");
  write_graph(context, forest, [&](std::string_view bytes) { output.write(bytes); });
}

}  // namespace headrace
