#include "neural/neural_model.h"

#include <algorithm>
#include <climits>
#include <cmath>
#include <nlohmann/json.hpp>
#include <numeric>

#include "core/text.h"
#include "embedding/options.h"
#include "embedding/redis/redis_backend.h"

namespace headrace {
namespace {

constexpr size_t kTileRows = 16 * kRowStep;
// Rows whose ids are looked up together. For Redis that is one round trip.
constexpr size_t kLookupRows = 8 * kTileRows;
// It takes fewer if the rows of their ids would need more than this.
constexpr size_t kLookupBytes = 3 * kMiB;
constexpr size_t kLeastTableBytes = 8 * kMiB;
constexpr std::string_view kIndexing = "index the model's ids, which stay in memory";

EmbeddingOptions serving_options(const FrozenTable& table) {
  return {.dim = table.options->dim, .initializer = "zeros"};
}

size_t thread_bytes(const NeuralInputs& inputs, const NetworkShape& shape) {
  return NetworkPass::memory_bytes(shape, kTileRows, false) + kLookupBytes +
         Examples::memory_bytes(inputs, 1) +
         kLookupRows * (16 * inputs.features.size() + 8 * inputs.outputs);
}

}  // namespace

NetworkShape shape_of(const NeuralInputs& inputs, const WideAndDeepOptions& options) {
  const std::vector<int> units = options.hidden_units.value_or(std::vector<int>());
  return {inputs.numbers(),
          inputs.width(),
          static_cast<size_t>(options.cross_layers.value_or(0)),
          {units.begin(), units.end()},
          inputs.outputs};
}

std::optional<EmbeddingOptions> training_table_options(const NeuralInputs& inputs, size_t table) {
  if ((table == 0 ? inputs.embeddings() : inputs.crosses.size()) == 0) return std::nullopt;
  // Rows start at 0, so an unseen id says nothing. With a max_age the table knows each row's age.
  return EmbeddingOptions{.dim = static_cast<int>(table == 0 ? inputs.row_width() : inputs.outputs),
                          .optimizer = optimizers::Adagrad(),
                          .initializer = "zeros",
                          .max_age = INT_MAX};
}

void NeuralWeights::write(const AppendToPart& append) const {
  network.write([&](std::string_view bytes) { append("network", bytes); });
  ByteWriter out;
  out.put(run_ends);
  for (const FrozenTable& table : tables) {
    for (const uint64_t fact :
         {table.size, table.digest, table.counters.step, table.counters.clock})
      out.put(fact);
  }
  append("table_facts", out.bytes());
}

NeuralWeights NeuralWeights::read(const Snapshot& snapshot, const std::string& prefix,
                                  const NeuralInputs& inputs, const RequireMemory& require) {
  ByteReader dense = snapshot.reader(prefix + "network");
  NeuralWeights weights{Network::read(dense, require)};
  const NetworkShape& shape = weights.network.shape();
  dense.expect(shape.inputs == inputs.width() && shape.numbers == inputs.numbers() &&
                   shape.outputs == inputs.outputs,
               "its layers do not match the features");
  ByteReader in = snapshot.reader(prefix + "table_facts");
  weights.run_ends = in.get_vector<uint64_t>();
  for (size_t i = 0; i < kNeuralTables; ++i) {
    weights.tables[i] = {.options = training_table_options(inputs, i),
                         .size = in.get<uint64_t>(),
                         .digest = in.get<uint64_t>(),
                         .counters = {in.get<uint64_t>(), in.get<uint64_t>()}};
  }
  return weights;
}

NeuralModel::NeuralModel(ModelInfo info, NeuralSchema schema, NeuralWeights weights)
    : Predictor(std::move(info)),
      schema_(std::move(schema)),
      weights_(std::move(weights)),
      inputs_(schema_.inputs.features.begin(), schema_.inputs.features.end()),
      most_items_(kLookupBytes / (2 * sizeof(Key) + schema_.inputs.row_width() * sizeof(float))) {}

std::shared_ptr<const Predictor> NeuralModel::load(ModelInfo info, const Snapshot& snapshot,
                                                   const RequireMemory& require) {
  ByteReader in = snapshot.reader("features");
  NeuralSchema schema{NeuralInputs::read(in), info.label, in.get<double>()};
  in.expect(schema.inputs.outputs == info.label.outputs() && std::isnormal(schema.score_unit),
            "its scores do not match the label");
  NeuralWeights weights = NeuralWeights::read(snapshot, "", schema.inputs, require);
  for (size_t i = 0; i < kNeuralTables; ++i) {
    FrozenTable& table = weights.tables[i];
    if (!table.options) continue;
    const auto file = snapshot.file(std::string(kNeuralTableNames[i]));
    in.expect(table.size <= file->size() / sizeof(int64_t), "a table has too many rows");
    table.blobs = {{file, 0, file->size()}};
  }
  return std::make_shared<NeuralModel>(std::move(info), std::move(schema), std::move(weights));
}

void NeuralModel::save(const AppendToPart& append) const {
  ByteWriter out;
  schema_.inputs.write(out);
  out.put(schema_.score_unit);
  append("features", out.bytes());
  weights_.write(append);
}

void NeuralModel::save_tables(const AppendToPart& append) const {
  for (size_t i = 0; i < kNeuralTables; ++i) {
    const std::string name(kNeuralTableNames[i]);
    if (weights_.tables[i].options) append(name, "");
    for (const Blob& blob : weights_.tables[i].blobs)
      blob.read([&](std::string_view bytes) { append(name, bytes); });
  }
}

void NeuralModel::describe(Json& description) const {
  description["num_weights"] = weights_.network.parameters();
  description["num_trainings"] = weights_.run_ends.size();
  for (const NeuralFeature& feature : schema_.inputs.features) {
    description["features"].push_back({{"name", feature.name}, {"role", role_name(feature.kind)}});
  }
  description["tables"] = Json::array();
  for (size_t i = 0; i < kNeuralTables; ++i) {
    const FrozenTable& table = weights_.tables[i];
    if (!table.options) continue;
    description["tables"].push_back(
        {{"name", kNeuralTableNames[i]}, {"size", table.size}, {"dim", table.options->dim}});
  }
}

bool NeuralModel::mark_known(const std::string& column, std::span<const Key> keys,
                             std::span<uint8_t> known) const {
  const auto input = std::ranges::find(inputs_, column, &InputColumn::name);
  if (input == inputs_.end() || input->kind != InputKind::kCategory) return false;
  const auto found = std::make_unique<bool[]>(keys.size());
  EmbeddingTable(opened()[0]).contains(table_keys(column, keys), {found.get(), keys.size()});
  for (size_t i = 0; i < keys.size(); ++i) known[i] |= found[i] ? 1 : 0;
  return true;
}

size_t NeuralModel::least_memory() const {
  return thread_bytes(schema_.inputs, weights_.network.shape());
}

std::vector<ColumnRequest> NeuralModel::requests(Source& source) const {
  std::vector<ColumnRequest> columns;
  columns.reserve(inputs_.size());
  for (const InputColumn& input : inputs_) columns.push_back(request_for(source, input));
  return columns;
}

size_t NeuralModel::reading_bytes(Source& source) const {
  return std::max(source.least_memory(), source.reader_bytes(requests(source)));
}

void NeuralModel::score_rows(size_t first, size_t count, std::span<const InputValues> values,
                             float* scores, size_t stride) const {
  const NeuralInputs& inputs = schema_.inputs;
  std::vector<float> scaled((inputs.features.size() - inputs.embeddings()) * count);
  std::vector<FeatureValues> features(values.size());
  float* next = scaled.data();
  for (size_t f = 0; f < values.size(); ++f) {
    const InputKind kind = inputs.features[f].kind;
    if (kind == InputKind::kCategory) features[f].keys = values[f].keys.data() + first;
    if (kind == InputKind::kList)
      features[f] = {nullptr, values[f].keys.data(), values[f].offsets.data() + first};
    if (kind != InputKind::kNumber) continue;
    inputs.features[f].scale_numbers(std::span(values[f].numbers).subspan(first, count), next);
    features[f].numbers = std::exchange(next, next + count);
  }
  std::vector<uint32_t> rows(count);
  std::iota(rows.begin(), rows.end(), 0);
  Examples examples(inputs);
  examples.start(std::move(features), std::move(rows));
  examples.look_up(opened(), 0, count);
  NetworkPass pass(weights_.network, std::min<size_t>(kTileRows, round_up(count, kRowStep)));
  for (size_t done = 0; done < count; done += kTileRows)
    examples.forward(pass, done, std::min(kTileRows, count - done), scores + done, stride);
  for (size_t k = 0; k < inputs.outputs; ++k) {
    for (float& score : std::span(scores + k * stride, count))
      score *= static_cast<float>(schema_.score_unit);
  }
}

void NeuralModel::score_few(size_t rows, std::span<const InputValues> values, float* scores) const {
  const auto items_before = [&](size_t row) {
    size_t items = row * schema_.inputs.crosses.size();
    for (size_t f = 0; f < values.size(); ++f) {
      if (inputs_[f].kind == InputKind::kCategory) items += row;
      if (inputs_[f].kind == InputKind::kList) items += values[f].offsets[row];
    }
    return items;
  };
  for (size_t first = 0, count = 0; first < rows; first += count) {
    count = std::min(kLookupRows, rows - first);
    while (count > 1 && items_before(first + count) - items_before(first) > most_items_) count /= 2;
    score_rows(first, count, values, scores + first, rows);
  }
}

void NeuralModel::score(Context& context, Source& source, PieceRange pieces,
                        BlockStore& scores) const {
  const std::vector<ColumnRequest> columns = requests(source);
  const Piece all = rows_of(source, pieces);
  const size_t outputs = schema_.inputs.outputs;
  const auto visit = [&](const Batch& batch, int) {
    std::vector<InputValues> values(columns.size());
    std::vector<float> own(outputs * kLookupRows);
    for (size_t first = 0; first < batch.rows(); first += kLookupRows) {
      const size_t count = std::min(kLookupRows, batch.rows() - first);
      const Batch some = batch.slice(first, count);
      for (size_t f = 0; f < values.size(); ++f) values[f].read(some, f, inputs_[f].kind);
      score_few(count, values, own.data());
      for (size_t k = 0; k < outputs; ++k)
        scores.write(k * all.rows + some.first_row - all.first_row, count, &own[k * count]);
    }
  };
  scan(context, source, pieces, columns, columns.size(), least_memory(), visit);
}

void NeuralModel::open(const std::function<NeuralTables()>& make) const {
  const std::scoped_lock lock(opening_);
  if (is_open_) return;
  tables_ = make();
  for (const auto& table : tables_) {
    if (table) table->forbid_writes();
  }
  is_open_ = true;
}

size_t NeuralModel::least_table_bytes() const {
  const uint64_t ids = weights_.tables[0].size + weights_.tables[1].size;
  return kLeastTableBytes + ids * FrozenTable::kIndexBytesForKey;
}

NeuralTables NeuralModel::thaw(const std::shared_ptr<Context>& context,
                               const Context& caller) const {
  context->budget().require(least_table_bytes(), kIndexing);
  NeuralTables tables;
  // The last has short rows, which are the dearer to spill.
  for (size_t i = kNeuralTables; i-- > 0;) {
    if (!weights_.tables[i].options) continue;
    const Reservation for_the_first = context->budget().reserve(
        i > 0 ? weights_.tables[0].size * FrozenTable::kIndexBytesForKey + kLeastTableBytes / 2 : 0,
        kIndexing);
    tables[i] = std::make_shared<Table>(serving_options(weights_.tables[i]), context);
    weights_.tables[i].thaw(*tables[i], caller);
  }
  return tables;
}

// A table's name in Redis says what it holds, so no server pairs it with another model's network.
std::string NeuralModel::uri_of(const std::string& prefix, size_t table) const {
  if (!is_redis_uri(prefix))
    fail<OptionError>("A model's tables are served from a URI such as redis://host:6379/name.");
  return fmt::format("{}.{}.{}", prefix, kNeuralTableNames[table],
                     to_hex(weights_.tables[table].digest));
}

void NeuralModel::open_tables(const ServeResources& resources) const {
  Resources lasting = static_cast<const Resources&>(resources);
  lasting.stop = nullptr;
  lasting.on_message = nullptr;
  if (resources.tables.empty())
    return open([&] { return thaw(Context::lasting(lasting, 1), Context(resources)); });
  open([&] {
    NeuralTables tables;
    for (size_t i = 0; i < kNeuralTables; ++i) {
      if (!weights_.tables[i].options) continue;
      const EmbeddingResources own{lasting, uri_of(resources.tables, i), resources.timeout};
      tables[i] = std::make_shared<Table>(std::nullopt, own);
      const uint64_t size = EmbeddingTable(tables[i]).size();
      if (size == weights_.tables[i].size) continue;
      fail<IoError>("Table {} has {} rows in Redis, but {} in the model. Publish the tables again.",
                    quote(kNeuralTableNames[i]), format_count(size),
                    format_count(weights_.tables[i].size));
    }
    return tables;
  });
}

void NeuralModel::open_tables_within(Context& context, size_t spared) const {
  if (!context.states_memory())
    return open([&] { return thaw(context.lasting_part({}), context); });
  open([&] {
    const size_t available = context.budget().available();
    const size_t spare = available - std::min(available, spared);
    const size_t least = least_table_bytes();
    size_t whole = kLeastTableBytes;
    for (const FrozenTable& table : weights_.tables) {
      if (table.options) whole += table.size * table.options->dim * sizeof(float);
    }
    context.budget().require(spared + least, "predict");
    const size_t bytes = least + std::min(whole, (spare - least) / 3 * 2);
    context.keep(this, [&] { return context.budget().reserve(bytes, "hold the model's tables"); });
    return thaw(context.lasting_part(bytes), context);
  });
}

const NeuralTables& NeuralModel::opened() const {
  if (!is_open_) open_tables({});
  return tables_;
}

std::map<std::string, EmbeddingTable> NeuralModel::tables() const {
  std::map<std::string, EmbeddingTable> named;
  for (size_t i = 0; i < kNeuralTables; ++i) {
    if (opened()[i]) named.emplace(kNeuralTableNames[i], EmbeddingTable(tables_[i]));
  }
  return named;
}

std::vector<std::string> NeuralModel::publish_tables(const std::string& uri, double timeout) const {
  std::vector<std::string> uris;
  for (size_t i = 0; i < kNeuralTables; ++i) {
    const FrozenTable& table = weights_.tables[i];
    if (!table.options) continue;
    const RecordFormat format(checked(serving_options(table)));
    publish_in_redis(uris.emplace_back(uri_of(uri, i)), timeout, format, 0,
                     [&](const TakeBlock& take) { table.for_each_block_as(format, take); });
  }
  return uris;
}

std::vector<int64_t> NeuralModel::table_keys(const std::string& column,
                                             std::span<const Key> keys) const {
  std::vector<std::string> names;
  for (const NeuralFeature& feature : schema_.inputs.features) {
    if (feature.kind == InputKind::kNumber) continue;
    names.push_back(feature.name);
    if (feature.name != column) continue;
    std::vector<int64_t> salted(keys.size());
    std::ranges::transform(keys, salted.begin(), [salt = feature.salt()](Key key) {
      return static_cast<int64_t>(key ^ salt);
    });
    return salted;
  }
  fail<OptionError>("The model has no embedding for {}. It has one for: {}.{}", quote(column),
                    names.empty() ? "no column" : quote_list(names), suggest(column, names));
}

}  // namespace headrace
