#include "core/error.h"
#include "core/text.h"
#include "forest/export/formats.h"

namespace headrace {

void Model::export_to(const std::string& path, const std::string& format,
                      const Resources& resources) const {
  const std::vector<std::string> formats = {"lightgbm", "onnx"};
  if (format != formats[0] && format != formats[1]) {
    fail<OptionError>("format is {}, but must be one of {}.{}", quote(format), quote_list(formats),
                      suggest(format, formats));
  }
  if (path.empty()) fail<OptionError>("The path to export to is empty. Name a file.");
  const ForestView forest =
      ForestView::of(*this, "can be exported",
                     "Serve it with Headrace, or export the forests of an ensemble one by one.");
  if (workflow_) {
    fail<OptionError>(
        "The model holds a workflow, which format {} cannot hold. Train on the rows that the "
        "workflow gives, export that model, and apply the workflow before it.",
        quote(format));
  }
  Context context(resources);
  std::string file = path;
  FileSystem& files = context.files_for(file);
  const Reservation sending =
      context.budget().reserve(files.is_remote() ? kUploadBytes : 0, "export the model");
  const auto output = Output::open(files, file);
  if (format == "onnx") {
    write_onnx(context, forest, *output);
    output->commit();
  } else {
    const auto table = Output::open(files, file + ".json");
    write_lightgbm(context, forest, *output, *table);
    commit_together(std::array{output.get(), table.get()});
  }
  context.progress().end();
}

}  // namespace headrace
