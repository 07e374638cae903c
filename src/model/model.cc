// A Model's accessors and its stored form. Loading is in the catalog, which knows the learners.
#include "headrace/model.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "core/hash.h"
#include "core/text.h"
#include "features/workflow/stored.h"
#include "features/workflow/transform.h"
#include "model/metrics.h"
#include "model/predictor.h"

namespace headrace {
namespace {

Json meta_of(const ModelInfo& info) {
  return {{"learner", info.learner}, {"options", *info.options}, {"rows", info.rows}};
}

void for_each_part(const Predictor& predictor, const AppendToPart& visit) {
  const ModelInfo& info = predictor.info();
  ByteWriter label;
  write_label(label, info.label);
  visit("label", label.bytes());
  ByteWriter history;
  for (const auto& [metric, values] : info.history) {
    history.put(metric);
    history.put(values);
  }
  visit("history", history.bytes());
  predictor.save(visit);
}

[[noreturn]] void refuse_tables(const ModelInfo& info) {
  fail<OptionError>("A model of learner {} has no embedding tables.", quote(info.learner));
}

}  // namespace

std::vector<std::string> Predictor::feature_names() const {
  std::vector<std::string> names;
  for (const InputColumn& input : inputs()) names.push_back(input.name);
  std::ranges::sort(names);
  // The members of an ensemble may read one column in different ways.
  names.erase(std::ranges::unique(names).begin(), names.end());
  return names;
}

void Predictor::add_to_digest(Hasher& hasher) const {
  for_each_part(*this, [&](const std::string&, std::string_view bytes) {
    hasher.add(std::as_bytes(std::span(bytes)));
  });
}

uint64_t Predictor::digest() const {
  Hasher hasher;
  add_to_digest(hasher);
  return hasher.digest();
}

void Predictor::open_tables(const ServeResources& resources) const {
  if (!resources.tables.empty()) refuse_tables(info_);
}

std::vector<std::string> Predictor::publish_tables(const std::string& /*uri*/,
                                                   double /*timeout*/) const {
  refuse_tables(info_);
}

std::vector<int64_t> Predictor::table_keys(const std::string& /*column*/,
                                           std::span<const Key> /*keys*/) const {
  refuse_tables(info_);
}

ModelInfo ModelInfo::load(const Snapshot& snapshot) {
  ByteReader label = snapshot.reader("label");
  const Json& meta = snapshot.meta();
  label.expect(meta.is_object() && meta.value("learner", Json()).is_string() &&
                   meta.value("options", Json()).is_object() &&
                   meta.value("rows", Json()).is_number_unsigned(),
               "its manifest does not describe a model");
  ModelInfo info{.learner = meta["learner"],
                 .options = std::make_shared<Json>(meta["options"]),
                 .rows = meta["rows"],
                 .label = read_label(label)};
  for (ByteReader in = snapshot.reader("history"); !in.at_end();) {
    const auto metric = in.get<std::string>();
    info.history[metric] = in.get_vector<double>();
    in.expect(!info.history[metric].empty(), "a metric has no values");
  }
  return info;
}

void save_model(const Model& model, FileSystem& files, const std::string& folder) {
  Communicator alone;
  SnapshotWriter writer(files, alone, folder, kModelKind);
  const AppendToPart append = [&](const std::string& name, std::string_view bytes) {
    writer.append(name, bytes);
  };
  for_each_part(model.predictor(), append);
  model.predictor().save_tables(append);
  if (model.workflow()) write_workflow(*model.workflow(), append);
  writer.commit(meta_of(model.predictor().info()));
}

Model Model::with_workflow(const Workflow& workflow) const {
  inputs_for(workflow, predictor_->feature_names());
  Model model(predictor_);
  model.workflow_ = workflow;
  return model;
}

void Model::save(const std::string& path) const {
  std::string folder = path;
  const auto files = file_system_for(folder);
  save_model(*this, *files, folder);
}

std::string Model::task() const { return predictor_->info().label.task(); }
const std::string& Model::label() const { return predictor_->info().label.name; }
const std::vector<std::string>& Model::classes() const { return predictor_->info().label.classes; }

std::vector<std::string> Model::features() const {
  return workflow_ ? inputs_for(*workflow_, predictor_->feature_names())
                   : predictor_->feature_names();
}

const std::map<std::string, std::vector<double>>& Model::history() const {
  return predictor_->info().history;
}

std::map<std::string, EmbeddingTable> Model::tables() const { return predictor_->tables(); }

std::vector<std::string> Model::publish_tables(const std::string& uri) const {
  return predictor_->publish_tables(uri, ServeResources().timeout);
}

std::vector<int64_t> Model::table_keys(const Dataset& data, const std::string& column) const {
  predictor_->table_keys(column, {});  // Refuses a wrong name before the data is asked for it.
  Context context({.quiet = true});
  Source& source = data.source();
  source.prepare(context);
  const ColumnRequest request = request_for(source, {column, InputKind::kCategory});
  std::vector<Key> keys;
  InputValues values;
  scan_in_order(context, source, {&request, 1}, [&](const Batch& batch) {
    values.read(batch, 0, InputKind::kCategory);
    keys.insert(keys.end(), values.keys.begin(), values.keys.end());
  });
  return predictor_->table_keys(column, keys);
}

std::string Model::describe() const {
  const ModelInfo& info = predictor_->info();
  Json description = {{"kind", kModelKind.name}, {"format_version", kModelKind.version},
                      {"learner", info.learner}, {"task", task()},
                      {"label", label()},        {"label_type", to_string(info.label.type)},
                      {"classes", classes()},    {"rows", info.rows},
                      {"metric", nullptr},       {"best_value", nullptr}};
  for (const auto& [metric, values] : info.history) {
    description["metric"] = metric;
    description["best_value"] = std::ranges::min(
        values, [&name = metric](double a, double b) { return is_better(name, a, b); });
  }
  predictor_->describe(description);
  description["options"] = *info.options;
  Hasher fingerprint;
  predictor_->add_to_digest(fingerprint);
  if (workflow_) {
    Json& workflow = description["workflow"] = Json::parse(workflow_->describe());
    workflow.erase("columns");
    fingerprint.add(
        std::as_bytes(std::span(workflow["fingerprint"].get_ref<const std::string&>())));
  }
  description["fingerprint"] = to_hex(fingerprint.digest());
  return to_text(description);
}

}  // namespace headrace
