#include "headrace/ensemble.h"

#include "catalog/catalog.h"
#include "cli/command.h"
#include "core/error.h"
#include "core/progress.h"
#include "core/text.h"
#include "data/values.h"

namespace headrace::cli {
namespace {

struct EnsembleFlags {
  std::string output;
  std::vector<std::string> weights;

  static constexpr auto fields() {
    using namespace detail;
    using Self = EnsembleFlags;
    return std::tuple{
        Field{"output", &Self::output, any(), "Folder for the model. Required."},
        Field{"weights", &Self::weights, any(),
              "A number for each model, such as the rows that it has seen. By default all count "
              "alike."}};
  }
};

std::vector<double> numbers_in(const std::vector<std::string>& words) {
  std::vector<double> numbers;
  for (const std::string& word : words) {
    const std::optional<double> number = parse_number(word);
    if (!number)
      fail<OptionError>("weights holds {}, but must hold a number for each model.", quote(word));
    numbers.push_back(*number);
  }
  return numbers;
}

void average(const Arguments& arguments) {
  const auto flags = arguments.options<EnsembleFlags>();
  const Resources resources = arguments.resources();
  const std::vector<double> weights = numbers_in(flags.weights);
  std::vector<Model> models;
  models.reserve(arguments.operands.size());
  for (const std::string& path : arguments.operands)
    models.push_back(load_model_within(path, resources));
  ensemble(models, weights).save(flags.output);
  Progress(resources.quiet, resources.on_message)
      .info(fmt::format("Saved the model in {}.", quote(flags.output)));
}

}  // namespace

Command ensemble_command() {
  return {.name = "ensemble",
          .summary = "Average saved models into one.",
          .operands = {"MODEL..."},
          .required = {"output"},
          .groups = {{"Flags", describe_options<EnsembleFlags>()},
                     {"Resources", describe_options<Resources>()}},
          .run = average};
}

}  // namespace headrace::cli
