// The storage layer, for the adapters that keep files of their own.
#include "bindings.h"
#include "call.h"
#include "data/output.h"
#include "storage/file_system.h"
#include "storage/scratch.h"

namespace headrace::python {
namespace {

template <class Use>
auto with_files(nb::handle given, Use use) {
  std::string path = to_bytes(given);
  return without_gil([&] {
    const auto files = file_system_for(path);
    return use(*files, path);
  });
}

const char* name_of(FileInfo::Kind kind) {
  using Kind = FileInfo::Kind;
  return kind == Kind::kMissing ? "" : kind == Kind::kFolder ? "folder" : "file";
}

const char* kind_of(nb::handle path) {
  return name_of(with_files(path, [](auto& files, auto& name) { return files.info(name).kind; }));
}

nb::dict list_folder(nb::handle path) {
  const auto list = [](auto& files, auto& folder) { return files.list_with_info(folder); };
  nb::dict kinds;
  for (const FolderEntry& entry : with_files(path, list))
    kinds[to_str(entry.name)] = name_of(entry.info.kind);
  return kinds;
}

nb::bytes read_file(nb::handle path) {
  return to_python(
      with_files(path, [](auto& files, auto& name) { return read_whole(*files.open(name)); }));
}

void remove_path(nb::handle path) {
  with_files(path, [](auto& files, auto& name) { files.remove(name); });
}

bool is_locked(nb::handle path) {
  return with_files(path, [](auto& files, auto& folder) {
    return files.info(folder).kind == FileInfo::Kind::kFolder && !files.try_lock(folder);
  });
}

class OutputFile {
 public:
  explicit OutputFile(nb::handle given) {
    std::string path = to_bytes(given);
    without_gil([&] {
      files_ = file_system_for(path);
      output_ = Output::open(*files_, path);
    });
  }

  void write(const nb::bytes& bytes) {
    const std::string_view view = view_of(bytes);
    without_gil([&] { output_->write(view); });
  }
  void commit() {
    without_gil([&] { output_->commit(); });
  }

 private:
  std::shared_ptr<FileSystem> files_;
  std::unique_ptr<Output> output_;
};

}  // namespace

void bind_files(nb::module_& module) {
  nb::class_<OutputFile>(module, "OutputFile")
      .def(nb::init<nb::handle>())
      .def("write", &OutputFile::write)
      .def("commit", &OutputFile::commit);
  module.def("kind_of", kind_of);
  module.def("list_folder", list_folder);
  module.def("read_file", read_file);
  module.def("remove_path", remove_path);
  module.def("is_locked", is_locked);
  module.def("default_scratch", [] { return to_python(default_scratch_folder()); });
}

}  // namespace headrace::python
