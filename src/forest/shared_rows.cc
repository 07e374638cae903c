#include "forest/shared_rows.h"

#include <algorithm>
#include <atomic>

#include "core/hash.h"
#include "forest/class_weights.h"
#include "forest/folds.h"
#include "forest/preparation.h"
#include "model/metrics.h"
#include "model/validation.h"

namespace headrace {
namespace {

constexpr size_t kRowBytes = 2 * sizeof(Key) + 1;

Tiler make_tiler(Context& context, const TrainingData& data) {
  data.make_room(context, Tiler::least_memory(kRowBytes));
  return {context, context.budget().available() / 8, kRowBytes};
}

}  // namespace

SharedRows::SharedRows(const TrainerInputs& inputs, ReadingPlan (*plan_of)(const Json& options))
    : context_(inputs.context), source_(inputs.data.source()), plan_(plan_of(inputs.options)) {
  Source* validation =
      inputs.validation_data != nullptr ? &inputs.validation_data->source() : nullptr;
  choose_validation_ratio(plan_.options, 0, validation != nullptr);  // Refuses a conflict early.
  ReadingPlan for_all = plan_;
  for_all.needed_later = [&](size_t features) {
    size_t most = plan_.needed_later(features);
    for (const Json& options : inputs.extremes)
      most = std::max(most, plan_of(options).needed_later(features));
    return most;
  };
  parts_ = keep_training_data(context_, source_, validation, for_all,
                              cache_place(inputs.resources, inputs.checkpoint));
}

TrainingData SharedRows::open() const {
  TrainingData data = open_training_data(context_, parts_, plan_);
  apply_class_weights(context_, data, plan_.options.class_weights);
  return data;
}

TrainerFacts SharedRows::facts(const TrainingData& data) const {
  return {.identity = data_identity(data),
          .metric = choose_metric(data.label, plan_.options.metric)};
}

uint64_t SharedRows::deal_folds(int folds) {
  const TrainingData data = open_training_data(context_, parts_, plan_);
  DealtFolds dealt = deal_into_folds(context_, source_, data, plan_.options, folds);
  folds_ = std::move(dealt.store);
  return dealt.digest;
}

// A new store with `value(is in the fold, what was before)` for each row. The old one is the shared
// copy's. If it is null, `value` gets nothing.
template <class T, class Value>
std::unique_ptr<BlockStore> SharedRows::rewrite(const TrainingData& data, const BlockStore* before,
                                                int fold, Value value) const {
  Tiler tiler = make_tiler(context_, data);
  auto store = context_.make_store(folds_->size() * sizeof(T));
  store->keep_in_memory(context_.budget().available() / 8);
  tiler.run(folds_->size(), kRowBytes, [&](const Tile& tile) {
    const auto dealt = folds_->read<uint8_t>(tile.first, tile.rows);
    const auto old = before != nullptr ? before->read<T>(tile.first, tile.rows) : nullptr;
    auto* out = reinterpret_cast<T*>(tile.buffer.data());
    for (size_t row = 0; row < tile.rows; ++row) {
      out[row] =
          value(dealt.get()[row] == fold, old ? std::optional<T>(old.get()[row]) : std::nullopt);
    }
    store->write(tile.first, tile.rows, out);
  });
  return store;
}

TrainingData SharedRows::open_without(int fold) const {
  TrainingData data = open_training_data(context_, parts_, plan_);
  LabelledRows& table = data.tables[0];
  table.weights = rewrite<float>(data, table.weights.get(), fold, [](bool is_in, auto weight) {
    return is_in ? 0 : weight.value_or(1);
  });
  // A group weighs as much as its heaviest row, so one that lies partly in the fold is parted.
  if (table.groups && !plan_.options.validation_group.empty()) {
    table.groups = rewrite<Key>(data, table.groups.get(), fold, [](bool is_in, auto group) {
      return is_in ? combine(group.value_or(0), 0) : group.value_or(0);
    });
  }
  apply_class_weights(context_, data, plan_.options.class_weights);
  return data;
}

bool SharedRows::holds_out_beside(const TrainingData& data, int fold) const {
  const LabelledRows& table = data.tables[0];
  if (!table.held_out) return false;
  std::atomic<bool> found = false;
  make_tiler(context_, data).run(table.rows(), kRowBytes, [&](const Tile& tile) {
    const auto dealt = folds_->read<uint8_t>(tile.first, tile.rows);
    const auto held_out = table.held_out->read<uint8_t>(tile.first, tile.rows);
    for (size_t row = 0; row < tile.rows && !found; ++row) {
      if (held_out.get()[row] != 0 && dealt.get()[row] != fold) found = true;
    }
  });
  return context_.comm().any(found);
}

void SharedRows::add_fold(TrainingData& data, int fold) const {
  const auto hold_out = [](bool is_in, std::optional<uint8_t> was) -> uint8_t {
    return is_in ? 1 : was.value_or(0);
  };
  data.tables[0].held_out = rewrite<uint8_t>(data, data.tables[0].held_out.get(), fold, hold_out);
  context_.share_memory(0, data.tables[0].stores());
  LabelledRows whole = std::move(open_training_data(context_, parts_, plan_).tables[0]);
  whole.held_out = rewrite<uint8_t>(data, nullptr, fold, hold_out);
  data.tables.push_back(std::move(whole));
}

LabelledRows SharedRows::take_fold(TrainingData& data) const {
  LabelledRows table = std::move(data.tables.back());
  data.tables.pop_back();
  context_.share_memory(0, table.stores());
  return table;
}

}  // namespace headrace
