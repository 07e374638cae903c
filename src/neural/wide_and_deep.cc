#include "headrace/wide_and_deep.h"

#include <algorithm>
#include <bit>

#include "core/options.h"
#include "core/text.h"
#include "model/learner.h"
#include "model/roles.h"
#include "neural/trainer.h"
#include "neural/trials.h"
#include "runtime/ranks.h"

namespace headrace {
namespace {

constexpr int kDefaultDim = 16;
constexpr int kEpochsWithEarlyStopping = 100;

// The model that a run goes on from. Its tables stay in their files.
struct InitModel {
  InitModel(Context& context, const std::string& folder) {
    const Snapshot snapshot = open_init_model(context, folder, kWideDeepName);
    predictor = NeuralModel::load(ModelInfo::load(snapshot), snapshot, [&](size_t bytes) {
      reservation = context.budget().reserve(bytes, "load init_model");
    });
  }

  const NeuralModel& model() const { return static_cast<const NeuralModel&>(*predictor); }

  Reservation reservation;
  std::shared_ptr<const Predictor> predictor;
};

template <class T>
void inherit(std::string_view name, std::optional<T>& option, const T& value) {
  if (option && *option != value) {
    fail<OptionError>(
        "{} is {}, but init_model has {}. Leave it unset, or start without init_model.", name,
        printable(to_text(*option)), printable(to_text(value)));
  }
  option = value;
}

void inherit_options(WideAndDeepOptions& options, const NeuralModel& init) {
  const NeuralSchema& schema = init.schema();
  const NetworkShape& shape = init.weights().network.shape();
  std::optional label = options.label;
  inherit("label", label, schema.label.name);
  std::optional task = options.task.empty() ? schema.label.task() : options.task;
  inherit("task", task, schema.label.task());
  inherit("embedding_dim", options.embedding_dim, static_cast<int>(schema.inputs.embedding_dim));
  inherit("hidden_units", options.hidden_units,
          std::vector<int>(shape.hidden_units.begin(), shape.hidden_units.end()));
  inherit("cross_layers", options.cross_layers, static_cast<int>(shape.cross_layers));
  if (options.crosses) {
    NeuralInputs given = schema.inputs;
    given.find_crosses(*options.crosses);
    options.crosses = given.cross_names();
  }
  inherit("crosses", options.crosses, schema.inputs.cross_names());
}

// Fills in the defaults that depend on the data.
void resolve(WideAndDeepOptions& options, const NeuralData& data) {
  options.crosses = data.schema.inputs.cross_names();
  options.cross_layers = options.cross_layers.value_or(0);
  options.hidden_units = options.hidden_units.value_or(std::vector{256, 128, 64});
  const auto batch_size = std::clamp<uint64_t>(std::bit_floor(data.rows / 128), 32, 4096);
  options.batch_size = options.batch_size.value_or(batch_size);
  const bool stops_early = !options.metric.empty() && options.early_stopping_rounds > 0;
  const uint64_t steps = divide_up(data.rows, *options.batch_size);
  // Without validation nothing shows when ids are being learned by heart, so those get few steps.
  const uint64_t wanted = data.schema.inputs.embeddings() > 0 ? 400 : 2000;
  options.epochs = options.epochs.value_or(
      stops_early ? kEpochsWithEarlyStopping : std::clamp<uint64_t>(wanted / steps, 1, 100));
}

// What may not change when a run is resumed. `init_model` may move, and its contents are checked.
Json fixed_options(const WideAndDeepOptions& options) {
  Json fixed = options_to_json(options);
  fixed.erase("epochs");
  fixed["init_model"] = !options.init_model.empty();
  return fixed;
}

Json known_options(const WideAndDeepOptions& options) {
  Json known = Json::object();
  const Json fixed = fixed_options(options);
  for (const auto& [name, value] : fixed.items()) {
    const bool depends = value.is_null() || name == "metric" || name == "crosses" ||
                         (name == "task" && options.task.empty());
    if (!depends) known[name] = value;
  }
  return known;
}

void check_precision(const WideAndDeepOptions& options) {
  if (options.precision == "bfloat16" && !Product::has_bfloat16()) {
    fail<OptionError>(
        "precision is 'bfloat16', which needs a CPU with AVX512-BF16 and a build with LIBXSMM. "
        "Leave it unset.");
  }
}

ModelInfo info_of(const WideAndDeepOptions& options, const NeuralData& data) {
  return {.learner = std::string(kWideDeepName),
          .options = std::make_shared<Json>(options_to_json(options)),
          .rows = data.rows,
          .label = data.schema.label};
}

WideAndDeepOptions checked(const Json& given) {
  auto options = WideAndDeep(options_from_json<WideAndDeepOptions>(given)).options();
  check_precision(options);
  options.embedding_dim = options.embedding_dim.value_or(kDefaultDim);
  return options;
}

class NetworkTrials final : public Trainer {
 public:
  NetworkTrials(const TrainerInputs& inputs, WideAndDeepOptions options)
      : context_(inputs.context),
        own_(std::move(options)),
        data_(prepare_neural_data(context_, inputs.data, inputs.validation_data, own_, nullptr,
                                  !inputs.resources.checkpoint.empty())),
        facts_{*data_.identity, own_.metric, own_.metric.empty() ? "" : describe_validation(own_)} {
  }

  const TrainerFacts& facts() const override { return facts_; }

  Fitted fit(const Json& given, const Watch& watch) override {
    WideAndDeepOptions options = checked(given);
    options.task = own_.task;
    options.validation_ratio = own_.validation_ratio;
    options.metric = own_.metric;
    NeuralData data = data_;
    data.schema.inputs.embedding_dim = options.embedding_dim.value_or(0);
    resolve(options, data);
    NeuralTrainer trainer(context_, data, options, nullptr);
    const History& history = trainer.history();
    const auto kept = [&] {
      return options.early_stopping_rounds > 0 ? history.best_steps() : history.values().size();
    };
    const bool is_whole =
        run_watched(context_, trainer, {"Training", trainer.most_steps(), "batches"}, [&] {
          const auto epochs = static_cast<double>(history.values().size());
          return epochs == 0 || watch(epochs, history.values()[kept() - 1]);
        });
    ModelInfo info = info_of(options, data);
    info.history[options.metric] = history.values();
    Fitted fitted{.options = *info.options,
                  .steps = is_whole ? kept() : history.values().size(),
                  .score = history.values()[kept() - 1]};
    if (!is_whole) return fitted;
    NeuralWeights weights = trainer.take_weights();
    fitted.model_bytes = Network::memory_bytes(weights.network.shape()) +
                         kNeuralTables * context_.comm().size() * SpillFile::kMostHeld;
    fitted.model.emplace(
        std::make_shared<NeuralModel>(std::move(info), data.schema, std::move(weights)));
    return fitted;
  }

 private:
  Context& context_;
  WideAndDeepOptions own_;  // With what the data has settled of the label and of validation.
  NeuralData data_;
  TrainerFacts facts_;
};

}  // namespace

std::unique_ptr<Trainer> open_network(const TrainerInputs& inputs) {
  const WideAndDeepOptions options = checked(inputs.options);
  choose_validation_ratio(options, 0, inputs.validation_data != nullptr);
  return std::make_unique<NetworkTrials>(inputs, options);
}

Json network_space(const Json& /*options*/) {
  return Json::parse(R"({
    "embedding_dim": [8, 16, 32],
    "hidden_units": [[64, 32], [128, 64], [256, 128, 64], [512, 256, 128]],
    "cross_layers": [0, 1, 2],
    "learning_rate": {"low": 0.0003, "high": 0.01, "log": true},
    "embedding_learning_rate": {"low": 0.005, "high": 0.2, "log": true},
    "embedding_dropout": {"low": 0, "high": 0.4}
  })");
}

std::vector<std::string> network_options_held_fixed() {
  std::vector<std::string> names = {"numerical", "crosses", "precision", "init_model", "max_age"};
  for_each_field<LearnerOptions>([&](const auto& field) { names.emplace_back(field.name); });
  return names;
}

WideAndDeep::WideAndDeep(WideAndDeepOptions options) : options_(std::move(options)) {
  check_options(options_);
  check_learner_options(options_);
  if (options_.precision.empty()) options_.precision = "float32";
}

std::optional<Workflow> WideAndDeep::inherited_workflow() const {
  return workflow_of_model(options_.init_model);
}

Model WideAndDeep::fit(Context& context, const Dataset& data, const Dataset* validation_data,
                       const TrainResources& resources) const {
  choose_validation_ratio(options_, 0, validation_data != nullptr);  // Refuses a conflict early.
  check_ranks_agree(context.comm(), options_to_json(options_));
  check_precision(options_);
  Checkpoint checkpoint(context, resources, std::string(kWideDeepName), known_options(options_),
                        fixed_options({}), Savers::kAllRanks);
  WideAndDeepOptions options = options_;
  std::optional<InitModel> init;
  if (!options.init_model.empty())
    inherit_options(options, init.emplace(context, options.init_model).model());
  options.embedding_dim = options.embedding_dim.value_or(kDefaultDim);
  const NeuralData prepared =
      prepare_neural_data(context, data, validation_data, options,
                          init ? &init->model().schema() : nullptr, !resources.checkpoint.empty());
  resolve(options, prepared);
  if (init) {
    (*prepared.identity)["init_model"] = to_hex(init->model().digest());
    check_ranks_agree(context.comm(), *prepared.identity);
  }

  NeuralTrainer trainer(context, prepared, options, init ? &init->model().weights() : nullptr);
  checkpoint.run(trainer, {"Training", trainer.most_steps(), "batches", "what epochs allows"},
                 fixed_options(options), *prepared.identity);

  ModelInfo info = info_of(options, prepared);
  trainer.history().report(context.progress(), "epochs", info.history);
  return Model(
      std::make_shared<NeuralModel>(std::move(info), prepared.schema, trainer.take_weights()));
}

}  // namespace headrace
