#include "forest/preparation.h"

#include <nlohmann/json.hpp>

#include "core/hash.h"
#include "core/random.h"
#include "forest/class_weights.h"
#include "model/validation.h"

namespace headrace {

CachePlace cache_place(const TrainResources& resources, const Checkpoint& checkpoint) {
  CachePlace cache{resources.cache, !resources.cache.empty()};
  if (cache.shared) make_local_path("cache", cache.folder);
  if (!cache.shared) cache.folder = checkpoint.cache_folder();
  return cache;
}

TrainingData prepare_rows(Context& context, const Dataset& data, const Dataset* validation_data,
                          const ReadingPlan& plan, const TrainResources& resources,
                          const Checkpoint& checkpoint) {
  TrainingData rows = load_training_data(
      context, data.source(), validation_data != nullptr ? &validation_data->source() : nullptr,
      plan, cache_place(resources, checkpoint));
  apply_class_weights(context, rows, plan.options.class_weights);
  return rows;
}

void hold_out_rows(Context& context, TrainingData& data, const LearnerOptions& options) {
  LabelledRows& table = data.tables[0];
  const double ratio = options.validation_ratio.value_or(0);
  if (ratio == 0 || table.held_out) return;
  constexpr size_t kRowBytes = sizeof(Key) + 1;
  data.make_room(context, Tiler::least_memory(kRowBytes));
  Tiler tiler(context, context.budget().available() / 8, kRowBytes);
  table.held_out = context.make_store(table.rows());
  table.held_out->keep_in_memory(context.budget().available() / 8);
  const uint64_t key = random_key(options.seed, Purpose::kValidation);
  tiler.run(table.rows(), kRowBytes, [&](const Tile& tile) {
    auto* flags = reinterpret_cast<uint8_t*>(tile.buffer.data());
    if (table.groups) {
      const auto groups = table.groups->read<Key>(tile.first, tile.rows);
      for (size_t row = 0; row < tile.rows; ++row)
        flags[row] = combine(key, groups.get()[row]) >> 32 <= random_limit(ratio) ? 1 : 0;
    } else {
      hold_out_at_random(options.seed, ratio, table.first_row + tile.first, {flags, tile.rows});
    }
    table.held_out->write(tile.first, tile.rows, flags);
  });
}

Json data_identity(const TrainingData& data) {
  Json identity = {{"the number of rows", data.all_rows}};
  for (const auto& [name, digest] : data.digests) identity[name] = to_hex(digest);
  return identity;
}

Json fixed_options(Json options, bool is_resolved) {
  options.erase("num_trees");
  if (is_resolved) return options;
  options.erase("metric");
  Json known = Json::object();
  for (const auto& [name, value] : options.items()) {
    if (!value.is_null() && !(name == "task" && value == "")) known[name] = value;
  }
  return known;
}

}  // namespace headrace
