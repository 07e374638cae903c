#include "headrace/workflow.h"

#include <algorithm>
#include <cmath>

#include "features/workflow/moments.h"
#include "headrace/error.h"
#include "headrace/gradient_boosted_trees.h"
#include "support/checks.h"
#include "support/tables.h"
#include "support/temp_folder.h"

namespace headrace::test {
namespace {

TEST(Moments, AreTheSameBitsInAnyOrderAndGrouping) {
  Draws draws(1);
  for (const double spread : {0.0, 30.0, 400.0}) {
    std::vector<double> values(2000);
    for (double& x : values) {
      x = std::ldexp(std::round(draws.between(-1e6, 1e6)),
                     static_cast<int>(draws.between(-spread, spread)));
    }
    Moments one_by_one;
    for (const double x : values) one_by_one.add(x);
    std::ranges::sort(values);
    Moments merged;
    for (std::span<const double> rest = values; !rest.empty();) {
      const size_t count = std::min(draws.below(50), rest.size());
      Moments part;
      part.add_all(rest.first(count));
      merged.merge(part);
      rest = rest.subspan(count);
    }
    for (const char* name : {"sum", "mean", "var", "min", "max"}) {
      EXPECT_EQ(merged.statistic(name), one_by_one.statistic(name)) << name << ", " << spread;
    }
  }
}

TEST(Moments, KeepASmallVarianceBesideALargeMean) {
  Moments moments;
  for (int i = 0; i < 3001; ++i) moments.add(1e12 + (i == 0 ? 0 : i % 2 - 0.5));
  EXPECT_EQ(moments.total.mean(), 1e12);
  EXPECT_DOUBLE_EQ(moments.variance(), 0.25);
}

TEST(Workflow, FitSaysWhatItLearnedFromHowManyRows) {
  const Dataset data = to_dataset(
      {{"city", std::vector<std::string>{"a", "b", "a"}}, {"x", std::vector<double>{1, 2, 3}}});
  std::string log;
  TrainResources resources;
  resources.on_message = [&](std::string_view line) { log.append(line).append("\n"); };
  const Graph ids = Graph({"city"}) >> Op{"Categorify", "{}"};
  EXPECT_TRUE(
      Workflow(ids + (Graph({"x"}) >> Op{"Normalize", "{}"})).fit(data, resources).is_fitted());
  EXPECT_TRUE(mentions(log, "on 3 rows. Learned: Categorify of 'city'; Normalize of 'x'."));
  EXPECT_TRUE(Workflow(Graph({"x"}) >> Op{"LogOp", "{}"}).fit(data, resources).is_fitted());
  EXPECT_TRUE(mentions(log, "on 3 rows. It has nothing to learn."));
}

TEST(Workflow, IsFittedStoredAndServedFromCpp) {
  std::vector<std::string> cities;
  std::vector<double> labels;
  for (int i = 0; i < 400; ++i) {
    cities.push_back("city " + std::to_string(i % 8));
    labels.push_back(i % 2);
  }
  const Dataset data = to_dataset({{"city", cities}, {"y", labels}});
  const Graph ids = Graph({"city"}) >> Op{"Categorify", R"({"freq_threshold": 5})"};
  const TempFolder folder;
  Workflow(ids + Graph({"y"})).fit(data, {{.quiet = true}}).save(folder / "workflow");
  const Workflow workflow = Workflow::load(folder / "workflow");
  EXPECT_TRUE(mentions(workflow.describe(), R"("cardinality":11)"));

  workflow.transform(data).to_parquet(folder / "ready", {}, {{.quiet = true}});
  GradientBoostedTreesOptions options;
  options.label = "y";
  options.num_trees = 5;
  const Model model = GradientBoostedTrees(options).train(Dataset(folder / "ready"),
                                                          TrainResources{{.quiet = true}});
  EXPECT_EQ(model.with_workflow(workflow).evaluate(data, {}, {.quiet = true}).at("accuracy"), 1);
  EXPECT_TRUE(refuses<OptionError>("Did you mean 'Categorify'", [&] { ids >> Op{"Categorfy"}; }));
}

}  // namespace
}  // namespace headrace::test
