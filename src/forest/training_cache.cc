#include "forest/training_cache.h"

#include <nlohmann/json.hpp>

#include "core/hash.h"
#include "core/options.h"
#include "core/text.h"
#include "runtime/snapshot.h"

namespace headrace {
namespace {

// The key holds the release, so an entry is only ever read by the code that wrote it.
constexpr SnapshotKind kCacheKind{.name = "cache", .version = 1, .durable = false};

std::string cache_key(Context& context, Source& source, Source* validation,
                      const ReadingPlan& plan) {
  ForestOptions options = plan.options;
  options.class_weights.clear();
  options.metric.clear();
  if (options.validation_time.empty() && options.validation_group.empty()) {
    options.validation_ratio.reset();
  }
  if (options.validation_group.empty()) options.seed = 0;
  ByteWriter label;
  if (plan.label) write_label(label, *plan.label);
  const Json key = {HEADRACE_VERSION,
                    options_to_json(options),
                    source.fingerprint(),
                    validation != nullptr ? Json(validation->fingerprint()) : Json(),
                    context.comm().rank(),
                    context.comm().size(),
                    options.group,
                    plan.objective,
                    hash_bytes(label.bytes()),
                    plan.keeps_sparse,
                    plan.most_values};
  return to_hex(hash_bytes(to_text(key)));
}

void encode(const TrainingData& data, File& file) {
  const auto append = [&](std::string_view bytes) {
    file.write_at(file.size(), std::as_bytes(std::span(bytes)));
  };
  for (const auto* features : {&data.features, &data.vocabularies})
    write_features(*features, append);
  ByteWriter out;
  write_label(out, data.label);
  out.put<uint64_t>(data.tables[0].bins.layout.features);
  out.put(data.weight_exponent);
  out.put(data.all_rows);
  out.put(data.notes);
  out.put(data.warnings);
  out.put<uint64_t>(data.digests.size());
  for (const auto& [name, digest] : data.digests) {
    out.put(name);
    out.put(digest);
  }
  for (const LabelledRows& table : data.tables) {
    out.put(table.first_row);
    out.put(table.rows());
    if (table.bins.sparse) out.put(table.bins.sparse->largest_block);
  }
  append(out.bytes());
}

std::optional<Snapshot> find_entry(Context& context, const std::string& folder,
                                   const std::string& key) {
  const SnapshotHooks hooks = {[&](const std::string& damage) {
                                 context.progress().warn(damage + " Reading the data again.");
                               },
                               [&] { context.check_stop(); }};
  auto entry = Snapshot::open(context.files(), folder, kCacheKind, hooks);
  const bool found = entry && entry->meta() == Json{{"key", key}};
  return context.comm().any(!found) ? std::nullopt : entry;
}

// Reads a source into files, and remembers them.
struct Keeper {
  using MakePart = std::function<std::shared_ptr<File>(const std::string& part)>;

  TrainingData read_into(const MakePart& make_part) {
    std::vector<BlockStore*> stores;
    const auto make_store = [&](const std::string& part, uint64_t size) {
      auto file = make_part(part);
      parts[part] = file;
      file->allocate(size);
      auto store = std::make_unique<BlockStore>(context.budget(), size, [file] { return file; });
      stores.push_back(store.get());
      return store;
    };
    TrainingData data = read_training_data(context, source, validation, plan, make_store);
    for (BlockStore* store : stores) store->flush([&] { context.check_stop(); });
    encode(data, *(parts["columns"] = make_part("columns")));
    return data;
  }

  // Nothing, and no source is read, if `place` cannot keep the rows.
  std::optional<TrainingData> read_through(const CachePlace& place) {
    // Each rank needs an entry of its own, and only a shared cache has room for several.
    if (place.folder.empty() || (!place.shared && context.comm().size() > 1)) return std::nullopt;

    const std::string key = cache_key(context, source, validation, plan);
    const std::string folder = place.shared ? join_path(place.folder, key) : place.folder;
    if (const auto entry = find_entry(context, folder, key)) {
      for (const StoredPart& part : entry->entries()) parts[part.name] = entry->file(part.name);
      TrainingData data = open_training_data(context, parts, plan);
      context.progress().info(fmt::format("Using the binned data in {}.", quote(folder)));
      announce(context, data);
      return data;
    }

    Communicator alone;
    std::optional<SnapshotWriter> writer;
    try {
      writer.emplace(context.files(), alone, folder, kCacheKind);
    } catch (const SnapshotError& error) {
      context.progress().warn(fmt::format("The binned data will not be kept. {}", error.what()));
      return std::nullopt;
    }
    TrainingData data = read_into([&](const std::string& part) {
      // A stale entry would hold disk space that this one needs.
      if (parts.empty()) writer->clear();
      return writer->add(part);
    });
    writer->commit({{"key", key}}, [&] { context.check_stop(); });
    return data;
  }

  Context& context;
  Source& source;
  Source* validation;
  const ReadingPlan& plan;
  CachedParts parts;
};

}  // namespace

TrainingData open_training_data(Context& context, const CachedParts& parts,
                                const ReadingPlan& plan) {
  const auto file = [&](const std::string& part) {
    if (!parts.contains(part)) fail<SnapshotError>("The binned data has no part '{}'.", part);
    return parts.at(part);
  };
  const auto columns = file("columns");
  ByteReader in(
      columns->size(),
      [&](uint64_t offset, std::span<std::byte> out) { columns->read_at(offset, out); },
      columns->name());
  TrainingData data{.features = read_features(in)};
  data.vocabularies = read_features(in);
  data.label = read_label(in);
  const BinLayout layout(std::min<uint64_t>(in.get<uint64_t>(), data.features.size()));
  data.reserve(context.budget(), 0, plan.needed_later(layout.features));
  data.weight_exponent = in.get<int>();
  data.all_rows = in.get<uint64_t>();
  data.notes = in.get_vector<std::string>();
  data.warnings = in.get_vector<std::string>();
  for (size_t left = in.get_count(16); left > 0; --left) {
    const auto name = in.get<std::string>();
    data.digests[name] = in.get<uint64_t>();
  }
  do {
    const auto first_row = in.get<uint64_t>();
    const auto rows = in.get<uint64_t>();
    // The sparse parts have no size that goes by the rows.
    const auto open = [&](std::string_view part, std::optional<size_t> row_bytes, bool optional) {
      const std::string name = fmt::format("{}_{}", part, data.tables.size());
      if (optional && !parts.contains(name)) return std::unique_ptr<BlockStore>();
      in.expect(!row_bytes || file(name)->size() == rows * *row_bytes, "a part has the wrong size");
      return std::make_unique<BlockStore>(context.budget(), file(name));
    };
    LabelledRows table{.first_row = first_row, .bins = {layout, rows}};
    table.bins.store = open("bins", layout.row_bytes(), false);
    table.targets = open("targets", sizeof(float), false);
    table.weights = open("weights", sizeof(float), true);
    table.held_out = open("held_out", 1, true);
    table.groups = open("groups", sizeof(Key), true);
    table.codes = open("codes", data.vocabularies.size() * sizeof(CategoryCode), true);
    if (layout.features < data.features.size()) {
      auto& sparse = table.bins.sparse =
          std::make_unique<SparseBins>(std::span(data.features).subspan(layout.features));
      sparse->largest_block = in.get<uint64_t>();
      sparse->starts = open("starts", std::nullopt, false);
      sparse->entries = open("entries", std::nullopt, false);
    }
    data.tables.push_back(std::move(table));
  } while (!in.at_end());
  return data;
}

TrainingData load_training_data(Context& context, Source& source, Source* validation,
                                const ReadingPlan& plan, const CachePlace& place) {
  Keeper keeper{context, source, validation, plan};
  if (auto data = keeper.read_through(place)) return std::move(*data);
  return read_training_data(
      context, source, validation, plan,
      [&](const std::string&, uint64_t size) { return context.make_store(size); });
}

CachedParts keep_training_data(Context& context, Source& source, Source* validation,
                               const ReadingPlan& plan, const CachePlace& place) {
  Keeper keeper{context, source, validation, plan};
  if (!keeper.read_through(place))
    keeper.read_into([&](const std::string&) { return context.scratch_file(); });
  return std::move(keeper.parts);
}

void remove_training_cache(FileSystem& files, const std::string& folder) {
  Communicator alone;
  SnapshotWriter(files, alone, folder, kCacheKind).destroy();
}

}  // namespace headrace
