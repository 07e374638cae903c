#pragma once

#include <string>

namespace headrace {

/// The first of the usual places that can be written and is on a real disk. Throws ResourceError.
std::string default_scratch_folder();

}  // namespace headrace
