#include "catalog/ensemble_model.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "core/text.h"
#include "model/loss.h"
#include "model/stored_info.h"
#include "neural/neural_model.h"

namespace headrace {
namespace {

constexpr uint32_t kEnsembleVersion = 1;

std::string prefix_of(size_t member) { return fmt::format("m{}_", member + 1); }

AppendToPart prefixed(size_t member, const AppendToPart& append) {
  return [prefix = prefix_of(member), &append](const std::string& part, std::string_view bytes) {
    append(prefix + part, bytes);
  };
}

bool is_part_of(const Label& part, const Label& whole) {
  return part.is_classification() == whole.is_classification() &&
         std::ranges::all_of(part.classes, [&](const std::string& name) {
           return std::ranges::count(whole.classes, name) > 0;
         });
}

template <class Measure>
size_t largest(std::span<const EnsembleMember> members, Measure measure) {
  size_t most = 0;
  for (const EnsembleMember& member : members) most = std::max(most, measure(member.predictor()));
  return most;
}

}  // namespace

EnsembleModel::EnsembleModel(ModelInfo info, std::vector<EnsembleMember> members)
    : Predictor(std::move(info)), members_(std::move(members)) {
  const std::vector<std::string>& classes = this->info().label.classes;
  std::map<std::pair<std::string, InputKind>, size_t> known;
  for (const EnsembleMember& member : members_) {
    Places& places = places_.emplace_back();
    for (const InputColumn& input : member.predictor().inputs()) {
      const auto [entry, is_new] = known.try_emplace({input.name, input.kind}, inputs_.size());
      if (is_new) inputs_.push_back(input);
      inputs_[entry->second].is_read |= input.is_read;
      places.inputs.push_back(entry->second);
    }
    for (const std::string& name : member.label().classes)
      places.classes.push_back(std::ranges::find(classes, name) - classes.begin());
    if (classes.empty()) places.classes = {0};
  }
}

std::shared_ptr<const Predictor> EnsembleModel::load(ModelInfo info, const Snapshot& snapshot,
                                                     const RequireMemory& require,
                                                     const LoadMember& load_member) {
  ByteReader in = snapshot.reader("members");
  if (const auto version = in.get<uint32_t>(); version > kEnsembleVersion) {
    fail<SnapshotError>(
        "{} is an ensemble of version {}, and this Headrace reads up to {}. Upgrade it.",
        quote(snapshot.folder()), version, kEnsembleVersion);
  }
  std::vector<EnsembleMember> members;
  for (size_t left = in.get_count(sizeof(double)); left > 0; --left) {
    const auto weight = in.get<double>();
    ModelInfo own = read_info(in);
    in.expect(weight >= 0 && weight <= 1 && own.learner != kEnsembleName &&
                  is_part_of(own.label, info.label),
              "a member does not match the ensemble");
    const Snapshot parts = snapshot.under(prefix_of(members.size()));
    members.push_back({Model(load_member(std::move(own), parts, require)), weight});
  }
  in.expect(!members.empty(), "it has no members");
  return std::make_shared<EnsembleModel>(std::move(info), std::move(members));
}

void EnsembleModel::save(const AppendToPart& append) const {
  ByteWriter out;
  out.put(kEnsembleVersion);
  out.put<uint64_t>(members_.size());
  for (const EnsembleMember& member : members_) {
    out.put(member.weight);
    write_info(out, member.predictor().info());
  }
  append("members", out.bytes());
  for (size_t i = 0; i < members_.size(); ++i) members_[i].predictor().save(prefixed(i, append));
}

void EnsembleModel::save_tables(const AppendToPart& append) const {
  for (size_t i = 0; i < members_.size(); ++i)
    members_[i].predictor().save_tables(prefixed(i, append));
}

bool EnsembleModel::mark_known(const std::string& column, std::span<const Key> keys,
                               std::span<uint8_t> known) const {
  bool reads = false;
  for (const EnsembleMember& member : members_) {
    reads = member.predictor().mark_known(column, keys, known) || reads;
  }
  return reads;
}

void EnsembleModel::describe(Json& description) const {
  std::map<std::string, Json> roles;
  for (const EnsembleMember& member : members_) {
    const ModelInfo& info = member.predictor().info();
    Json own;
    member.predictor().describe(own);
    for (const Json& feature : own["features"]) roles.try_emplace(feature["name"], feature["role"]);
    Json entry = {{"learner", info.learner}, {"weight", member.weight}, {"rows", info.rows}};
    for (const char* size : {"num_trees", "num_weights"}) {
      if (own.contains(size)) entry[size] = own[size];
    }
    description["members"].push_back(std::move(entry));
  }
  for (const auto& [name, role] : roles)
    description["features"].push_back({{"name", name}, {"role", role}});
}

size_t EnsembleModel::run_rows() const { return std::max<size_t>(64, kMaxBatchRows / width()); }

size_t EnsembleModel::thread_bytes() const {
  // A run's sums and scores, of which each output's may be mapped from scratch.
  return width() * (run_rows() * (2 * sizeof(double) + sizeof(float)) + 2 * kPageBytes);
}

size_t EnsembleModel::least_memory() const {
  return std::max(thread_bytes(), largest(members_, std::mem_fn(&Predictor::least_memory)));
}

size_t EnsembleModel::reading_bytes(Source& source) const {
  return largest(members_, [&](const Predictor& own) { return own.reading_bytes(source); });
}

size_t EnsembleModel::bytes_per_row() const {
  return width() * (sizeof(double) + sizeof(float)) +
         largest(members_, std::mem_fn(&Predictor::bytes_per_row));
}

void EnsembleModel::add_member(size_t member, std::span<const float* const> scores, size_t rows,
                               double* sums) const {
  const Label& label = members_[member].label();
  const double weight = members_[member].weight;
  const std::vector<size_t>& places = places_[member].classes;
  std::vector<double> prediction(places.size());
  for (size_t row = 0; row < rows; ++row, sums += width()) {
    predict_row(label, scores, row, prediction.data());
    for (size_t k = 0; k < places.size(); ++k) sums[places[k]] += weight * prediction[k];
  }
}

void EnsembleModel::to_scores(const double* sums, size_t rows, float* scores) const {
  for (size_t row = 0; row < rows; ++row)
    scores_for(info().label, sums + row * width(), scores + row, rows);
}

void EnsembleModel::for_each_run(Context& context, uint64_t rows,
                                 const std::function<void(uint64_t, size_t)>& use) const {
  const int workers = context.workers_within(context.budget().available(), thread_bytes());
  const Reservation room = context.budget().reserve(workers * thread_bytes(), "predict");
  context.parallel_for(divide_up(rows, run_rows()), workers, [&](size_t run, int) {
    use(run * run_rows(), std::min<uint64_t>(run_rows(), rows - run * run_rows()));
  });
}

// Members take turns, since each has its own way to stay within the budget.
void EnsembleModel::score(Context& context, Source& source, PieceRange pieces,
                          BlockStore& scores) const {
  const uint64_t rows = rows_of(source, pieces).rows;
  const auto sums = context.make_store(rows * width() * sizeof(double));
  const auto own = context.make_store(rows * info().label.outputs() * sizeof(float));
  const size_t available = context.budget().available();
  const size_t spare = available - std::min(available, reading_bytes(source) + least_memory());
  context.share_memory(spare / 2, std::array{own.get(), sums.get()});
  for (size_t i = 0; i < members_.size(); ++i) {
    {
      const Progress::Aside unseen(context.progress());
      members_[i].predictor().score(context, source, pieces, *own);
    }
    for_each_run(context, rows, [&](uint64_t first, size_t count) {
      std::vector<std::shared_ptr<const float>> blocks(members_[i].label().outputs());
      std::vector<const float*> starts(blocks.size());
      for (size_t k = 0; k < blocks.size(); ++k)
        starts[k] = (blocks[k] = own->read<float>(k * rows + first, count)).get();
      std::vector<double> buffer(count * width());
      sums->edit<double>(first * width(), buffer.size(), std::as_writable_bytes(std::span(buffer)),
                         [&](double* run) { add_member(i, starts, count, run); });
    });
    context.progress().advance((rows + i) / members_.size());
  }
  for_each_run(context, rows, [&](uint64_t first, size_t count) {
    const size_t outputs = info().label.outputs();
    std::vector<float> run(outputs * count);
    to_scores(sums->read<double>(first * width(), count * width()).get(), count, run.data());
    for (size_t k = 0; k < outputs; ++k) scores.write(k * rows + first, count, &run[k * count]);
  });
}

void EnsembleModel::score_few(size_t rows, std::span<const InputValues> values,
                              float* scores) const {
  std::vector<double> sums(rows * width());
  std::vector<InputValues> own;
  std::vector<const float*> starts;
  for (size_t i = 0; i < members_.size(); ++i) {
    const Predictor& member = members_[i].predictor();
    own.resize(member.inputs().size());
    for (size_t f = 0; f < own.size(); ++f) {
      if (member.inputs()[f].is_read) own[f] = values[places_[i].inputs[f]];
    }
    // No member has more outputs than the ensemble.
    member.score_few(rows, own, scores);
    starts.resize(members_[i].label().outputs());
    for (size_t k = 0; k < starts.size(); ++k) starts[k] = scores + k * rows;
    add_member(i, starts, rows, sums.data());
  }
  to_scores(sums.data(), rows, scores);
}

std::vector<const NeuralModel*> EnsembleModel::networks() const {
  std::vector<const NeuralModel*> found;
  for (const EnsembleMember& member : members_) {
    if (const auto* network = dynamic_cast<const NeuralModel*>(&member.predictor()))
      found.push_back(network);
  }
  return found;
}

void EnsembleModel::open_tables(const ServeResources& resources) const {
  const std::vector<const NeuralModel*> all = networks();
  if (all.empty()) return Predictor::open_tables(resources);
  const bool divides = !resources.memory.empty() && all.size() > 1;
  ServeResources share = resources;
  if (divides) share.memory = format_bytes(parse_bytes("memory", resources.memory) / all.size());
  try {
    for (const NeuralModel* network : all) network->open_tables(share);
  } catch (const ResourceError& error) {
    if (!divides) throw;
    fail<ResourceError>("{} That is for each of the ensemble's {} networks, which share memory.",
                        error.what(), all.size());
  }
}

void EnsembleModel::open_tables_within(Context& context, size_t spared) const {
  const std::vector<const NeuralModel*> all = networks();
  for (const NeuralModel* network : all) spared += network->least_table_bytes();
  for (const NeuralModel* network : all) {
    spared -= network->least_table_bytes();
    network->open_tables_within(context, spared);
  }
}

std::map<std::string, EmbeddingTable> EnsembleModel::tables() const {
  std::map<std::string, EmbeddingTable> named;
  for (size_t i = 0; i < members_.size(); ++i) {
    for (const auto& [name, table] : members_[i].predictor().tables())
      named.emplace(prefix_of(i) + name, table);
  }
  return named;
}

// A table's name in Redis has its digest, so the members can share a URI.
std::vector<std::string> EnsembleModel::publish_tables(const std::string& uri,
                                                       double timeout) const {
  if (networks().empty()) return Predictor::publish_tables(uri, timeout);
  std::vector<std::string> uris;
  for (const NeuralModel* network : networks())
    std::ranges::move(network->publish_tables(uri, timeout), std::back_inserter(uris));
  return uris;
}

// A key depends only on the column's name and the value, so any network that has one will do.
std::vector<int64_t> EnsembleModel::table_keys(const std::string& column,
                                               std::span<const Key> keys) const {
  const std::vector<const NeuralModel*> all = networks();
  if (all.empty()) return Predictor::table_keys(column, keys);
  const auto found = std::ranges::find_if(all, [&](const NeuralModel* network) {
    return std::ranges::any_of(network->inputs(), [&](const InputColumn& input) {
      return input.name == column && input.kind != InputKind::kNumber;
    });
  });
  return (found == all.end() ? all[0] : *found)->table_keys(column, keys);
}

}  // namespace headrace
