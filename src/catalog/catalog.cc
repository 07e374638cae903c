#include "catalog/catalog.h"

#include <algorithm>
#include <filesystem>
#include <set>

#include "catalog/ensemble_model.h"
#include "comm/launch_options.h"
#include "core/options.h"
#include "core/text.h"
#include "embedding/options.h"
#include "embedding/table_snapshot.h"
#include "features/workflow/op_kind.h"
#include "features/workflow/stored.h"
#include "forest/booster.h"
#include "forest/forest.h"
#include "forest/random/averaged_trees.h"
#include "forest/trainers.h"
#include "forest/training_cache.h"
#include "headrace/gradient_boosted_trees.h"
#include "headrace/loader.h"
#include "headrace/random_forest.h"
#include "neural/neural_model.h"
#include "neural/trials.h"
#include "runtime/ranks.h"

namespace headrace {
namespace {

constexpr size_t kRoomToPredict = 48 * kMiB;

struct Entry {
  std::string_view name;
  std::string_view class_name;
  std::string_view help;
  Json (*describe)();
  std::unique_ptr<Learner> (*make)(const Json& options);
  std::shared_ptr<const Predictor> (*load)(ModelInfo info, const Snapshot& snapshot,
                                           const RequireMemory& require);
  std::unique_ptr<Trainer> (*open)(const TrainerInputs& inputs);
  Json (*default_space)(const Json& options);
  std::vector<std::string> (*held_fixed)();
  bool has_folds;
};

template <class L, class Options>
std::unique_ptr<Learner> make(const Json& options) {
  return std::make_unique<L>(options_from_json<Options>(options));
}

constexpr Entry kLearners[] = {
    {kGbtName, "GradientBoostedTrees",
     "Gradient boosted trees, for classification, regression and ranking.",
     describe_options<GradientBoostedTreesOptions>,
     make<GradientBoostedTrees, GradientBoostedTreesOptions>, Forest::load, open_boosting,
     boosting_space, forest_options_held_fixed, true},
    {kRandomForestName, "RandomForest", "A random forest, for classification and regression.",
     describe_options<RandomForestOptions>, make<RandomForest, RandomForestOptions>,
     AveragedTrees::load, open_random_forest, random_forest_space, forest_options_held_fixed, true},
    {kWideDeepName, "WideAndDeep",
     "A Wide&Deep network with an embedding for each id, for recommenders and click models.",
     describe_options<WideAndDeepOptions>, make<WideAndDeep, WideAndDeepOptions>, NeuralModel::load,
     open_network, network_space, network_options_held_fixed, false},
};

const Entry* find_learner(std::string_view name) {
  const auto* found = std::ranges::find(kLearners, name, &Entry::name);
  return found == std::end(kLearners) ? nullptr : found;
}

void refuse_options_of_others(const Entry& chosen, const Json& options) {
  std::set<std::string> own;
  for (const Json& field : chosen.describe()) own.insert(field["name"]);
  for (const Entry& other : kLearners) {
    for (const Json& field : other.describe()) {
      const std::string name = field["name"];
      if (!options.contains(name) || own.contains(name)) continue;
      fail<OptionError>(
          "{} is an option of learner {} ({}), and not of {}. Drop it, or choose that.", name,
          quote(other.name), other.class_name, quote(chosen.name));
    }
  }
}

std::shared_ptr<const Predictor> load_predictor(ModelInfo info, const Snapshot& snapshot,
                                                const RequireMemory& require) {
  if (info.learner == kEnsembleName)
    return EnsembleModel::load(std::move(info), snapshot, require, load_predictor);
  const Entry* entry = find_learner(info.learner);
  if (entry == nullptr) {
    fail<SnapshotError>("{} was made by learner {}, which this Headrace does not have. Upgrade it.",
                        quote(snapshot.folder()), quote(info.learner));
  }
  return entry->load(std::move(info), snapshot, require);
}

Model load_model(std::string folder, const RequireMemory& require) {
  const auto files = file_system_for(folder);
  const Snapshot snapshot = open_intact(*files, folder, kModelKind, {});
  const Model model(load_predictor(ModelInfo::load(snapshot), snapshot, require));
  return has_workflow(snapshot) ? model.with_workflow(read_workflow(snapshot, files->is_remote()))
                                : model;
}

// Beside the model and not in it, whether it is named as "model/" or ".".
std::string default_checkpoint(const FileSystem& files, const std::string& output) {
  if (files.is_remote()) {
    const std::string folder = output.substr(0, output.find_last_not_of('/') + 1);
    if (folder.rfind('/') > folder.find("://") + 2) return folder + ".checkpoint";
    fail<OptionError>("output is {}, which is a whole bucket. Name a folder in it.", quote(output));
  }
  auto path = std::filesystem::path(output).lexically_normal();
  if (!path.has_filename()) path = path.parent_path();
  if (path.filename() == "." || path.filename() == "..")
    path = std::filesystem::weakly_canonical(path);
  return path.string() + ".checkpoint";
}

// A model's folder must hold nothing else, or saving it would fail after all the training.
void refuse_inside(const std::string& output, std::string_view option, const std::string& folder) {
  if (is_within(folder, output) || (option == "checkpoint" && is_within(output, folder))) {
    fail<OptionError>("{} is {}, which overlaps output {}. Name a folder beside it.", option,
                      quote(folder), quote(output));
  }
}

void remove_checkpoint(FileSystem& files, const std::string& folder) {
  Communicator alone;
  SnapshotWriter writer(files, alone, folder, kCheckpointKind);
  if (!files.is_remote()) remove_training_cache(files, join_path(folder, kCheckpointKind.guest));
  writer.destroy();
}

}  // namespace

Json describe_catalog() {
  Json learners = Json::array();
  for (const Entry& entry : kLearners) {
    learners.push_back({{"name", entry.name},
                        {"class_name", entry.class_name},
                        {"help", entry.help},
                        {"options", entry.describe()}});
  }
  return {{"learners", learners},
          {"resources", describe_options<Resources>()},
          {"train_resources", describe_options<TrainResources>()},
          {"serve_resources", describe_options<ServeResources>()},
          {"tune", describe_options<TuneOptions>()},
          {"evaluate", describe_options<EvaluateOptions>()},
          {"explain", describe_options<ExplainOptions>()},
          {"read", describe_options<ReadOptions>()},
          {"loader", describe_options<LoaderOptions>()},
          {"loader_resources", describe_options<LoaderResources>()},
          {"table", describe_options<EmbeddingOptions>()},
          {"table_resources", describe_options<EmbeddingResources>()},
          {"launch", describe_options<LaunchOptions>()},
          {"optimizers", describe_optimizers()},
          {"write", describe_options<WriteOptions>()},
          {"write_resources", describe_options<WriteResources>()},
          {"ops", describe_ops()}};
}

std::unique_ptr<Learner> make_learner(std::string_view name, const Json& options) {
  if (const Entry* entry = find_learner(name)) {
    refuse_options_of_others(*entry, options);
    return entry->make(options);
  }
  std::vector<std::string> names;
  for (const Entry& entry : kLearners) names.emplace_back(entry.name);
  fail<OptionError>("learner is {}, but must be one of {}.{}", quote(name), quote_list(names),
                    suggest(name, names));
}

TunableLearner make_tunable(std::string_view name, const Json& options) {
  make_learner(name, options);
  const Entry& entry = *find_learner(name);
  Json given = Json::object();
  for (const auto& [option, value] : options.items()) {
    if (!value.is_null()) given[option] = value;
  }
  if (!given.value("init_model", "").empty()) {
    fail<OptionError>(
        "init_model is set, but it may have learned from the rows that would judge the new models. "
        "Drop it, or call train with validation_data.");
  }
  return {.name = std::string(name),
          .fields = entry.describe(),
          .options = given,
          .default_space = entry.default_space(given),
          .held_fixed = entry.held_fixed(),
          .has_folds = entry.has_folds,
          .check = [&entry](const Json& tried) { entry.make(tried); },
          .open = entry.open,
          .load = entry.load};
}

Model Model::load(const std::string& path, const ServeResources& resources) {
  check_options(resources);
  Model model = load_model(path, [](size_t) {});
  model.predictor().open_tables(resources);
  return model;
}

Workflow Workflow::load(const std::string& path) {
  std::string folder = path;
  const auto files = file_system_for(folder);
  return read_workflow(open_intact(*files, folder, kWorkflowKind, {}), files->is_remote());
}

Model load_model_within(const std::string& path, const Resources& resources) {
  return load_model(path, [&](size_t bytes) {
    Context context(resources);
    // The figure in the error leaves room to use the model as well.
    if (bytes > context.budget().available()) {
      context.budget().require(bytes + kRoomToPredict, "load the model in " + quote(path));
    }
  });
}

Json inspect(const std::string& path, const ReadOptions& options, const Resources& resources) {
  std::string folder = path;
  const auto files = file_system_for(folder);
  const auto kind = Snapshot::kind_at(*files, folder);
  if (kind == kCheckpointKind.name) {
    const Snapshot snapshot = open_intact(*files, folder, kCheckpointKind, resources);
    Json described = {{"kind", kCheckpointKind.name}, {"format_version", snapshot.version()}};
    described.update(Checkpoint::describe(snapshot));
    return described;
  }
  if (kind == kTablesKind.name) return describe_tables(*files, folder, resources);
  if (kind == kWorkflowKind.name) return Json::parse(Workflow::load(path).describe());
  if (kind) return Json::parse(load_model_within(path, resources).describe());
  return Json::parse(Dataset(path, options).describe(resources));
}

void train_and_save(const std::string& output, TrainResources resources,
                    const std::function<Model(const TrainResources&)>& train) {
  std::string folder = output;
  const auto files = file_system_for(folder, resources.scratch);
  const bool own_checkpoint = resources.checkpoint.empty();
  if (own_checkpoint) resources.checkpoint = default_checkpoint(*files, folder);
  refuse_inside(folder, "checkpoint", resources.checkpoint);
  refuse_inside(folder, "cache", resources.cache);
  refuse_inside(folder, "scratch", resources.scratch);
  check_options(resources);
  const auto comm = communicator_for(resources.workers, resources.stop);
  comm->together("for training", [&] {
    if (Communicator alone; comm->rank() == 0) {
      const SnapshotWriter trial(*files, alone, folder, kModelKind);
    }
    const Model model = train(resources);
    if (comm->rank() == 0) save_model(model, *files, folder);
    comm->barrier();
  });
  if (comm->rank() != 0) return;
  Progress progress(resources.quiet, resources.on_message);
  progress.info(fmt::format("Saved the model in {}.", quote(folder)));
  try {
    if (own_checkpoint) remove_checkpoint(*files, resources.checkpoint);
  } catch (const Error& error) {
    progress.warn(fmt::format("The checkpoint was not removed. {}", error.what()));
  }
}

}  // namespace headrace
