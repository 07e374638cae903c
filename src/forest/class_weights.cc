#include "forest/class_weights.h"

#include <algorithm>
#include <charconv>
#include <cmath>

#include "core/text.h"
#include "forest/label_totals.h"

namespace headrace {
namespace {

std::optional<double> number_in(const std::string& text) {
  if (text == "true" || text == "True") return 1;
  if (text == "false" || text == "False") return 0;
  double value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc() || end != text.data() + text.size()) return std::nullopt;
  return value;
}

size_t find_class(const Label& label, const std::string& name) {
  auto found = std::ranges::find(label.classes, name);
  if (found == label.classes.end() && label.type != ColumnType::kText && number_in(name))
    found = std::ranges::find(label.classes, number_in(name), number_in);
  if (found == label.classes.end()) {
    fail<OptionError>("class_weights names {}, but the classes of {} are {}.{}", quote(name),
                      quote(label.name), quote_list(label.classes), suggest(name, label.classes));
  }
  return found - label.classes.begin();
}

std::vector<double> given_factors(const Label& label, std::span<const std::string> entries) {
  std::vector<double> factors(label.classes.size(), 1);
  for (const std::string& entry : entries) {
    const auto [name, text] = split_entry("class_weights", entry);
    const double weight = number_in(text).value_or(-1);
    if (!(weight >= 0 && weight <= 1e30)) {
      fail<OptionError>("class_weights gives {} the weight {}, but it must be a number, 0 or more.",
                        quote(name), quote(text));
    }
    factors[find_class(label, name)] = weight;
  }
  return factors;
}

std::vector<double> balancing_factors(const LabelTotals& totals) {
  std::vector<double> factors = totals.sums;
  const double share = totals.weight / static_cast<double>(factors.size());
  for (double& factor : factors) factor = factor > 0 ? share / factor : 1;
  return factors;
}

}  // namespace

void apply_class_weights(Context& context, TrainingData& data,
                         std::span<const std::string> class_weights) {
  if (class_weights.empty()) return;
  if (!data.label.is_classification()) {
    fail<OptionError>("class_weights is set, but the task for {} is {}. Drop it, or use weights.",
                      quote(data.label.name), data.label.task());
  }
  const size_t row_bytes = LabelledRows::scored_row_bytes(0);
  data.make_room(context, Tiler::least_memory(row_bytes));
  Tiler tiler(context, context.budget().available() / 8, row_bytes);
  std::vector<double> factors =
      class_weights.size() == 1 && class_weights[0] == "balanced"
          ? balancing_factors(LabelTotals::of(context, tiler, data.label, data.tables[0]))
          : given_factors(data.label, class_weights);
  // The largest weight stays at most 1.
  int exponent = 0;
  if (std::frexp(std::ranges::max(factors), &exponent) == 0.5) --exponent;
  for (double& factor : factors) factor = std::ldexp(factor, -exponent);
  data.weight_exponent += exponent;
  for (LabelledRows& table : data.tables) {
    auto weights = context.make_store(table.rows() * sizeof(float));
    weights->keep_in_memory(context.budget().available() / 4);
    tiler.run(table.rows(), row_bytes, [&](const Tile& tile) {
      ScoredTile open = table.read(tile, *table.targets, 0);
      const ScoredRows rows = open.rows(0, tile.rows);
      auto* out = reinterpret_cast<float*>(tile.buffer.data());
      for (size_t row = 0; row < tile.rows; ++row) {
        out[row] = static_cast<float>(factors[static_cast<size_t>(rows.targets[row])] *
                                      (rows.weights != nullptr ? rows.weights[row] : 1));
      }
      weights->write(tile.first, tile.rows, out);
    });
    table.weights = std::move(weights);
  }
}

}  // namespace headrace
