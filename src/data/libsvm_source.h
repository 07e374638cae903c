// LibSVM files as the columns `label`, `qid` where they have it, and the vector `features`.
#pragma once

#include "data/file_source.h"

namespace headrace {

/// By the first file's name or, if that says nothing, by its first lines.
bool is_libsvm(const FileSet& files);

std::shared_ptr<FormatSource> make_libsvm_source(std::shared_ptr<const FileSet> files);

}  // namespace headrace
