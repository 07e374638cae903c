#include "data/loader/state.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "core/error.h"
#include "core/hash.h"
#include "core/text.h"

namespace headrace {
namespace {

// Stands for the order of the rows too. A release that changes it must still give the old one.
constexpr int kVersion = 1;

Json order_of(const LoaderOptions& options) {
  if (!options.shuffle) return {{"shuffle", false}};
  return {{"shuffle", true},
          {"seed", options.seed},
          {"shuffle_buffer", options.shuffle_buffer},
          {"shuffle_pool", options.shuffle_pool},
          {"shuffle_lanes", options.shuffle_lanes}};
}

}  // namespace

std::string encode_state(const LoaderIdentity& identity, LoaderPosition position) {
  Json state = {{"version", kVersion},
                {"epoch", position.epoch},
                {"position", position.rows},
                {"rows", identity.rows},
                {"digest", to_hex(identity.digest)}};
  state.update(order_of(identity.options));
  return to_text(state);
}

LoaderPosition decode_state(const LoaderIdentity& identity, const std::string& text) {
  const Json state = Json::parse(text, nullptr, false);
  const auto count = [&](const char* key) {
    if (state.is_object() && state.value(key, Json()).is_number_unsigned())
      return state[key].get<uint64_t>();
    fail<OptionError>("This is not the state of a loader: it has no whole number for '{}'.", key);
  };
  if (count("version") > kVersion) {
    fail<OptionError>("The state has version {}, and this Headrace reads up to {}. Upgrade it.",
                      count("version"), kVersion);
  }
  constexpr std::string_view kWayOut = "To begin an epoch with this loader instead, use set_epoch.";
  if (count("rows") != identity.rows) {
    fail<DataError>("The state is of a table of {} rows, and this one has {}. {}",
                    format_count(count("rows")), format_count(identity.rows), kWayOut);
  }
  if (state.value("digest", Json()) != to_hex(identity.digest)) {
    fail<DataError>("The state is of a table with other columns or other first rows. {}", kWayOut);
  }
  const Json order = order_of(identity.options);
  for (const auto& [name, value] : order.items()) {
    if (state.value(name, Json()) == value) continue;
    fail<OptionError>("The state is of a loader whose {} was {}, and it is now {}. {}", name,
                      printable(to_text(state.value(name, Json()))), to_text(value), kWayOut);
  }
  return {count("epoch"), count("position")};
}

}  // namespace headrace
