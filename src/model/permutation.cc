#include "model/permutation.h"

#include <algorithm>
#include <cmath>

#include "core/random.h"
#include "model/metrics.h"

namespace headrace {
namespace {

constexpr int kScoreBits = 16;

}  // namespace

double sample_ndcg(const RowSample& sample, const float* scores, size_t truncation) {
  GroupRanker ranker({.parameter = static_cast<double>(truncation)});
  std::vector<float> own;
  std::vector<float> targets;
  double sum = 0;
  double groups = 0;
  for (const std::vector<uint32_t>& rows : sample.groups()) {
    own.clear();
    targets.clear();
    for (const uint32_t row : rows) {
      own.push_back(scores[row]);
      targets.push_back(sample.targets()[row]);
    }
    const float* first = own.data();
    if (const auto ndcg = ranker.ndcg({rows.size(), {&first, 1}, targets.data()})) {
      sum += *ndcg;
      ++groups;
    }
  }
  return sum / groups;
}

Importances permutation_importances(Context& context, const RowSample& sample,
                                    const std::string& metric, uint64_t seed) {
  const Label& label = sample.label();
  const std::vector<uint32_t> rows = sample.every_row();
  const auto measure = [&](const SampleScores& scores) {
    if (label.is_ranking()) {
      return sample_ndcg(sample, scores.outputs[0], static_cast<size_t>(label.parameter));
    }
    Evaluator evaluator(context, label, {metric}, kScoreBits);
    evaluator.add(0, {rows.size(), scores.outputs, sample.targets().data()}, nullptr);
    return evaluator.finish().at(metric);
  };
  const double before = measure(sample.score(rows));
  const bool rises = is_better(metric, 1, 0);

  // One order serves all columns, so that none depends on which others there are.
  std::vector<uint32_t> donors = rows;
  shuffle(random_key(seed, Purpose::kRowOrder), std::span(donors));
  const std::vector<InputColumn>& inputs = sample.predictor().inputs();
  std::map<std::string, double> afters;
  context.progress().begin("Shuffling", inputs.size(), "columns");
  for (size_t i = 0; i < inputs.size(); ++i) {
    double& after = afters.try_emplace(inputs[i].name, before).first->second;
    if (inputs[i].is_read) after = measure(sample.score(rows, i, donors));
    context.progress().advance(1);
  }
  context.progress().end();
  Importances found;
  for (const auto& [name, after] : afters)
    found.emplace_back(name, rises ? before - after : after - before);
  std::ranges::sort(found, {}, [](const auto& entry) {
    return std::pair<double, std::string_view>(std::isnan(entry.second) ? 0 : -entry.second,
                                               entry.first);
  });
  return found;
}

}  // namespace headrace
