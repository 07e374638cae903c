// The one loop that makes a job resumable: step, save now and then, and restore after a crash.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include "core/json.h"
#include "headrace/resources.h"
#include "runtime/context.h"
#include "runtime/snapshot.h"

namespace headrace {

constexpr SnapshotKind kCheckpointKind{
    .name = "checkpoint", .version = 1, .keeps_previous = true, .guest = "cache"};

/// Who writes a checkpoint.
enum class Savers : uint8_t {
  /// So it can save after another rank has died, and the others need not see the folder.
  kFirstRank,
  /// The same for state that only grows. A save may list parts that the last one wrote.
  kFirstRankAdding,
  /// For state that is spread over the ranks. A save may list parts that the last one wrote.
  kAllRanks,
};

/// Work that goes in steps, such that saving and restoring between any two changes nothing.
class Resumable {
 public:
  virtual ~Resumable() = default;

  virtual uint64_t steps_done() const = 0;
  virtual bool finished() const = 0;
  virtual void step() = 0;
  /// False if a step has thrown, and left a state that is neither that before it nor that after.
  virtual bool can_save() const { return true; }

  /// The `Savers` save, and all ranks restore.
  virtual void save(SnapshotWriter& writer) const = 0;
  virtual void restore(const Snapshot& snapshot) = 0;
};

/// What progress shows for the steps: "Boosting", 100, "rounds".
struct StepNames {
  std::string activity;
  /// 0 if it is not known. Then the job shows its own progress.
  uint64_t most = 0;
  std::string unit;
  /// The option that sets `most`. It alone may change between runs, and only upwards.
  std::string option;
};

/// Without `resources.checkpoint` it stores nothing, and `run` only steps.
class Checkpoint {
 public:
  /// Locks the folder and finds its newest intact generation. Throws a SnapshotError that names
  /// the differences if that was made by another learner, or with other values for `known_options`:
  /// those that do not depend on the data. One that it lacks counts as its value in `defaults`, so
  /// that a later release can add options.
  Checkpoint(Context& context, const TrainResources& resources, std::string learner,
             const Json& known_options, Json defaults, Savers savers = Savers::kFirstRank);
  ~Checkpoint();

  /// About how many seconds pass between two saves.
  double interval() const;
  /// Where the job may keep what it can compute again. Empty without a local checkpoint folder.
  std::string cache_folder() const;

  /// Restores `job`, and steps it to its end. `data` maps descriptions such as "column 'age'" to
  /// digests. It and `options` must equal those of the earlier run. A stop, a worker's failure,
  /// or a step that runs out of memory or scratch, saves before it throws, if that needs no other
  /// rank.
  void run(Resumable& job, const StepNames& names, const Json& options, const Json& data);

  /// {learner, release, step, finished, options}
  static Json describe(const Snapshot& snapshot);

 private:
  void open(const TrainResources& resources);
  void check_options(const Json& options) const;
  void step(Resumable& job, const Json& data);
  void resume(Resumable& job, const StepNames& names, const Json& data);
  void save(const Resumable& job, const Json& data);
  void save_if_possible(const Resumable& job, const Json& data);

  Context& context_;
  std::string folder_;
  std::optional<double> interval_;
  bool discard_;
  Savers savers_;
  bool is_remote_ = false;
  Reservation uploads_;
  std::unique_ptr<Json> identity_;
  std::unique_ptr<Json> defaults_;
  Communicator alone_;
  Communicator& writers_;
  std::optional<SnapshotWriter> writer_;
  std::optional<Snapshot> found_;
  uint64_t saved_step_ = 0;
  int saves_ = 0;
  double saving_seconds_ = 0;
  double last_saving_seconds_ = 0;
  Stopwatch clock_;
};

}  // namespace headrace
