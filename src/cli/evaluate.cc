#include <fmt/core.h>

#include <cmath>

#include "catalog/catalog.h"
#include "cli/command.h"
#include "core/text.h"
#include "headrace/model.h"

namespace headrace::cli {
namespace {

void evaluate(const Arguments& arguments) {
  const auto options = arguments.options<EvaluateOptions>();
  const Resources resources = arguments.resources();
  const Model model = load_model_within(arguments.operands.front(), resources);
  const Dataset data(std::vector(arguments.operands.begin() + 1, arguments.operands.end()),
                     arguments.options<ReadOptions>());
  auto metrics = model.evaluate(data, options, resources);
  const auto rows = static_cast<uint64_t>(metrics.extract("rows").mapped());

  size_t width = 9;
  for (const auto& [name, value] : metrics) width = std::max(width, name.size());
  Json json = {{"rows", rows}};
  std::string lines = fmt::format("{:<{}} {}\n", "rows", width, format_count(rows));
  for (const auto& [name, value] : metrics) {
    json[name] = value;  // NaN is written as null.
    lines += fmt::format("{:<{}} {}\n", name, width,
                         std::isnan(value) ? "undefined" : fmt::format("{:.6g}", value));
  }
  print(arguments.options<FormatFlags>().json ? to_text(json, 2) + "\n" : lines);
}

}  // namespace

Command evaluate_command() {
  return {.name = "evaluate",
          .summary = "Measure a model on rows that have its label.",
          .operands = {"MODEL", "DATA..."},
          .groups = {{"Flags", describe_options<EvaluateOptions>()},
                     {"Flags", describe_options<FormatFlags>()},
                     {"Reading", describe_options<ReadOptions>()},
                     {"Resources", describe_options<Resources>()}},
          .run = evaluate};
}

}  // namespace headrace::cli
