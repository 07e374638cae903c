#include "model/tuning.h"

#include <gtest/gtest.h>

#include <atomic>

#include "catalog/catalog.h"
#include "data/forwarding_source.h"
#include "support/tables.h"

namespace headrace {
namespace {

class CountingSource final : public ForwardingSource {
 public:
  explicit CountingSource(Dataset data) : data_(std::move(data)) {}

  uint64_t fingerprint() override { return inner().fingerprint(); }
  std::unique_ptr<BatchReader> read_using(
      size_t piece, std::span<const ColumnRequest> columns,
      const std::shared_ptr<RecyclingPool>& pool) const override {
    ++reads;
    return inner().read_using(piece, columns, pool);
  }

  mutable std::atomic<int> reads = 0;

 private:
  Source& inner() const override { return data_.source(); }

  Dataset data_;
};

// Calls `work` with a table in memory and no folder, and counts reads after the line `first`.
void expect_no_read_after(std::string_view first,
                          const std::function<void(const Dataset&, const TrainResources&)>& work) {
  std::vector<double> x;
  std::vector<double> y;
  for (int row = 0; row < 2000; ++row) {
    x.push_back(row % 97);
    y.push_back(row % 97 + row % 13);
  }
  const auto source = std::make_shared<CountingSource>(test::to_dataset({{"x", x}, {"y", y}}));
  int reads_until_then = 0;
  TrainResources resources;
  resources.on_message = [&](std::string_view line) {
    if (line.starts_with(first)) reads_until_then = source->reads;
  };
  work(Dataset(source), resources);
  EXPECT_GT(reads_until_then, 0);
  EXPECT_EQ(source->reads, reads_until_then);
}

TEST(Tuning, TrialsAndFoldsShareOneBinnedCopyOfAFrame) {
  for (const char* name : {"gbt", "random-forest"}) {
    const TunableLearner learner = make_tunable(name, {{"label", "y"}, {"num_trees", 3}});
    expect_no_read_after("Trial 0", [&](const Dataset& data, const TrainResources& resources) {
      const Tuned tuned = Tuner(learner, {.trials = 3}).run(nullptr, data, nullptr, resources);
      EXPECT_EQ(tuned.table["trials"].size(), 3U);
    });
    expect_no_read_after("Fold 0", [&](const Dataset& data, const TrainResources& resources) {
      EXPECT_EQ(cross_validate(learner, 3, data, resources)["folds"].size(), 3U);
    });
  }
}

}  // namespace
}  // namespace headrace
