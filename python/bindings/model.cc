#include <optional>

#include "arrays.h"
#include "bindings.h"
#include "call.h"
#include "catalog/catalog.h"
#include "core/options.h"
#include "headrace/ensemble.h"
#include "model/learner.h"
#include "model/predictor.h"
#include "plain_columns.h"

namespace headrace::python {
namespace {

void check_learner(const char* name, const nb::dict& options) {
  make_learner(name, to_json(options));
}

Model train(const char* name, const nb::dict& options, const Workflow* workflow,
            const Dataset& data, const Dataset* validation_data, const nb::dict& keywords,
            bool whole_process) {
  const auto learner = make_learner(name, to_json(options));
  auto resources = options_of<TrainResources>(keywords);
  resources.whole_process = whole_process;
  return supervise(resources, OnTerminate::kStopFirst, [&] {
    return train_with(*learner, workflow, data, validation_data, resources);
  });
}

nb::tuple search(const char* name, const nb::dict& options, const nb::dict& search_options,
                 const Workflow* workflow, const Dataset& data, const Dataset* validation_data,
                 const nb::dict& keywords) {
  const Tuner tuner(make_tunable(name, to_json(options)), options_of<TuneOptions>(search_options));
  auto resources = options_of<TrainResources>(keywords);
  const Tuned tuned = supervise(resources, OnTerminate::kStopFirst, [&] {
    return tuner.run(workflow, data, validation_data, resources);
  });
  return nb::make_tuple(tuned.model, to_str(to_text(tuned.table)));
}

nb::str score_folds(const char* name, const nb::dict& options, nb::handle folds,
                    const Dataset& data, const nb::dict& keywords) {
  const TunableLearner learner = make_tunable(name, to_json(options));
  const auto count = options_from_json<TuneOptions>({{"folds", to_json(folds)}}).folds;
  auto resources = options_of<TrainResources>(keywords);
  const Json scores = supervise(resources, OnTerminate::kStopFirst, [&] {
    return cross_validate(learner, count.value_or(kDefaultFolds), data, resources);
  });
  return to_str(to_text(scores));
}

Model load(nb::handle path, const nb::dict& keywords) {
  const std::string folder = to_bytes(path);
  auto resources = options_of<ServeResources>(keywords);
  return supervise(resources, OnTerminate::kEndAtOnce,
                   [&] { return Model::load(folder, resources); });
}

void save(const Model& model, nb::handle path) {
  const std::string folder = to_bytes(path);
  without_gil([&] { model.save(folder); });
}

nb::tuple to_arrays(Predictions made) {
  return nb::make_tuple(to_numpy(std::move(made.values)), to_numpy(std::move(made.likeliest)));
}

nb::tuple predict(const Model& model, const Dataset& data, const nb::dict& keywords) {
  Resources resources = keywords.size() == 0 ? Resources() : options_of<Resources>(keywords);
  const auto work = [&] { return model.predict(data, resources); };
  return to_arrays(has_few_rows(model, data, resources)
                       ? without_gil(work)
                       : supervise(resources, OnTerminate::kEndAtOnce, work));
}

// None if the columns have to go through a Dataset.
nb::object predict_plain(const Model& model, const nb::tuple& names, const nb::dict& columns) {
  std::vector<InputValues> values;
  const std::optional<size_t> rows =
      model.workflow() ? std::nullopt
                       : read_plain_columns(model.predictor().inputs(), names, columns, values);
  if (!rows) return nb::none();
  return to_arrays(without_gil([&] { return predict_few(model.predictor(), *rows, values); }));
}

nb::tuple input_names(const Model& model) {
  nb::list names;
  for (const InputColumn& input : model.predictor().inputs()) names.append(to_str(input.name));
  return nb::tuple(names);
}

nb::dict tables(const Model& model) {
  const auto found = without_gil([&] { return model.tables(); });
  nb::dict result;
  for (const auto& [name, table] : found) result[to_str(name)] = wrap_table(table);
  return result;
}

nb::object table_keys(const Model& model, const Dataset& data, nb::handle column) {
  const std::string name = to_bytes(column);
  return to_numpy(without_gil([&] { return model.table_keys(data, name); }));
}

nb::list publish_tables(const Model& model, nb::handle uri) {
  const std::string place = to_bytes(uri);
  return to_str_list(without_gil([&] { return model.publish_tables(place); }));
}

void predict_to_file(const Model& model, const Dataset& data, nb::handle path, const nb::list& keep,
                     const nb::dict& keywords) {
  auto resources = options_of<Resources>(keywords);
  const std::string file = to_bytes(path);
  const std::vector<std::string> kept = to_bytes_list(keep);
  supervise(resources, OnTerminate::kStopFirst,
            [&] { model.predict_to_file(data, file, kept, resources); });
}

// Both come as keywords of one call, so a misspelt name has to be compared with both.
struct EvaluateKeywords : EvaluateOptions, Resources {
  static constexpr auto fields() {
    return std::tuple_cat(EvaluateOptions::fields(), Resources::fields());
  }
};

nb::dict evaluate(const Model& model, const Dataset& data, const nb::dict& keywords) {
  auto given = options_of<EvaluateKeywords>(keywords);
  auto metrics =
      supervise(given, OnTerminate::kEndAtOnce, [&] { return model.evaluate(data, given, given); });
  nb::dict result;
  result["rows"] = static_cast<uint64_t>(metrics.extract("rows").mapped());
  for (const auto& [name, value] : metrics) result[to_str(name)] = value;
  return result;
}

struct ExplainKeywords : ExplainOptions, Resources {
  static constexpr auto fields() {
    return std::tuple_cat(ExplainOptions::fields(), Resources::fields());
  }
};

nb::dict importances(const Model& model, const Dataset* data, const nb::dict& keywords) {
  auto given = options_of<ExplainKeywords>(keywords);
  const Importances found = supervise(given, OnTerminate::kEndAtOnce, [&] {
    return data != nullptr ? model.importances(*data, given, given) : model.importances();
  });
  nb::dict result;
  for (const auto& [name, value] : found) result[to_str(name)] = value;
  return result;
}

nb::tuple shap_values(const Model& model, const Dataset& data, const nb::dict& keywords) {
  auto resources = options_of<Resources>(keywords);
  ShapValues made = supervise(resources, OnTerminate::kEndAtOnce,
                              [&] { return model.shap_values(data, resources); });
  return nb::make_tuple(to_numpy(std::move(made.values)), to_numpy(std::move(made.base)),
                        to_str_list(made.features));
}

nb::str report(const Model& model, const Dataset* data, nb::handle path, const nb::dict& keywords) {
  auto given = options_of<ExplainKeywords>(keywords);
  const std::string file = to_bytes(path);
  return to_str(supervise(given, OnTerminate::kStopFirst,
                          [&] { return model.report(data, file, given, given); }));
}

void export_to(const Model& model, nb::handle path, nb::handle format, const nb::dict& keywords) {
  auto resources = options_of<Resources>(keywords);
  const std::string file = to_bytes(path);
  const std::string name = to_bytes(format);
  supervise(resources, OnTerminate::kStopFirst, [&] { model.export_to(file, name, resources); });
}

Model make_ensemble(const nb::list& given, const nb::list& numbers) {
  std::vector<Model> models;
  for (const nb::handle model : given) models.push_back(nb::cast<Model>(model));
  std::vector<double> weights;
  for (const nb::handle number : numbers) weights.push_back(nb::cast<double>(number));
  return ensemble(models, weights);
}

nb::dict history(const Model& model) {
  nb::dict result;
  for (const auto& [name, values] : model.history()) {
    nb::list steps;
    for (const double value : values) steps.append(value);
    result[to_str(name)] = steps;
  }
  return result;
}

}  // namespace

void bind_model(nb::module_& module) {
  nb::class_<Model>(module, "Model")
      .def_static("load", load)
      .def("save", save)
      .def("task", [](const Model& model) { return to_str(model.task()); })
      .def("label", [](const Model& model) { return to_str(model.label()); })
      .def("features", [](const Model& model) { return to_str_list(model.features()); })
      .def("classes", [](const Model& model) { return to_str_list(model.classes()); })
      .def("describe", [](const Model& model) { return to_str(model.describe()); })
      .def("with_workflow", &Model::with_workflow)
      .def("workflow",
           [](const Model& model) {
             return model.workflow() ? nb::cast(Workflow(*model.workflow())) : nb::none();
           })
      .def("history", history)
      .def("tables", tables)
      .def("table_keys", table_keys)
      .def("publish_tables", publish_tables)
      .def("input_names", input_names)
      .def("predict", predict)
      .def("predict_plain", predict_plain)
      .def("predict_to_file", predict_to_file)
      .def("evaluate", evaluate)
      .def("importances", importances, nb::arg().none(), nb::arg())
      .def("shap_values", shap_values)
      .def("report", report, nb::arg().none(), nb::arg(), nb::arg())
      .def("export_to", export_to);
  module.def("ensemble", make_ensemble);
  module.def("check_learner", check_learner);
  module.def("train", train, nb::arg(), nb::arg(), nb::arg().none(), nb::arg(), nb::arg().none(),
             nb::arg(), nb::arg());
  module.def("tune", search, nb::arg(), nb::arg(), nb::arg(), nb::arg().none(), nb::arg(),
             nb::arg().none(), nb::arg());
  module.def("cross_validate", score_folds, nb::arg(), nb::arg(), nb::arg().none(), nb::arg(),
             nb::arg());
}

}  // namespace headrace::python
