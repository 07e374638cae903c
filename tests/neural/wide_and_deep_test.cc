#include <thread>

#include "headrace/gradient_boosted_trees.h"
#include "headrace/wide_and_deep.h"
#include "support/checks.h"
#include "support/tables.h"

namespace headrace::test {
namespace {

Dataset make_clicks(size_t rows) {
  Draws draws(1);
  std::vector<std::string> users(rows);
  std::vector<double> prices(rows);
  std::vector<double> clicks(rows);
  for (size_t row = 0; row < rows; ++row) {
    const size_t user = draws.below(200);
    users[row] = "user " + std::to_string(user);
    prices[row] = draws.between(0, 1);
    clicks[row] = prices[row] < (user % 2 == 0 ? 0.2 : 0.8) ? 1 : 0;
  }
  return to_dataset({{"user", users}, {"price", prices}, {"y", clicks}});
}

TrainResources on_threads(int threads) { return {{.threads = threads, .quiet = true}}; }

Model train_network(const Dataset& data, int threads) {
  WideAndDeepOptions options{{.label = "y"}};
  options.crosses = {"price:user"};
  options.hidden_units = {20, 8};
  options.cross_layers = 1;
  options.batch_size = 10'000;
  options.epochs = 12;
  options.learning_rate = 0.02;
  return WideAndDeep(options).train(data, on_threads(threads));
}

TEST(WideAndDeep, LearnsTheSameBitsOnAnyThreads) {
  const Dataset data = make_clicks(20'000);
  const Model model = train_network(data, 1);
  EXPECT_GT(model.evaluate(data).at("auc"), 0.95);
  EXPECT_EQ(model.describe(), train_network(data, 3).describe());
}

TEST(Serving, ThreadsMayMakeAModelsFirstCallsAtOnce) {
  const Dataset data = make_clicks(3000);
  const Dataset few = make_clicks(40);
  GradientBoostedTreesOptions trees{{{.label = "y"}}};
  trees.num_trees = 20;
  for (const Model& model :
       {train_network(data, 2), GradientBoostedTrees(trees).train(data, on_threads(2))}) {
    std::vector<std::vector<double>> answers(4);
    {
      std::vector<std::jthread> threads;
      threads.reserve(answers.size());
      for (auto& own : answers) threads.emplace_back([&] { own = model.predict(few).values; });
    }
    std::vector<double> wanted = model.predict(data, {.quiet = true}).values;
    wanted.resize(80);
    for (const auto& own : answers) EXPECT_EQ(own, wanted);
  }
}

}  // namespace
}  // namespace headrace::test
