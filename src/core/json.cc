#include "core/json.h"

#include <nlohmann/json.hpp>

namespace headrace {

std::string to_text(const Json& json, int indent) {
  return json.dump(indent, ' ', false, Json::error_handler_t::replace);
}

}  // namespace headrace
