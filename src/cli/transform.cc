#include "cli/command.h"
#include "headrace/workflow.h"

namespace headrace::cli {
namespace {

struct TransformFlags {
  std::string output;

  static constexpr auto fields() {
    return std::tuple{detail::Field{
        "output", &TransformFlags::output, detail::any(),
        "Folder for the Parquet files. Required. It appears once all of them are written."}};
  }
};

void transform(const Arguments& arguments) {
  const auto options = arguments.options<WriteOptions>();
  const auto resources = arguments.resources<WriteResources>();
  if (runs_on_workers("transform", arguments, resources.workers)) return;
  const Workflow workflow = Workflow::load(arguments.operands.front());
  const Dataset data(std::vector(arguments.operands.begin() + 1, arguments.operands.end()),
                     arguments.options<ReadOptions>());
  workflow.transform(data, {}, resources)
      .to_parquet(arguments.options<TransformFlags>().output, options, resources);
}

}  // namespace

Command transform_command() {
  return {.name = "transform",
          .summary = "Apply a saved workflow, and write Parquet. After a crash it goes on.",
          .operands = {"WORKFLOW", "DATA..."},
          .required = {"output"},
          .groups = {{"Flags", describe_options<TransformFlags>()},
                     {"Writing", describe_options<WriteOptions>()},
                     {"Reading", describe_options<ReadOptions>()},
                     {"Resources", describe_options<WriteResources>()}},
          .run = transform};
}

}  // namespace headrace::cli
