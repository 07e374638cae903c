#include "core/json.h"

#include <charconv>
#include <nlohmann/json.hpp>

namespace headrace {

std::string to_text(const Json& json, int indent) {
  return json.dump(indent, ' ', false, Json::error_handler_t::replace);
}

Json number_or_text(const std::string& text) {
  const auto read = [&](auto& number) {
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
    return error == std::errc() && end == text.data() + text.size();
  };
  if (int64_t whole = 0; read(whole)) return whole;
  if (double real = 0; read(real)) return real;
  return text;
}

}  // namespace headrace
