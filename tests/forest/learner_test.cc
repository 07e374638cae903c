// The whole learner, on a disk that fails and on several ranks.
#include <algorithm>
#include <cmath>
#include <map>

#include "forest/booster.h"
#include "forest/forest.h"
#include "model/learner.h"
#include "runtime/manifest.h"
#include "support/checks.h"
#include "support/simulated_file_system.h"
#include "support/tables.h"
#include "support/temp_folder.h"
#include "support/thread_ranks.h"

#include <nlohmann/json.hpp>

namespace headrace::test {
namespace {

using Files = std::shared_ptr<SimulatedFileSystem>;
using Options = GradientBoostedTreesOptions;

constexpr size_t kFeatures = 4;

// Class "c" and category "late" are only in the last rows, so that one rank alone sees them.
TestTable make_table(size_t rows, uint64_t seed) {
  Draws draws(seed);
  std::vector<double> a, b, time, weight, amount;
  std::vector<std::string> city, answer, kind;
  for (size_t row = 0; row < rows; ++row) {
    const bool late = row > rows / 10 * 9;
    const size_t place = draws.below(12);
    const double x = draws.between(-1, 1);
    a.push_back(draws.below(10) == 0 ? NAN : x);
    b.push_back(draws.between(0, 1));
    time.push_back(static_cast<double>(row));
    weight.push_back(draws.between(0, late ? 40 : 2));
    city.push_back(place == 0 ? "" : late && place < 5 ? "late" : "c" + std::to_string(place));
    amount.push_back(x + static_cast<double>(place % 3) - 1 + draws.between(-1.5, 1.5));
    answer.emplace_back(amount.back() > 0 ? "yes" : "no");
    kind.emplace_back(late && place < 5 ? "c" : amount.back() > 0 ? "a" : "b");
  }
  return {{"a", a},           {"b", b},           {"time", time},     {"city", city},
          {"weight", weight}, {"amount", amount}, {"answer", answer}, {"kind", kind}};
}

Options make_options(const std::string& label, int trees) {
  Options options;
  options.label = label;
  options.features = {"a", "b", "time", "city"};
  options.weights = "weight";
  options.validation_ratio = 0.25;
  options.num_trees = trees;
  options.max_depth = 3;
  options.learning_rate = 0.3;
  options.subsample = 0.7;
  options.colsample_bytree = 0.8;
  options.colsample_bynode = 0.8;
  options.min_examples = 2;
  options.l1 = 0;
  options.l2 = 1;
  options.early_stopping_rounds = 0;
  return options;
}

struct Training {
  Dataset data;
  Options options;
  /// Leaves boosting the least memory that it accepts, so that even a small table spills.
  bool spills = false;
  std::string cache;
  const Dataset* validation = nullptr;
  std::string log;

  Model fit(const Files& files,
            const std::shared_ptr<Communicator>& comm = std::make_shared<Communicator>()) {
    std::optional<Context> context;
    Reservation taken;
    TrainResources resources;
    resources.threads = 1 + comm->rank() % 2;
    resources.memory = comm->rank() == 1 ? "64MiB" : "256MiB";
    resources.cache = cache;
    resources.checkpoint = "run";
    resources.checkpoint_interval = 0;
    resources.on_message = [&](std::string_view line) {
      log.append(line).append("\n");
      if (!spills || !line.starts_with("Validation:")) return;
      Budget& budget = context->budget();
      taken =
          budget.reserve(budget.available() - Booster::least_memory(kFeatures, {}, options), "");
    };
    log.clear();
    context.emplace(resources, files, comm);
    return train_in(*context, GradientBoostedTrees(options), data, validation, resources);
  }

  uint64_t resumed_after() const {
    const std::string words = "Resuming from 'run' after ";
    const size_t at = log.find(words);
    return at == std::string::npos ? 0 : std::stoull(log.substr(at + words.size()));
  }
};

Files new_disk() { return std::make_shared<SimulatedFileSystem>(); }

// Every step is saved, and a generation is begun only after the commit before it has returned.
uint64_t steps_committed(const SimulatedFileSystem& files) {
  const std::string prefix = "create run/";
  uint64_t begun = 1;
  for (const std::string& line : files.trace()) {
    if (!line.starts_with(prefix)) continue;
    if (const auto file = SnapshotFile::parse(line.substr(prefix.size()))) begun = file->generation;
  }
  return begun - 1;
}

void expect_recovery_from_every_fault(Training& job, std::span<const Fault> faults) {
  const Model unbroken = job.fit(new_disk());
  const std::string expected = unbroken.describe();
  const size_t steps = unbroken.history().begin()->second.size();
  for (const Fault fault : faults) {
    for (uint64_t operation = 0, met = 1; met != 0; ++operation) {
      SCOPED_TRACE(fmt::format("fault {} at operation {}", static_cast<int>(fault), operation));
      const Files files = new_disk();
      const Outcome outcome = files->run(operation, fault, operation % 3,
                                         [&] { EXPECT_EQ(job.fit(files).describe(), expected); });
      met = outcome.met_fault ? 1 : 0;
      ASSERT_TRUE(mentions(outcome.error.value_or("simulated"), "simulated"));
      const uint64_t committed = outcome.error ? steps_committed(*files) : steps;
      ASSERT_EQ(job.fit(files).describe(), expected);
      ASSERT_GE(job.resumed_after(), committed);
      if (committed > 0 && fault != Fault::kPowerCut) {
        ASSERT_TRUE(mentions(job.log, "Using the binned data"));
      }
    }
  }
}

TEST(Description, CountsTheBinsOfValuesAndNotThatForMissingOnes) {
  Training job{to_dataset(make_table(1000, 1)), make_options("answer", 1)};
  const Json features = Json::parse(job.fit(new_disk()).describe()).at("features");
  std::map<std::string, int> bins;
  for (const Json& feature : features) bins[feature.at("name")] = feature.at("bins");
  EXPECT_EQ(bins.at("time"), 255);
  EXPECT_EQ(bins.at("city"), 13);  // Twelve categories, and one bin for all others.
}

TEST(Faults, TrainingThatMeetsOneAtAnyOperationResumesToTheUnbrokenModel) {
  Training job{to_dataset(make_table(200, 1)), make_options("answer", 50)};
  job.options.learning_rate = 0.9;
  job.options.early_stopping_rounds = 2;
  const size_t steps = job.fit(new_disk()).history().at("log_loss").size();
  ASSERT_TRUE(steps >= 3 && steps < 10) << steps << " steps: it should stop early";
  expect_recovery_from_every_fault(job, kFaults);
}

TEST(Faults, SoDoesTrainingThatSpillsAndUsesASharedCache) {
  Training job{to_dataset(make_table(6000, 2)), make_options("answer", 2), false, "cache"};
  job.options.metric = "auc";
  const std::string in_memory = job.fit(new_disk()).describe();
  job.spills = true;
  const Files files = new_disk();
  ASSERT_EQ(job.fit(files).describe(), in_memory);
  ASSERT_GT(std::ranges::count(files->trace(), "write (scratch)"), 10);
  ASSERT_GT(std::ranges::count(files->trace(), "read (scratch)"), 10);
  expect_recovery_from_every_fault(job, std::array{Fault::kOneError, Fault::kPowerCut});
}

Options sampled(Options options, double share) {
  options.sampling = "minimal_variance";
  options.subsample = share;
  return options;
}

TEST(Faults, SoDoesTrainingOnASampleThatSpills) {
  Training job{to_dataset(make_table(3000, 2)), sampled(make_options("answer", 2), 0.3)};
  const std::string in_memory = job.fit(new_disk()).describe();
  job.spills = true;
  ASSERT_EQ(job.fit(new_disk()).describe(), in_memory);
  expect_recovery_from_every_fault(job, std::array{Fault::kOneError});
}

// Up to a half the sample is copied. A hair more takes the same rows, and leaves them in place.
TEST(SampleCopy, GivesTheTreesThatGrowingInPlaceDoes) {
  const Dataset data = to_dataset(make_table(9000, 8));
  for (const char* label : {"answer", "kind", "amount"}) {
    for (const char* sampling : {"uniform", "minimal_variance"}) {
      const auto predictions = [&](double share) {
        Options options = make_options(label, 6);
        options.sampling = sampling;
        options.subsample = share;
        return Training{data, options}
            .fit(new_disk())
            .predict(data, {1, "256MiB", "", true})
            .values;
      };
      EXPECT_TRUE(predictions(0.5) == predictions(0.5 + 1e-12)) << label << " " << sampling;
      EXPECT_FALSE(predictions(0.5) == predictions(0.6));
    }
  }
}

TEST(Faults, ADamagedFileOfACheckpointOrCacheIsNamedAndCostsOnlyTime) {
  Training job{to_dataset(make_table(200, 3)), make_options("kind", 3)};
  const Files intact = new_disk();
  const std::string expected = job.fit(intact).describe();
  std::vector<std::string> paths;
  for (const std::string& name : intact->list("run")) {
    if (name.find("00000003") != std::string::npos) paths.push_back("run/" + name);
  }
  for (const std::string& name : intact->list("run/cache")) paths.push_back("run/cache/" + name);
  ASSERT_GE(paths.size(), 8U);
  for (const std::string& path : paths) {
    for (const std::string_view harm : {"cut", "flip", "remove"}) {
      SCOPED_TRACE(fmt::format("{} {}", harm, path));
      const Files files = new_disk();
      job.fit(files);
      std::string bytes = files->contents(path);
      bytes[bytes.size() / 2] ^= 4;
      files->put(path, harm == "cut" ? bytes.substr(0, bytes.size() / 2) : bytes);
      if (harm == "remove") files->remove(path);
      EXPECT_EQ(job.fit(files).describe(), expected);
      EXPECT_EQ(job.resumed_after(), path.starts_with("run/cache") ? 3U : 2U);
      const bool never_committed = harm == "remove" && path.find("manifest") != std::string::npos;
      EXPECT_TRUE(never_committed || mentions(job.log, path)) << job.log;
    }
  }
}

Model load_from(FileSystem& files) {
  const auto snapshot = Snapshot::open(files, "model", kModelKind);
  if (!snapshot) throw std::logic_error("No model is intact.");
  return Model(Forest::load(ModelInfo::load(*snapshot), *snapshot, [](size_t) {}));
}

TEST(Faults, SavingOverAModelLeavesTheOldOneOrTheNew) {
  const Dataset data = to_dataset(make_table(200, 4));
  const Model old_model = Training{data, make_options("amount", 2)}.fit(new_disk());
  const Model new_model = Training{data, make_options("kind", 3)}.fit(new_disk());
  for (const Fault fault : kFaults) {
    for (uint64_t trial = 0, met = 1; met != 0; ++trial) {
      SimulatedFileSystem files;
      save_model(old_model, files, "model");
      const Outcome outcome =
          files.run(trial / 3, fault, trial % 3, [&] { save_model(new_model, files, "model"); });
      met = outcome.met_fault ? 1 : 0;
      const std::string found = load_from(files).describe();
      ASSERT_TRUE(found == new_model.describe() || (outcome.error && found == old_model.describe()))
          << "fault " << static_cast<int>(fault) << " in trial " << trial;
    }
  }
}

void garble(std::string& bytes, Draws& draws) {
  for (size_t changes = 1 + draws.below(3); changes > 0 && !bytes.empty(); --changes) {
    // Counts and names come first in a part, and do the most harm.
    const size_t at = draws.below(draws.below(2) == 0 ? bytes.size() : 80) % bytes.size();
    const size_t run = std::min(1 + draws.below(8), bytes.size() - at);
    const size_t choice = draws.below(8);
    if (choice == 0) bytes.erase(at, run);
    if (choice == 1) bytes.replace(at, run, run, '\xFF');
    if (choice == 2) bytes.replace(at, run, run, '\0');
    if (choice == 3) bytes[at] = static_cast<char>(draws.below(4));
    if (choice > 3) bytes[at] = static_cast<char>(bytes[at] ^ 1 << draws.below(8));
  }
}

TEST(Faults, AModelOfGarbageUnderValidChecksumsIsRefusedOrUsable) {
  const Dataset data = to_dataset(make_table(100, 5));
  SimulatedFileSystem source;
  save_model(Training{data, make_options("kind", 2)}.fit(new_disk()), source, "model");
  const Snapshot intact = *Snapshot::open(source, "model", kModelKind);
  const std::array<std::string, 4> parts = {"label", "history", "features", "trees"};
  int refused = 0;
  int used = 0;
  for (uint64_t seed = 0; seed < 2000; ++seed) {
    SCOPED_TRACE(seed);
    Draws draws(seed);
    SimulatedFileSystem files;
    Communicator alone;
    SnapshotWriter writer(files, alone, "model", kModelKind);
    for (const std::string& part : parts) {
      std::string bytes = intact.read(part);
      if (part == parts[seed % parts.size()]) garble(bytes, draws);
      writer.append(part, bytes);
    }
    writer.commit(intact.meta());
    try {
      const Model model = load_from(files);
      EXPECT_TRUE(Json::accept(model.describe()));
      const Predictions predictions = model.predict(data, {1, "256MiB", "", true});
      ASSERT_EQ(predictions.values.size(), 100 * predictions.width);
      ++used;
    } catch (const SnapshotError&) {
      ++refused;
    } catch (const DataError&) {
      ++used;  // A feature has a new name or role, which the table cannot serve.
    }
  }
  EXPECT_GT(refused, 200);
  EXPECT_GT(used, 200);
}

class Ranks : public testing::Test {
 protected:
  Ranks() {
    // Three pieces, so that two of five ranks have none.
    write_parquet(make_table(3000, 6), folder / "train.parquet", 0, 3000, 1100);
    write_parquet(make_table(500, 7), folder / "valid.parquet", 0, 500, 300);
  }

  // Checks that every rank has the same model, and keeps the first one's log.
  std::string fit(int ranks, const Options& options, const Files& files = new_disk()) {
    std::vector<std::string> models(ranks);
    run_ranks(ranks, [&](const std::shared_ptr<Communicator>& comm) {
      const Dataset validation(folder / "valid.parquet");
      Training job{Dataset(folder / "train.parquet"), options, false, cache,
                   options.validation_ratio ? nullptr : &validation};
      models[comm->rank()] = job.fit(files, comm).describe();
      if (cache.empty() && ranks > 1) {
        EXPECT_EQ(job.data.source().pieces().size(), 3U);
      }
      if (comm->rank() == 0) log = job.log;
    });
    for (const std::string& model : models) EXPECT_EQ(model, models[0]);
    return models[0];
  }

  TempFolder folder;
  std::string cache;
  std::string log;
};

TEST_F(Ranks, AnyNumberGivesTheModelOfOne) {
  std::vector cases = {make_options("answer", 5), make_options("kind", 4),
                       make_options("amount", 5), make_options("answer", 30),
                       make_options("kind", 3),   sampled(make_options("kind", 4), 0.2)};
  cases[0].metric = "auc";
  cases[1].validation_ratio.reset();
  cases[2].validation_time = "time";
  cases[2].max_depth = 8;
  cases[3].learning_rate = 1;
  cases[3].early_stopping_rounds = 2;
  cases[4].validation_group = "city";
  for (const Options& options : cases) {
    const std::string expected = fit(1, options);
    for (const int ranks : {2, 3, 5}) EXPECT_EQ(fit(ranks, options), expected) << ranks;
  }
}

// The late rows weigh most, so the last rank has far more than its share of the sample.
TEST_F(Ranks, ASampleThatOutgrowsOneOfThemGivesTheModelOfOne) {
  write_parquet(make_table(90'000, 6), folder / "train.parquet", 0, 90'000, 30'000);
  Options options = sampled(make_options("amount", 3), 0.1);
  options.validation_ratio = 0;
  EXPECT_EQ(fit(3, options), fit(1, options));
}

TEST_F(Ranks, ACheckpointGoesOnWithAnotherNumber) {
  const Files files = new_disk();
  int trees = 2;
  fit(3, make_options("kind", trees), files);
  for (const int ranks : {5, 1, 2}) {
    trees += 2;
    const std::string expected = fit(1, make_options("kind", trees));
    EXPECT_EQ(fit(ranks, make_options("kind", trees), files), expected);
    EXPECT_TRUE(mentions(log, fmt::format("after {} of {} rounds.", trees - 2, trees)));
  }
}

TEST_F(Ranks, EachKeepsItsRowsInASharedCache) {
  const std::string expected = fit(1, make_options("amount", 4));
  const Files files = new_disk();
  cache = "cache";
  fit(5, make_options("amount", 2), files);
  EXPECT_EQ(fit(5, make_options("amount", 4), files), expected);
  EXPECT_TRUE(mentions(log, "Using the binned data"));
}

}  // namespace
}  // namespace headrace::test
