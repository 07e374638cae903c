#include "forest/tree_model.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <set>

namespace headrace {

TreeModel::TreeModel(ModelInfo info, std::vector<Feature> features, size_t used)
    : Predictor(std::move(info)), features_(std::move(features)), used_(used) {
  std::map<std::string_view, InputKind> kinds;
  const auto agrees = [&](const Feature& feature) {
    const InputKind kind = input_of(feature).kind;
    return kinds.try_emplace(feature.name, kind).first->second == kind;
  };
  if (features_.empty() || !std::ranges::all_of(features_, agrees))
    fail<SnapshotError>(
        "The model is not valid: it has no features, or reads a column in two ways.");
  for (const auto own : by_column(used_features())) inputs_.push_back(input_of(own[0]));
  std::set<std::string> names;
  for (const InputColumn& input : inputs_) names.insert(input.name);
  for (const Feature& feature : this->features().subspan(used)) {
    if (names.insert(feature.name).second) inputs_.emplace_back(input_of(feature)).is_read = false;
  }
}

bool TreeModel::mark_known(const std::string& column, std::span<const Key> keys,
                           std::span<uint8_t> known) const {
  std::vector<Key> distinct(keys.begin(), keys.end());
  std::ranges::sort(distinct);
  distinct.erase(std::ranges::unique(distinct).begin(), distinct.end());
  const KeyPlaces places(distinct);
  std::vector<uint8_t> found(distinct.size() + 1);
  bool reads = false;
  for (const Feature& feature : used_features()) {
    if (feature.name != column || feature.keys.empty()) continue;
    reads = true;
    for (const Key key : feature.keys) found[places.find(key)] = 1;
  }
  for (size_t i = 0; i < keys.size(); ++i) known[i] |= found[places.find(keys[i])];
  return reads;
}

void TreeModel::describe(Json& description) const {
  std::map<std::string, Json> by_name;
  for (const Feature& feature : features_) {
    Json& column = by_name[feature.name];
    if (column.is_null()) {
      column = {{"name", feature.name}, {"role", role_name(input_of(feature).kind)}, {"bins", 0}};
    }
    if (feature.role == Role::kStatistic) {
      column["statistics"] = feature.keys.size();
      continue;
    }
    // Those of values, and so without kMissingBin.
    column["bins"] = std::max(column["bins"].get<size_t>(), feature.bins() - 1);
    if (feature.is_item()) column["items"] = column.value("items", 0) + 1;
  }
  for (auto& [name, column] : by_name) description["features"].push_back(std::move(column));
}

BinnedRows TreeModel::bin(Context& context, Source& source, PieceRange pieces) const {
  const BinLayout layout(used_);
  const uint64_t rows = rows_of(source, pieces).rows;
  BinnedRows bins{layout, rows, context.make_store(rows * layout.row_bytes())};
  const size_t available = context.budget().available();
  bins.store->keep_in_memory(
      (available - std::min(available, source.least_memory() + least_memory())) / 2);
  if (used_ > 0) bin_rows(context, source, pieces, used_features(), bins);
  return bins;
}

std::vector<uint8_t> TreeModel::bin_few(size_t rows, std::span<const InputValues> values) const {
  std::call_once(laid_out_, [&] {
    for (const auto own : by_column(used_features())) binners_.emplace_back(own);
  });
  const size_t stride = few_stride();
  std::vector<uint8_t> bins(rows * stride);
  std::vector<uint8_t> column(rows);
  ItemsBySlot items;
  for (size_t c = 0, f = 0; c < binners_.size(); ++c) {
    check_size(features_[f], values[c]);
    binners_[c].sort_items(values[c], items);
    for (size_t i = 0; i < binners_[c].size(); ++i, ++f) {
      binners_[c].bin(i, values[c], items, column);
      for (size_t row = 0; row < rows; ++row) bins[row * stride + f] = column[row];
    }
  }
  return bins;
}

}  // namespace headrace
