// What a report shows, and in what order.
#include <algorithm>
#include <cmath>

#include "catalog/report/cards.h"
#include "catalog/report/chart.h"
#include "catalog/report/html.h"
#include "core/error.h"
#include "core/options.h"
#include "core/text.h"
#include "data/output.h"
#include "forest/explain/forest_view.h"
#include "forest/explain/sample_scorer.h"
#include "model/metrics.h"
#include "model/permutation.h"

namespace headrace {
namespace {

constexpr size_t kCurveSteps = 500;
constexpr size_t kListedFeatures = 500;

std::string plain(const Json& value) {
  return value.is_string() ? value.get<std::string>() : to_text(value);
}

std::string counted(uint64_t count, std::string_view one, std::string_view more) {
  return fmt::format("{} {}", format_count(count), count == 1 ? one : more);
}

std::string summary_of(const Model& model, const Json& description) {
  const ModelInfo& info = model.predictor().info();
  std::string text = fmt::format("Learner {}, for {}", quote(info.learner), model.task());
  if (info.label.is_classification())
    text += " into " + counted(model.classes().size(), "class", "classes");
  if (info.label.is_ranking()) text += " within " + quote(info.label.group);
  text += fmt::format(". Trained on {} with {}", counted(info.rows, "row", "rows"),
                      counted(model.predictor().feature_names().size(), "feature", "features"));
  if (model.workflow()) text += ", which its workflow makes";
  text += '.';
  if (description.contains("num_trees") && description.contains("num_leaves")) {
    text += fmt::format(" It has {} and {}.", counted(description["num_trees"], "tree", "trees"),
                        counted(description["num_leaves"], "leaf", "leaves"));
  }
  return text;
}

std::string metric_tiles(const Model& model, std::map<std::string, double> metrics) {
  html::Facts facts;
  for (const std::string& name : reported_metrics(model.predictor().info().label)) {
    if (metrics.contains(name)) facts.emplace_back(name, html::number(metrics[name]));
  }
  return facts.empty() ? "" : html::tiles(facts);
}

std::string metrics_section(const Model& model, const Dataset& data, const Resources& resources) {
  const auto metrics = model.evaluate(data, {}, resources);
  const std::string rows = counted(static_cast<uint64_t>(metrics.at("rows")), "row", "rows");
  return html::section("Metrics",
                       fmt::format("On all {} of {}.", rows, data.source().description()),
                       metric_tiles(model, metrics));
}

std::string out_of_bag_section(const Model& model, const Json& description) {
  std::map<std::string, double> metrics;
  const Json listed = description.value("out_of_bag", Json::object());
  for (const auto& [name, value] : listed.items()) {
    if (value.is_number()) metrics[name] = value;
  }
  return html::section("Out of bag", "Each training row, judged by the trees that did not draw it.",
                       metric_tiles(model, metrics));
}

std::string curve_cards(const Model& model) {
  std::string cards;
  for (const auto& [metric, values] : model.history()) {
    const auto comes_first = [&name = metric](double a, double b) {
      return std::isnan(b) ? !std::isnan(a) : is_better(name, a, b);
    };
    const size_t best = std::ranges::min_element(values, comes_first) - values.begin();
    ChartSeries curve;
    for (size_t i = 0; i < values.size(); ++i) {
      if (i % divide_up(values.size(), kCurveSteps) == 0 || i == best || i + 1 == values.size()) {
        curve.points.push_back({i + 1.0, values[i]});
      }
    }
    const Chart chart{.x_title = "Step",
                      .y_title = metric,
                      .series = {curve, {ChartSeries::Mark::kRing, {{best + 1.0, values[best]}}}},
                      .x_is_whole = true};
    const std::string note = fmt::format("The best {} on unseen rows was {}, at step {} of {}.",
                                         metric, html::number(values[best]), format_count(best + 1),
                                         format_count(values.size()));
    cards += html::card("Learning curve", note, chart.draw());
  }
  return cards;
}

std::string gain_card(const Model& model) {
  if (dynamic_cast<const TreeModel*>(&model.predictor()) == nullptr) return "";
  return html::card("By gain", "Each feature's share of the gain of all splits, in training.",
                    html::bars(model.importances(), true));
}

std::string details_section(const Json& description) {
  html::Facts features;
  const Json listed = description.value("features", Json::array());
  for (size_t i = 0; i < std::min(listed.size(), kListedFeatures); ++i) {
    features.emplace_back(listed[i].value("name", ""), listed[i].value("role", ""));
  }
  if (listed.size() > features.size()) {
    features.emplace_back("…", format_count(listed.size() - features.size()) + " more");
  }
  html::Facts options;
  for (const auto& [name, value] : description["options"].items()) {
    if (!value.empty() && value != "") options.emplace_back(name, plain(value));
  }
  return html::section("Details", "Fingerprint " + plain(description["fingerprint"]) + ".",
                       html::folded("Features", features) +
                           (options.empty() ? "" : html::folded("Options", options)));
}

std::string dependence_note(const Label& label) {
  const std::string what = label.classes.size() == 2   ? "probability of " + quote(label.classes[1])
                           : label.is_classification() ? "probability of each class"
                           : label.is_ranking()        ? "score"
                                                       : "prediction";
  return fmt::format("The mean {} in a sample of the rows, if they all had one value of a column.",
                     what);
}

std::string data_sections(const Model& model, const Dataset& data, const ExplainOptions& options,
                          const Resources& resources) {
  const Label& label = model.predictor().info().label;
  const std::string metric = choose_metric(label, options.metric);
  // It has a budget of its own, so it ends before the sample's begins.
  const std::string metrics = metrics_section(model, data, resources);
  Context context(resources);
  const RowSample sample(context, model, sample_scorer(model.predictor()), data, options);
  const uint64_t all = sample.source().num_rows();
  const std::string origin =
      sample.rows() == all
          ? ""
          : fmt::format("From a random sample of {} of the {} rows, with seed {}.",
                        format_count(sample.rows()), format_count(all), options.seed);
  const Importances ranked = permutation_importances(context, sample, metric, options.seed);
  const std::string shuffled = html::card(
      "By permutation",
      fmt::format("How much worse {} gets when a column is shuffled. {}", metric, origin),
      html::bars(ranked, false));
  return metrics + html::section("Fit", origin, fit_cards(sample) + curve_cards(model)) +
         html::section("Importances", "", shuffled + gain_card(model)) +
         html::section("Partial dependence", dependence_note(label),
                       dependence_cards(sample, ranked), true);
}

}  // namespace

std::string Model::report(const Dataset* data, const std::string& path,
                          const ExplainOptions& options, const Resources& resources) const {
  check_options(options);
  check_options(resources);
  if (!path.empty() && !path.ends_with(".html") && !path.ends_with(".htm")) {
    fail<OptionError>("A report cannot be written to {}. Name a file that ends in .html.",
                      quote(path));
  }
  if (data == nullptr && (!options.metric.empty() || options.sample_rows || options.seed != 0)) {
    fail<OptionError>(
        "metric, sample_rows and seed are for a report on data. Give some, or drop them.");
  }
  std::string file = path;
  const auto files = path.empty() ? nullptr : file_system_for(file, resources.scratch);
  // Opened first, so that a wrong place is known before the work is done.
  const auto output = path.empty() ? nullptr : Output::open(*files, file);
  const Json description = Json::parse(describe());
  const std::string sections =
      data != nullptr
          ? data_sections(*this, *data, options, resources)
          : html::section("Training",
                          "A report on labelled data adds metrics, charts of the fit, importances "
                          "by permutation and partial dependence.",
                          curve_cards(*this) + gain_card(*this));
  std::string page =
      html::page("Model of " + quote(label()), summary_of(*this, description),
                 sections + out_of_bag_section(*this, description) + details_section(description));
  if (output) {
    output->write(page);
    output->commit();
  }
  return page;
}

}  // namespace headrace
