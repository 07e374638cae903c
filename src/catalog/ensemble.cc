// Which models may be averaged, and the label that they have together.
#include "headrace/ensemble.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <nlohmann/json.hpp>

#include "catalog/ensemble_model.h"
#include "core/text.h"

namespace headrace {
namespace {

const Label& label_of(const Model& model) { return model.predictor().info().label; }

bool is_number(ColumnType type) {
  return type == ColumnType::kInteger || type == ColumnType::kFloat;
}

std::string workflow_of(const Model& model) {
  if (!model.workflow()) return "no workflow";
  return fmt::format("workflow {}",
                     Json::parse(model.workflow()->describe())["fingerprint"].get<std::string>());
}

// `number` counts from 1.
void check_agrees(const Model& first, const Model& model, size_t number) {
  const auto compare = [&](std::string_view verb, const std::string& own, const std::string& usual,
                           std::string_view way_out) {
    if (own == usual) return;
    fail<OptionError>("Model {0} {1} {2}, but model 1 {1} {3}. {4}", number, verb, own, usual,
                      way_out);
  };
  const Label& own = label_of(model);
  const Label& usual = label_of(first);
  compare("has label", quote(own.name), quote(usual.name), "Average models of one label.");
  compare("is for", own.task(), usual.task(), "Train them with the same task.");
  compare("ranks within", quote(own.group), quote(usual.group), "Train them with the same group.");
  if (own.is_ranking()) {
    compare("has ndcg_truncation", fmt::format("{}", own.parameter),
            fmt::format("{}", usual.parameter), "Train them with the same.");
  }
  if (!is_number(own.type) || !is_number(usual.type)) {
    compare("has classes of type", std::string(to_string(own.type)),
            std::string(to_string(usual.type)), "Give the label one type in all the data.");
  }
  compare("has", workflow_of(model), workflow_of(first),
          "Fit one workflow, and train all of them on what it gives.");
}

// They add up to 1.
std::vector<double> shares_of(std::vector<double> weights, size_t models) {
  if (weights.empty()) weights.assign(models, 1);
  if (weights.size() != models) {
    fail<OptionError>("weights has {} numbers, but needs one for each of the {} models.",
                      weights.size(), models);
  }
  double sum = 0;
  for (const double weight : weights) {
    if (!(weight >= 0)) fail<OptionError>("A weight is {}, but must be 0 or more.", weight);
    sum += weight;
  }
  if (!std::isnormal(sum))
    fail<OptionError>("The weights add up to {}, but need a finite sum above 0.", sum);
  for (double& weight : weights) weight /= sum;
  return weights;
}

// Integers that one double stands for differ in the second.
std::pair<double, int64_t> value_of(const std::string& text) {
  std::pair<double, int64_t> value;
  std::from_chars(text.data(), text.data() + text.size(), value.first);
  std::from_chars(text.data(), text.data() + text.size(), value.second);
  return value;
}

void unite_classes(std::span<const EnsembleMember> members, Label& label) {
  std::vector<std::string>& classes = label.classes;
  for (const EnsembleMember& member : members) {
    const Label& own = member.label();
    if (own.type == ColumnType::kFloat) label.type = own.type;
    classes.insert(classes.end(), own.classes.begin(), own.classes.end());
  }
  std::ranges::sort(classes);
  classes.erase(std::ranges::unique(classes).begin(), classes.end());
  if (is_number(label.type)) std::ranges::stable_sort(classes, {}, value_of);
  if (classes.size() <= kMostDistinct) return;
  fail<OptionError>("The models have {} classes together, and the limit is {}. Merge rare ones.",
                    format_count(classes.size()), format_count(kMostDistinct));
}

Label common_label(std::span<const EnsembleMember> members) {
  Label label = members[0].label();
  unite_classes(members, label);
  label.offset = 0;
  for (const EnsembleMember& member : members) {
    const Label& own = member.label();
    label.offset += member.weight * own.offset;
    // A mean over different losses is measured as any other number.
    if (!label.is_ranking() &&
        (own.objective != label.objective || own.parameter != label.parameter)) {
      label.objective = Objective::kUsual;
      label.parameter = 0;
    }
  }
  return label;
}

}  // namespace

Model ensemble(const std::vector<Model>& models, const std::vector<double>& weights) {
  if (models.empty()) fail<OptionError>("The list of models is empty. Name at least one.");
  const DefaultFloatMode float_mode;
  const std::vector<double> shares = shares_of(weights, models.size());
  std::vector<EnsembleMember> members;
  for (size_t i = 0; i < models.size(); ++i) {
    check_agrees(models[0], models[i], i + 1);
    if (shares[i] == 0) continue;
    const auto* nested = dynamic_cast<const EnsembleModel*>(&models[i].predictor());
    if (nested == nullptr) {
      members.push_back({models[i], shares[i]});
      continue;
    }
    for (const EnsembleMember& member : nested->members())
      members.push_back({member.model, shares[i] * member.weight});
  }
  ModelInfo info{.learner = std::string(kEnsembleName),
                 .options = std::make_shared<Json>(Json::object()),
                 .label = common_label(members)};
  for (const EnsembleMember& member : members) info.rows += member.predictor().info().rows;
  const Model model(std::make_shared<EnsembleModel>(std::move(info), std::move(members)));
  const std::optional<Workflow>& workflow = models[0].workflow();
  return workflow ? model.with_workflow(*workflow) : model;
}

}  // namespace headrace
