#include "catalog/catalog.h"
#include "cli/command.h"
#include "core/error.h"
#include "core/text.h"

namespace headrace::cli {
namespace {

struct ExportFlags {
  std::string format;
  std::string output;

  static constexpr auto fields() {
    using namespace detail;
    return std::tuple{
        Field{"format", &ExportFlags::format, one_of("lightgbm|onnx"), "What to write. Required."},
        Field{"output", &ExportFlags::output, any(),
              "The file to write. Required. LightGBM's category codes go beside it, under the same "
              "name with .json added."},
    };
  }
};

void run(const Arguments& arguments) {
  const auto flags = arguments.options<ExportFlags>();
  const Resources resources = arguments.resources();
  if (arguments.operands.size() > 1) {
    fail<OptionError>("export takes one MODEL, but {} follows it. See 'headrace export --help'.",
                      quote(arguments.operands[1]));
  }
  load_model_within(arguments.operands[0], resources)
      .export_to(flags.output, flags.format, resources);
}

}  // namespace

Command export_command() {
  return {.name = "export",
          .summary = "Write a forest as LightGBM's text or as ONNX.",
          .operands = {"MODEL"},
          .required = {"format", "output"},
          .groups = {{"Flags", describe_options<ExportFlags>()},
                     {"Resources", describe_options<Resources>()}},
          .run = run};
}

}  // namespace headrace::cli
