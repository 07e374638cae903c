#include "cli/command.h"
#include "headrace/workflow.h"

namespace headrace::cli {
namespace {

struct TransformFlags {
  std::string output;
  std::vector<std::string> remove_inputs;

  static constexpr auto fields() {
    using namespace detail;
    using Self = TransformFlags;
    return std::tuple{
        Field{"output", &Self::output, any(),
              "Folder for the Parquet files. Required. It appears once all of them are written."},
        Field{"remove_inputs", &Self::remove_inputs, any(),
              "Leave out what needs these columns, such as the label."}};
  }
};

void transform(const Arguments& arguments) {
  const auto options = arguments.options<WriteOptions>();
  const auto resources = arguments.resources<WriteResources>();
  if (runs_on_workers("transform", arguments, resources.workers)) return;
  const auto flags = arguments.options<TransformFlags>();
  const Workflow workflow =
      Workflow::load(arguments.operands.front()).without_inputs(flags.remove_inputs);
  const Dataset data(std::vector(arguments.operands.begin() + 1, arguments.operands.end()),
                     arguments.options<ReadOptions>());
  workflow.transform(data, {}, resources).to_parquet(flags.output, options, resources);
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
