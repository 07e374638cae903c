// Gradients and metrics against their textbook formulas.
#include "model/loss.h"

#include <cmath>

#include "model/metrics.h"
#include "support/checks.h"

namespace headrace::test {
namespace {

constexpr size_t kRows = 1003;

// Scores are multiples of 1/8, so that many tie and no two share a bin of the AUC otherwise.
struct Scored {
  Scored(size_t classes, size_t range) : label{.classes = std::vector<std::string>(classes)} {
    Draws draws(classes);
    scores.resize(label.outputs());
    for (size_t row = 0; row < kRows; ++row) {
      for (auto& output : scores) {
        output.push_back(static_cast<float>(draws.below(16 * range)) / 8 - range);
      }
      const double target = classes == 0 ? draws.between(-3, 3) : draws.below(classes);
      targets.push_back(static_cast<float>(target));
      weights.push_back(row % 9 == 0 ? 0 : static_cast<float>(draws.between(0, 1)));
    }
    for (const auto& output : scores) pointers.push_back(output.data());
  }

  ScoredRows rows() const { return {kRows, pointers, targets.data(), weights.data()}; }

  // Without its weight, and with one score moved.
  long double loss(size_t row, size_t output = 0, long double shift = 0) const {
    std::vector<long double> moved(scores.size());
    for (size_t k = 0; k < scores.size(); ++k) moved[k] = scores[k][row];
    moved[output] += shift;
    if (!label.is_classification()) return std::pow(moved[0] - targets[row], 2) / 2;
    if (moved.size() == 1) moved.insert(moved.begin(), 0);
    long double sum = 0;
    for (const long double score : moved) sum += std::exp(score);
    return std::log(sum) - moved[static_cast<size_t>(targets[row])];
  }

  std::map<std::string, double> evaluate(const uint8_t* chosen = nullptr) const {
    Context context({2, "1GiB", "", true});
    Evaluator evaluator(context, label, metrics_for(label), 16);
    evaluator.add(0, rows(), nullptr);
    evaluator.finish();  // Which must leave nothing behind.
    evaluator.add(1, rows(), chosen);
    return evaluator.finish();
  }

  Label label;
  std::vector<std::vector<float>> scores;
  std::vector<const float*> pointers;
  std::vector<float> targets;
  std::vector<float> weights;
};

TEST(Loss, GradientsAreItsDerivativesWithTheSameBitsOnEveryInstructionSet) {
  constexpr long double kStep = 1e-3L;
  for (const size_t classes : {0, 2, 3, 7}) {
    for (const size_t range : {4, 200}) {
      const Scored sample(classes, range);
      const auto derivatives = [&] {
        std::vector<float> both(2 * sample.scores.size() * kRows);
        compute_gradients(sample.label, sample.rows(), both.data(), &both[both.size() / 2]);
        return both;
      };
      const auto found = derivatives();
      on_every_simd([&] { EXPECT_TRUE(derivatives() == found); });
      // Friedman's factor damps the trees of a round, which all move at once.
      const double damping = classes > 2 ? classes / (classes - 1.0) : 1;
      for (size_t i = 0; i < found.size() / 2; ++i) {
        const size_t row = i % kRows;
        const long double above = sample.loss(row, i / kRows, kStep);
        const long double below = sample.loss(row, i / kRows, -kStep);
        const auto slope = static_cast<double>((above - below) / (2 * kStep));
        const auto curve =
            static_cast<double>((above + below - 2 * sample.loss(row)) / kStep / kStep);
        ASSERT_NEAR(found[i], sample.weights[row] * slope, 1e-5 * (1 + std::abs(slope)));
        ASSERT_NEAR(found[found.size() / 2 + i], sample.weights[row] * curve * damping, 1e-5);
      }
    }
  }
}

TEST(Loss, InitialScoresPredictEachClassesShare) {
  for (const auto& totals : std::vector<std::vector<double>>{{1, 9}, {2, 0, 5, 3}}) {
    const Label label{.classes = std::vector<std::string>(totals.size())};
    const auto scores = initial_scores(label, totals);
    std::vector<const float*> pointers(scores.size());
    for (size_t k = 0; k < scores.size(); ++k) pointers[k] = &scores[k];
    std::vector<double> shares(totals.size());
    predict_row(label, pointers, 0, shares.data());
    for (size_t k = 0; k < totals.size(); ++k) EXPECT_NEAR(shares[k], totals[k] / 10, 1e-6);
  }
}

TEST(Metrics, MeansAreWeightedAndCoverTheChosenRows) {
  std::vector<uint8_t> chosen(kRows);
  for (size_t row = 0; row < kRows; row += 3) chosen[row] = 1;
  for (const size_t classes : {0, 2, 5}) {
    const Scored sample(classes, 40);
    const auto mean = [&](auto of_row) {
      long double sum = 0;
      long double weight = 0;
      for (size_t row = 0; row < kRows; row += 3) {
        sum += sample.weights[row] * static_cast<long double>(of_row(row));
        weight += sample.weights[row];
      }
      return static_cast<double>(sum / weight);
    };
    const auto values = sample.evaluate(chosen.data());
    EXPECT_EQ(values.at("rows"), 335);
    const double loss = mean([&](size_t row) { return sample.loss(row); });
    if (classes == 0) {
      EXPECT_NEAR(values.at("rmse"), std::sqrt(2 * loss), 1e-10);
      EXPECT_NEAR(values.at("mae"),
                  mean([&](size_t row) { return std::sqrt(2 * sample.loss(row)); }), 1e-10);
      continue;
    }
    const auto is_right = [&](size_t row) {
      size_t best = classes == 2 && sample.scores[0][row] > 0 ? 1 : 0;
      for (size_t k = 0; classes > 2 && k < classes; ++k) {
        if (sample.scores[k][row] > sample.scores[best][row]) best = k;
      }
      return static_cast<float>(best) == sample.targets[row];
    };
    EXPECT_NEAR(values.at("log_loss"), loss, 1e-10);
    EXPECT_NEAR(values.at("accuracy"), mean(is_right), 1e-12);
  }
}

TEST(Metrics, AreasEqualACountOverAllPairs) {
  Scored sample(2, 8);
  std::vector<float>& scores = sample.scores[0];
  for (size_t row = 0; row < kRows; ++row) scores[row] += 3 * sample.targets[row];
  double ordered = 0, pairs = 0, precision = 0, positives = 0;
  for (size_t i = 0; i < kRows; ++i) {
    if (sample.targets[i] == 0 || sample.weights[i] == 0) continue;
    double as_high = 0, rightly_as_high = 0;
    for (size_t j = 0; j < kRows; ++j) {
      const double pair = double{sample.weights[i]} * sample.weights[j] * (1 - sample.targets[j]);
      pairs += pair;
      ordered += scores[i] > scores[j] ? pair : scores[i] == scores[j] ? pair / 2 : 0;
      as_high += scores[j] >= scores[i] ? sample.weights[j] : 0;
      rightly_as_high += scores[j] >= scores[i] ? sample.weights[j] * sample.targets[j] : 0;
    }
    precision += sample.weights[i] * rightly_as_high / as_high;
    positives += sample.weights[i];
  }
  EXPECT_NEAR(sample.evaluate().at("auc"), ordered / pairs, 1e-7);
  EXPECT_NEAR(sample.evaluate().at("pr_auc"), precision / positives, 1e-7);
  sample.targets.assign(kRows, 1);
  EXPECT_TRUE(std::isnan(sample.evaluate().at("auc")));
}

}  // namespace
}  // namespace headrace::test
