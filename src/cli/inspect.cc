// The readable form follows the shape of the JSON, so a new key needs no change here.
#include <algorithm>

#include "catalog/catalog.h"
#include "cli/command.h"
#include "core/error.h"
#include "core/text.h"
#include "headrace/dataset.h"

namespace headrace::cli {
namespace {

using Row = std::vector<std::string>;

struct InspectFlags {
  bool importances = false;

  static constexpr auto fields() {
    return std::tuple{detail::Field{"importances", &InspectFlags::importances, detail::any(),
                                    "For a forest, print only each feature's share of the gain."}};
  }
};

std::string cell(const Json& value) {
  if (value.is_null() || value == "" || (value.is_structured() && value.empty())) return "-";
  if (value.is_string()) return printable(value.get<std::string>());
  if (value.is_number_float()) return fmt::format("{:.6g}", value.get<double>());
  if (!value.is_array()) return printable(to_text(value));
  std::string text;
  for (const Json& item : value) text += (text.empty() ? "" : ", ") + cell(item);
  return text;
}

size_t characters(const std::string& text) {
  return std::ranges::count_if(text, [](char byte) { return (byte & 0xC0) != 0x80; });
}

std::string align(const std::vector<Row>& rows, std::string_view indent) {
  // One very long name should not push every line off the screen.
  constexpr size_t kWidest = 40;
  std::vector<size_t> widths(rows.front().size());
  for (const Row& row : rows) {
    for (size_t i = 0; i < row.size(); ++i) {
      widths[i] = std::max(widths[i], std::min(characters(row[i]), kWidest));
    }
  }
  std::string text;
  for (const Row& row : rows) {
    text += indent;
    for (size_t i = 0; i + 1 < row.size(); ++i) {
      text += row[i] + std::string(widths[i] - std::min(widths[i], characters(row[i])) + 2, ' ');
    }
    text += row.back() + "\n";
  }
  return text;
}

bool is_record(const Json& value) { return value.is_object() && !value.empty(); }

std::vector<Row> table_of(const Json& records) {
  Row keys;
  for (const Json& record : records) {
    for (const auto& [key, value] : record.items()) {
      if (std::ranges::find(keys, key) == keys.end()) keys.push_back(key);
    }
  }
  std::vector<Row> rows = {keys};
  for (const Json& record : records) {
    Row& row = rows.emplace_back();
    for (const std::string& key : keys) row.push_back(cell(record.value(key, Json())));
  }
  return rows;
}

std::string render(const Json& object, const std::string& indent) {
  std::vector<Row> plain;
  std::string sections;
  for (const auto& [key, value] : object.items()) {
    const std::string heading = fmt::format("\n{}{}\n", indent, printable(key));
    if (is_record(value)) {
      sections += heading + render(value, indent + "  ");
    } else if (value.is_array() && !value.empty() &&
               std::all_of(value.begin(), value.end(), is_record)) {
      sections += heading + align(table_of(value), indent + "  ");
    } else {
      plain.push_back({printable(key), cell(value)});
    }
  }
  return plain.empty() ? sections : align(plain, indent) + sections;
}

Json importances_of(const Model& model) {
  Json records = Json::array();
  for (const auto& [name, gain] : model.importances()) {
    records.push_back({{"name", name}, {"gain", gain}});
  }
  return {{"importances", records}};
}

Json describe(const Arguments& arguments) {
  const Resources resources = arguments.resources();
  const std::vector<std::string>& paths = arguments.operands;
  const auto options = arguments.options<ReadOptions>();
  if (arguments.options<InspectFlags>().importances) {
    if (paths.size() > 1) fail<OptionError>("--importances is for one model. Name only that.");
    return importances_of(load_model_within(paths[0], resources));
  }
  // Only data can be spread over several paths.
  return paths.size() == 1 ? inspect(paths[0], options, resources)
                           : Json::parse(Dataset(paths, options).describe(resources));
}

void run(const Arguments& arguments) {
  const Json found = describe(arguments);
  print(arguments.options<FormatFlags>().json ? to_text(found, 2) + "\n" : render(found, ""));
}

}  // namespace

Command inspect_command() {
  return {.name = "inspect",
          .summary = "Describe data, a model, a workflow, a checkpoint or embedding tables.",
          .operands = {"PATH..."},
          .groups = {{"Flags", describe_options<FormatFlags>()},
                     {"Flags", describe_options<InspectFlags>()},
                     {"Reading", describe_options<ReadOptions>()},
                     {"Resources", describe_options<Resources>()}},
          .run = run};
}

}  // namespace headrace::cli
