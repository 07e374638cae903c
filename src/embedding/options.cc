#include "embedding/options.h"

#include "core/error.h"
#include "core/options.h"
#include "core/text.h"

namespace headrace {
namespace {

template <size_t kIndex = 1, class Visit>
void for_each_optimizer(Visit visit) {
  if constexpr (kIndex < std::variant_size_v<Optimizer>) {
    visit(std::variant_alternative_t<kIndex, Optimizer>());
    for_each_optimizer<kIndex + 1>(visit);
  }
}

Json optimizer_to_json(const Optimizer& optimizer) {
  Json json;
  for_each_optimizer([&]<class O>(const O&) {
    if (const O* found = std::get_if<O>(&optimizer)) {
      json = {{"name", O::kName}};
      json.update(options_to_json(*found));
    }
  });
  return json;
}

Json flat(const EmbeddingOptions& options) {
  Json json = options_to_json(options);
  const Json optimizer = optimizer_to_json(options.optimizer);
  for (const auto& [name, value] : optimizer.items()) {
    if (name != "learning_rate") json[name == "name" ? "optimizer" : name] = value;
  }
  json.emplace("optimizer", Json());
  return json;
}

}  // namespace

Json table_options_to_json(const EmbeddingOptions& options) {
  Json json = options_to_json(options);
  json["optimizer"] = optimizer_to_json(options.optimizer);
  return json;
}

Optimizer optimizer_from_json(Json json) {
  if (json.is_null()) return {};
  const Json name = json.is_object() ? json.value("name", Json()) : json;
  Optimizer optimizer;
  std::vector<std::string> names;
  for_each_optimizer([&]<class O>(const O&) {
    if (name != names.emplace_back(O::kName) || !json.is_object()) return;
    json.erase("name");
    optimizer = options_from_json<O>(json);
  });
  if (optimizer.index() > 0) return optimizer;
  fail<OptionError>("optimizer is {}, but must be one of {}.", printable(to_text(name)),
                    quote_list(names));
}

EmbeddingOptions table_options_from_json(Json json) {
  const Json optimizer = json.value("optimizer", Json());
  json.erase("optimizer");
  for (Json& value : json) {
    if (value == "") value = nullptr;
  }
  auto options = options_from_json<EmbeddingOptions>(json);
  if (options.dim == 0) fail<OptionError>("dim is not set. Set it to the length of a row.");
  if (options.eviction != EmbeddingOptions().eviction && !options.max_size) {
    fail<OptionError>("eviction is {}, but nothing is evicted without max_size. Set that too.",
                      quote(options.eviction));
  }
  options.optimizer = optimizer_from_json(optimizer);
  return options;
}

EmbeddingOptions checked(const EmbeddingOptions& options) {
  return table_options_from_json(table_options_to_json(options));
}

Json describe_optimizers() {
  Json described = Json::array();
  for_each_optimizer([&]<class O>(const O&) {
    described.push_back(
        {{"name", O::kName}, {"help", O::kHelp}, {"options", describe_options<O>()}});
  });
  return described;
}

std::string differences(const EmbeddingOptions& there, const EmbeddingOptions& here) {
  const Json theirs = flat(there);
  const Json ours = flat(here);
  const auto spell = [](const Json& value) { return value.is_null() ? "unset" : to_text(value); };
  std::string text;
  for (const auto& [name, value] : theirs.items()) {
    if (!ours.contains(name) || ours[name] == value) continue;
    text += fmt::format("{}{} is {} there and {} here", text.empty() ? "" : "; ", name,
                        spell(value), spell(ours[name]));
  }
  return text;
}

double* learning_rate_in(Optimizer& optimizer) {
  double* rate = nullptr;
  for_each_optimizer([&]<class O>(const O&) {
    if (O* found = std::get_if<O>(&optimizer)) rate = &found->learning_rate;
  });
  return rate;
}

}  // namespace headrace
