// Names the JSON type without its heavy header, which only source files include.
#pragma once

#include <nlohmann/json_fwd.hpp>
#include <string>

namespace headrace {

using Json = nlohmann::ordered_json;

/// For display: bytes that are not UTF-8 become U+FFFD instead of an error.
std::string to_text(const Json& json, int indent = -1);

/// What is no number stays text, for an option's check to refuse in its own words.
Json number_or_text(const std::string& text);

}  // namespace headrace
