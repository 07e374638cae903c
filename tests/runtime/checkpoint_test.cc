#include "runtime/checkpoint.h"

#include <gtest/gtest.h>

#include <nlohmann/json.hpp>

#include "support/simulated_file_system.h"

namespace headrace {
namespace {

struct Counter final : Resumable {
  uint64_t steps_done() const override { return steps; }
  bool finished() const override { return steps == 3; }
  void step() override {
    ++steps;
    ++taken;
  }
  void save(SnapshotWriter& writer) const override {
    writer.append("steps", std::to_string(steps));
  }
  void restore(const Snapshot& snapshot) override {
    if (is_stopped) throw Interrupted("Interrupted.");
    steps = std::stoul(snapshot.read("steps"));
  }

  bool is_stopped = false;
  uint64_t steps = 0;
  uint64_t taken = 0;
};

TEST(Checkpoint, AStopWhileItIsRestoredLeavesItAsItWas) {
  const auto files = std::make_shared<test::SimulatedFileSystem>();
  const auto steps_taken = [&](bool is_stopped) {
    TrainResources resources;
    resources.quiet = true;
    resources.checkpoint = "run";
    Context context(resources, files);
    Counter job;
    job.is_stopped = is_stopped;
    Checkpoint(context, resources, "counter", Json::object(), Json::object())
        .run(job, {"Counting", 3, "steps", "steps"}, Json::object(), Json::object());
    return job.taken;
  };
  EXPECT_EQ(steps_taken(false), 3);
  EXPECT_THROW(steps_taken(true), Interrupted);
  EXPECT_EQ(steps_taken(false), 0);
}

}  // namespace
}  // namespace headrace
