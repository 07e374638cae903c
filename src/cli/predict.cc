#include "catalog/catalog.h"
#include "cli/command.h"
#include "data/writer.h"
#include "headrace/error.h"
#include "headrace/model.h"

namespace headrace::cli {
namespace {

struct PredictFlags {
  std::string output;
  std::vector<std::string> keep;

  static constexpr auto fields() {
    using namespace detail;
    return std::tuple{
        Field{"output", &PredictFlags::output, any(),
              "A .csv or .parquet file to write. By default, CSV goes to stdout."},
        Field{"keep", &PredictFlags::keep, any(), "Columns of DATA to copy to the output."},
    };
  }
};

void predict(const Arguments& arguments) {
  const auto flags = arguments.options<PredictFlags>();
  const Resources resources = arguments.resources();
  TableWriter::check_path(flags.output);
  const Model model = load_model_within(arguments.operands.front(), resources);
  const Dataset data(std::vector(arguments.operands.begin() + 1, arguments.operands.end()),
                     arguments.options<ReadOptions>());
  try {
    model.predict_to_file(data, flags.output, flags.keep, resources);
  } catch (const IoError&) {
    if (flags.output.empty()) end_if_reader_left();
    throw;
  }
}

}  // namespace

Command predict_command() {
  return {.name = "predict",
          .summary = "Write a prediction for each row, in the order of the rows.",
          .operands = {"MODEL", "DATA..."},
          .groups = {{"Flags", describe_options<PredictFlags>()},
                     {"Reading", describe_options<ReadOptions>()},
                     {"Resources", describe_options<Resources>()}},
          .run = predict};
}

}  // namespace headrace::cli
