#include <fmt/core.h>

#include <algorithm>

#include "catalog/catalog.h"
#include "cli/train.h"
#include "runtime/ranks.h"

namespace headrace::cli {
namespace {

std::string cell_of(const Json& value) {
  if (value.is_null()) return "-";
  if (value.is_boolean()) return value.get<bool>() ? "yes" : "no";
  if (value.is_number_float()) return fmt::format("{:.6g}", value.get<double>());
  return value.is_string() ? value.get<std::string>() : to_text(value);
}

std::string in_columns(const Json& table) {
  const Json& trials = table["trials"];
  std::vector<std::string> lines(trials.size() + 1);
  for (const auto& [name, first] : trials[0].items()) {
    std::vector<std::string> cells = {name == "score" ? table["metric"].get<std::string>() : name};
    for (const Json& trial : trials) cells.push_back(cell_of(trial[name]));
    const size_t width = std::ranges::max(cells, {}, &std::string::size).size();
    for (size_t i = 0; i < cells.size(); ++i)
      lines[i] += fmt::format("{}{:>{}}", lines[i].empty() ? "" : "  ", cells[i], width);
  }
  lines[table["best_trial"].get<size_t>() + 1] += "  best";
  std::string text;
  for (const std::string& line : lines) text += line + "\n";
  return text;
}

void tune(const Arguments& arguments) {
  const TrainCall call(arguments);
  const Tuner tuner(make_tunable(call.learner, call.options), arguments.options<TuneOptions>());
  Json table;
  call.run("tune", [&](const Workflow* workflow, const Dataset& data,
                       const Dataset* validation_data, const TrainResources& resources) {
    Tuned tuned = tuner.run(workflow, data, validation_data, resources);
    if (communicator_for(resources.workers, resources.stop)->rank() == 0) table = tuned.table;
    return tuned.model;
  });
  if (table.is_null()) return;
  print(arguments.options<FormatFlags>().json ? to_text(table, 2) + "\n" : in_columns(table));
}

}  // namespace

Command tune_command() {
  Command command = train_command();
  command.name = "tune";
  command.summary = "Search for the best options, save their model and print the trials.";
  command.groups.insert(command.groups.begin() + 1, {{"Flags", describe_options<FormatFlags>()},
                                                     {"Search", describe_options<TuneOptions>()}});
  command.run = tune;
  return command;
}

}  // namespace headrace::cli
