#include "catalog/catalog.h"
#include "cli/command.h"

namespace headrace::cli {
namespace {

struct ReportFlags {
  std::string output;

  static constexpr auto fields() {
    return std::tuple{detail::Field{"output", &ReportFlags::output, detail::any(),
                                    "The .html file to write. Required."}};
  }
};

void run(const Arguments& arguments) {
  const std::string output = arguments.options<ReportFlags>().output;
  const auto options = arguments.options<ExplainOptions>();
  const Resources resources = arguments.resources();
  const std::vector<std::string>& operands = arguments.operands;
  const Model model = load_model_within(operands[0], resources);
  std::optional<Dataset> data;
  if (operands.size() > 1) {
    data.emplace(std::vector(operands.begin() + 1, operands.end()),
                 arguments.options<ReadOptions>());
  }
  model.report(data ? &*data : nullptr, output, options, resources);
}

}  // namespace

Command report_command() {
  return {.name = "report",
          .summary = "Write an HTML page about a model, and how it does on labelled rows.",
          .operands = {"MODEL", "[DATA...]"},
          .required = {"output"},
          .groups = {{"Flags", describe_options<ReportFlags>()},
                     {"Flags", describe_options<ExplainOptions>()},
                     {"Reading", describe_options<ReadOptions>()},
                     {"Resources", describe_options<Resources>()}},
          .run = run};
}

}  // namespace headrace::cli
