#include "runtime/checkpoint.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "core/error.h"
#include "core/text.h"
#include "runtime/ranks.h"

namespace headrace {
namespace {

constexpr double kDefaultInterval = 30;
// By default a large model is saved less often, so that saving takes at most 2% of the time.
constexpr double kWorkPerSaving = 50;

constexpr std::string_view kWayOut =
    "Undo the change, name another checkpoint folder, or set "
    "discard_checkpoint to start again.";

// The first few members that differ between two objects, each in the words of `describe`.
template <class Describe>
std::string differences(const Json& before, const Json& now, Describe describe) {
  using Members = std::map<std::string, Json>;
  const auto old_members = before.get<Members>();
  auto members = now.get<Members>();
  for (const auto& member : old_members) members.try_emplace(member.first);
  std::string text;
  int count = 0;
  for (const auto& [name, value] : members) {
    const auto found = old_members.find(name);
    const Json old_value = found == old_members.end() ? Json() : found->second;
    if (old_value == value || ++count > 5) continue;
    text += (count > 1 ? ", " : "") + describe(name, old_value, value);
  }
  return count > 5 ? fmt::format("{}, and {} more", text, count - 5) : text;
}

std::string describe_option(const std::string& name, const Json& before, const Json& now) {
  const auto show = [](const Json& value) {
    return value.is_null() || value == "" ? "unset" : printable(to_text(value));
  };
  return fmt::format("{} was {} and is now {}", name, show(before), show(now));
}

std::string describe_data(const std::string& name, const Json& before, const Json& now) {
  if (before.is_number() && now.is_number()) return describe_option(name, before, now);
  return name + (before.is_null() ? " is new" : now.is_null() ? " is gone" : " has changed");
}

void check_shape(const Json& meta, const std::string& folder) {
  if (!meta.is_object() || !meta.value("options", Json()).is_object() ||
      !meta.value("data", Json()).is_object() || !meta.value("step", Json()).is_number_unsigned()) {
    fail<SnapshotError>("{} is not a valid checkpoint. Set discard_checkpoint to start again.",
                        quote(folder));
  }
}

}  // namespace

Checkpoint::Checkpoint(Context& context, const TrainResources& resources, std::string learner,
                       const Json& known_options, Json defaults, Savers savers)
    : context_(context),
      folder_(resources.checkpoint),
      interval_(resources.checkpoint_interval),
      discard_(resources.discard_checkpoint),
      savers_(savers),
      identity_(std::make_unique<Json>(
          Json{{"learner", std::move(learner)}, {"release", HEADRACE_VERSION}})),
      defaults_(std::make_unique<Json>(std::move(defaults))),
      writers_(savers == Savers::kAllRanks ? context.comm() : alone_) {
  if (savers == Savers::kAllRanks) {
    check_ranks_agree(writers_, {{"whether there is a checkpoint", !folder_.empty()}});
    if (!folder_.empty()) open(resources);
    check_ranks_agree(writers_, {{"the last checkpoint", found_ ? found_->generation() : 0}});
  } else {
    if (!folder_.empty() && context.comm().rank() == 0) open(resources);
    found_ =
        Snapshot::share(std::move(found_), context.comm(), [&] { return context.scratch_file(); });
  }
  if (!found_) return;
  check_shape(found_->meta(), folder_);
  check_options(known_options);
}

void Checkpoint::open(const TrainResources& resources) {
  FileSystem& files = context_.files_for(folder_);
  is_remote_ = files.is_remote();
  if (is_remote_) uploads_ = context_.budget().reserve(kUploadBytes, "send checkpoints");
  for (const auto& [option, folder] :
       {std::pair{"cache", resources.cache}, {"scratch", resources.scratch}}) {
    if (!is_within(folder, folder_)) continue;
    fail<OptionError>("{} is {}, which lies in checkpoint {}. Name a folder beside it.", option,
                      quote(folder), quote(folder_));
  }
  SnapshotKind kind = kCheckpointKind;
  kind.shares_parts = savers_ != Savers::kFirstRank;
  writer_.emplace(files, writers_, folder_, kind);
  writer_->check_folder_is_seen();
  if (discard_) return;
  bool damaged = false;
  const auto on_damage = [&](const std::string& damage) {
    damaged = true;
    if (writers_.rank() == 0) context_.progress().warn(damage);
  };
  found_ =
      Snapshot::open(files, folder_, kCheckpointKind, {on_damage, [&] { context_.check_stop(); }});
  if (damaged && writers_.rank() == 0) {
    context_.progress().warn(found_ ? "Using an earlier checkpoint, which is intact."
                                    : "No checkpoint is intact, so the run starts again.");
  }
}

void Checkpoint::check_options(const Json& options) const {
  if (!found_) return;
  const Json& meta = found_->meta();
  Json before = Json::object();
  for (const auto& [name, value] : options.items()) {
    before[name] = meta["options"].value(name, defaults_->value(name, Json()));
  }
  const Json& identity = *identity_;
  const std::string changed =
      meta.value("learner", Json()) != identity["learner"]
          ? describe_option("learner", meta.value("learner", Json()), identity["learner"])
          : differences(before, options, describe_option);
  if (!changed.empty()) {
    fail<SnapshotError>("The checkpoint in {} was made with other options: {}. {}", quote(folder_),
                        changed, kWayOut);
  }
}

Checkpoint::~Checkpoint() = default;

double Checkpoint::interval() const {
  return interval_.value_or(std::max(kDefaultInterval, kWorkPerSaving * last_saving_seconds_));
}

std::string Checkpoint::cache_folder() const {
  return folder_.empty() || is_remote_ ? "" : join_path(folder_, kCheckpointKind.guest);
}

void Checkpoint::resume(Resumable& job, const StepNames& names, const Json& data) {
  // Only now, so that a call with bad input has discarded nothing.
  if (writer_ && discard_) writer_->clear();
  if (!found_) return;
  const Json& meta = found_->meta();
  if (const auto changed = differences(meta["data"], data, describe_data); !changed.empty()) {
    fail<SnapshotError>("The checkpoint in {} was made from other data: {}. {}", quote(folder_),
                        changed, kWayOut);
  }
  check_options((*identity_)["options"]);
  saved_step_ = meta["step"];
  if (names.most > 0 && saved_step_ > names.most) {
    fail<SnapshotError>("The checkpoint in {} already has {} {}, but {} is {}. {}", quote(folder_),
                        saved_step_, names.unit, names.option, names.most, kWayOut);
  }
  if (const Json release = meta.value("release", Json()); release != HEADRACE_VERSION) {
    context_.progress().warn(fmt::format(
        "The checkpoint in {} is from Headrace {}, so the model may differ from that of an "
        "unbroken run.",
        quote(folder_), printable(to_text(release))));
  }
  job.restore(*found_);
  if (writer_) writer_->follow(*found_);
  found_.reset();
  const std::string of_most = names.most > 0 ? fmt::format(" of {}", names.most) : "";
  context_.progress().info(fmt::format("Resuming from {} after {}{} {}.", quote(folder_),
                                       saved_step_, of_most, names.unit));
}

void Checkpoint::save(const Resumable& job, const Json& data) {
  if (!writer_ || job.steps_done() == saved_step_) return;
  const Stopwatch clock;
  Json meta = {{"step", job.steps_done()}, {"finished", job.finished()}};
  meta.update(*identity_);
  meta["data"] = data;
  job.save(*writer_);
  writer_->commit(meta);
  saved_step_ = job.steps_done();
  ++saves_;
  last_saving_seconds_ = clock.seconds();
  saving_seconds_ += last_saving_seconds_;
}

void Checkpoint::save_if_possible(const Resumable& job, const Json& data) {
  // A job that was stopped while it was restored has less than the checkpoint.
  if (!found_ && writers_.size() == 1 && job.can_save()) save(job, data);
}

void Checkpoint::step(Resumable& job, const Json& data) try {
  context_.check_stop();
  job.step();
} catch (const ResourceError&) {
  try {
    save_if_possible(job, data);
  } catch (const Error& error) {
    context_.progress().warn(fmt::format("The last steps were not saved. {}", error.what()));
  }
  throw;
}

void Checkpoint::run(Resumable& job, const StepNames& names, const Json& options,
                     const Json& data) {
  (*identity_)["options"] = options;
  Progress& progress = context_.progress();
  const Communicator& comm = context_.comm();
  const uint64_t sent_before = comm.bytes_sent();
  try {
    resume(job, names, data);
    if (names.most > 0) progress.begin(names.activity, names.most, names.unit, job.steps_done());
    for (Stopwatch since_save; !job.finished();) {
      step(job, data);
      if (names.most > 0) progress.advance(1);
      if (writer_ && writers_.any(since_save.seconds() >= interval())) {
        save(job, data);
        since_save = {};
      }
    }
  } catch (const Interrupted&) {
    save_if_possible(job, data);
    if (!writer_ || saved_step_ == 0) throw;
    fail<Interrupted>("Interrupted after {} {}, which are saved in {}. Run it again to go on.",
                      saved_step_, names.unit, quote(folder_));
  } catch (const WorkerError& error) {
    save_if_possible(job, data);
    if (!writer_ || saved_step_ == 0) throw;
    fail<WorkerError>("{} The first {} {} are saved in {}. Run it again to go on.", error.what(),
                      saved_step_, names.unit, quote(folder_));
  }
  progress.end();
  save(job, data);
  if (comm.size() > 1) {
    progress.info(fmt::format("Workers: {}. Rank 0 sent {} bytes to the others.", comm.size(),
                              format_count(comm.bytes_sent() - sent_before)));
  }
  if (saves_ == 0) return;
  progress.info(fmt::format("Wrote {} checkpoint{} in {:.3f} s ({:.1f}% of the time).", saves_,
                            saves_ == 1 ? "" : "s", saving_seconds_,
                            100 * saving_seconds_ / clock_.seconds()));
}

Json Checkpoint::describe(const Snapshot& snapshot) {
  Json described = Json::object();
  for (const char* key : {"learner", "release", "step", "finished", "options"}) {
    if (snapshot.meta().contains(key)) described[key] = snapshot.meta()[key];
  }
  return described;
}

}  // namespace headrace
