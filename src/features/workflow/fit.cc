// Fitting, as a job that can be resumed. Each round binds the workflow, counts one frame's rows for
// all the lessons that are ready, and turns the counts into tables.
#include <algorithm>

#include "core/hash.h"
#include "core/machine.h"
#include "core/options.h"
#include "features/workflow/plan.h"
#include "runtime/checkpoint.h"
#include "runtime/ranks.h"

namespace headrace {
namespace {

constexpr BindOptions kFitting{.is_fitting = true};
// A step merges its counts with all earlier ones, so it counts for this many times as long.
constexpr double kCountingPerMerging = 10;

struct Round {
  std::shared_ptr<Plan> plan;
  Frame* frame = nullptr;
  std::vector<const Lesson*> lessons;
  std::vector<Tally> tallies;
  /// Tallies that read the same columns of the data.
  std::vector<std::vector<size_t>> bundles;
  std::vector<ColumnRequest> columns;
  Reservation tables;

  size_t least_bytes() const { return least_counting_bytes(*frame, tallies, bundles); }
};

Round round_of(std::shared_ptr<Plan> plan) {
  Round round{.frame = plan->lessons().front().frame};
  std::map<std::string, size_t> bundle_of;
  for (const Lesson& lesson : plan->lessons()) {
    if (lesson.frame != round.frame) continue;
    const std::vector<ColumnRequest> own = lesson.tally.columns();
    round.columns.insert(round.columns.end(), own.begin(), own.end());
    std::string root;
    for (const std::string& name : round.frame->lineage(own.at(0).index).roots) {
      if (root.empty() && round.frame->is_columnar() &&
          !round.frame->lineage().roots.contains(name))
        root = name;
    }
    const auto [bundle, is_new] = bundle_of.try_emplace(root, round.bundles.size());
    if (is_new) round.bundles.emplace_back();
    round.bundles[bundle->second].push_back(round.lessons.size());
    round.lessons.push_back(&lesson);
    round.tallies.push_back(lesson.tally);
  }
  round.plan = std::move(plan);
  return round;
}

class Fitting final : public Resumable {
 public:
  Fitting(Context& context, WorkflowState state, std::shared_ptr<Source> data,
          const Checkpoint* checkpoint)
      : context_(context),
        state_(std::move(state)),
        kept_(state_.tables),
        data_(std::move(data)),
        checkpoint_(checkpoint) {}

  uint64_t steps_done() const override { return rows_before_ + row_; }
  bool finished() const override { return last_plan_ != nullptr; }
  const Plan& last_plan() const { return *last_plan_; }

  void step() override {
    if (!round_ && !begin()) return;
    const uint64_t rows = round_->frame->num_rows();
    if (row_ < rows) count(next_rows());
    if (row_ == rows) finish_round();
  }

  void save(SnapshotWriter& writer) const override {
    const AppendToPart append = [&](const std::string& part, std::string_view bytes) {
      writer.append(part, bytes);
    };
    write_state(state_, append);
    ByteWriter position;
    position.put(rows_before_);
    position.put(row_);
    append("counts", "");
    for (const auto& [id, run] : runs_) {
      position.put(id);
      position.put(run.size);
      run.read([&](std::string_view bytes) { append("counts", bytes); });
    }
    append("position", position.bytes());
  }

  void restore(const Snapshot& snapshot) override {
    // Copies, since the checkpoint's files will go.
    state_.tables = read_state(snapshot, false).tables;
    const auto file = std::make_shared<SpillFile>(context_.scratch_opener());
    for (auto& [id, table] : state_.tables)
      table = std::make_shared<KeyTable>(table->header(), file->append(table->records()));
    ByteReader position = snapshot.reader("position");
    rows_before_ = position.get<uint64_t>();
    row_ = position.get<uint64_t>();
    const std::shared_ptr<File> counts = snapshot.file("counts");
    for (uint64_t offset = 0; !position.at_end();) {
      const auto id = position.get<std::string>();
      const auto size = position.get<uint64_t>();
      position.expect(size <= counts->size() - offset, "its counts end too soon");
      runs_[id] = file->append({counts, std::exchange(offset, offset + size), size});
    }
  }

 private:
  bool begin() {
    std::shared_ptr<Plan> plan = Plan::make(context_, state_, data_, kFitting);
    state_ = plan->state();
    if (plan->lessons().empty()) {
      last_plan_ = std::move(plan);
      unload();
      return false;
    }
    round_ = round_of(std::move(plan));
    round_->frame->prepare(context_);
    const Reservation counting =
        context_.budget().reserve(round_->least_bytes(), "fit on " + data_->description());
    round_->tables = round_->frame->load_columns(context_, round_->columns);
    if (row_ > round_->frame->num_rows())
      fail<SnapshotError>(
          "The checkpoint has counted more rows than there are. Set discard_checkpoint to start "
          "again.");
    context_.progress().begin("Fitting the workflow", round_->frame->num_rows(), "rows", row_);
    return true;
  }

  // Whole pieces, for about as long as there is between two checkpoints.
  Piece next_rows() {
    const Frame& frame = *round_->frame;
    const uint64_t left = frame.num_rows() - row_;
    if (checkpoint_ == nullptr) return {row_, left};
    const double interval = checkpoint_->interval();
    const double seconds =
        interval > 0 ? std::max(interval, kCountingPerMerging * merging_seconds_) : 0;
    const uint64_t wanted = std::clamp(rows_per_second_ * seconds, 1.0, static_cast<double>(left));
    const size_t piece = std::max(frame.piece_of(row_ + wanted - 1),
                                  frame.piece_of(row_) + context_.comm().size() - 1);
    const Piece last = frame.pieces()[std::min(piece, frame.pieces().size() - 1)];
    return {
        row_,
        std::stoull(context_.comm().broadcast(std::to_string(last.first_row + last.rows - row_)))};
  }

  void count(Piece rows) {
    Communicator& comm = context_.comm();
    const Stopwatch counting;
    const uint64_t first = cut_rows(*round_->frame, rows, comm.size(), comm.rank());
    const Piece own{first, cut_rows(*round_->frame, rows, comm.size(), comm.rank() + 1) - first};
    const std::vector<Blob> counted =
        count_rows(context_, *round_->frame, own, round_->tallies, round_->bundles);
    std::vector<std::vector<Blob>> runs;
    for (size_t t = 0; t < counted.size(); ++t) {
      runs.push_back(gather_blobs(comm, counted[t], context_.scratch_opener()));
      if (comm.rank() == 0) runs.back().push_back(runs_[round_->lessons[t]->id]);
    }
    context_.progress().advance(rows.rows - own.rows);
    rows_per_second_ = static_cast<double>(rows.rows) / counting.seconds();

    const Stopwatch merging;
    std::vector<Blob> merged(runs.size());
    const auto file = std::make_shared<SpillFile>(context_.scratch_opener());
    for_each_lesson([&](size_t t, size_t sorter_bytes) {
      std::erase_if(runs[t], [](const Blob& run) { return run.size == 0; });
      merged[t] = merge_runs(context_, round_->tallies[t], runs[t], sorter_bytes);
      if (runs[t].size() > 1) merged[t] = file->append(merged[t]);
    });
    merging_seconds_ = merging.seconds();
    for (size_t t = 0; t < merged.size(); ++t) runs_[round_->lessons[t]->id] = merged[t];
    row_ += rows.rows;
  }

  void finish_round() {
    context_.progress().end();
    round_->tables = {};
    unload();
    const auto received = std::make_shared<SpillFile>(context_.scratch_opener());
    std::vector<Blob> runs;
    runs.reserve(round_->lessons.size());
    for (const Lesson* lesson : round_->lessons)
      runs.push_back(broadcast_blob(context_.comm(), runs_[lesson->id], received));
    // The tables share a file, so that a wide workflow holds few open.
    const auto file = std::make_shared<SpillFile>(context_.scratch_opener());
    std::vector<TablePointer> tables(runs.size());
    for_each_lesson([&](size_t t, size_t sorter_bytes) {
      const TablePointer table =
          round_->lessons[t]->finish(context_, round_->tallies[t], runs[t], sorter_bytes);
      tables[t] = std::make_shared<KeyTable>(table->header(), file->append(table->records()));
    });
    for (size_t t = 0; t < tables.size(); ++t) state_.tables[round_->lessons[t]->id] = tables[t];
    rows_before_ += std::exchange(row_, 0);
    runs_.clear();
    round_.reset();
    rows_per_second_ = 0;
  }

  void for_each_lesson(const std::function<void(size_t lesson, size_t sorter_bytes)>& work) {
    const int workers =
        context_.workers_within(context_.budget().available(), 8 * Sorter::kLeastBytes);
    const Reservation sorting = context_.reserve_for_sorting(workers);
    context_.parallel_for(round_->lessons.size(), workers,
                          [&](size_t t, int) { work(t, sorting.bytes() / workers); });
  }

  // Those that the workflow came with may be in use elsewhere.
  void unload() const {
    for (const auto& [id, table] : state_.tables) {
      if (!kept_.contains(id)) table->unload();
    }
  }

  Context& context_;
  WorkflowState state_;
  std::map<std::string, TablePointer> kept_;
  std::shared_ptr<Source> data_;
  const Checkpoint* checkpoint_;
  std::optional<Round> round_;
  std::shared_ptr<Plan> last_plan_;
  uint64_t rows_before_ = 0;
  uint64_t row_ = 0;
  /// The counts of the round so far, by lesson. Only rank 0 has them all.
  std::map<std::string, Blob> runs_;
  double rows_per_second_ = 0;
  double merging_seconds_ = 0;
};

// Rank 0's, since copies of a file on other machines have other times.
Json fingerprints_of(Context& context, const WorkflowState& state, Source& data) {
  Json found = {{"the number of rows", data.num_rows()}, {"the table", to_hex(data.fingerprint())}};
  for (const auto& [node, attached] : state.attachments) {
    for (const auto& [name, table] : attached.tables) {
      found[fmt::format("{} of step {}", name, node)] = to_hex(table.source().fingerprint());
    }
  }
  return Json::parse(context.comm().broadcast(to_text(found)));
}

// Adds to each column what it needs of the data when no row is dropped, as in `serve`.
void add_served_inputs(Context& context, WorkflowState& state,
                       const std::shared_ptr<Source>& data) {
  const auto plan = Plan::check(context, state, data, {.training = false, .keeps_rows = true});
  for (Json& column : state.columns) {
    const NamedColumn* served =
        plan->relates_rows() ? nullptr : plan->output().find(column["name"].get<std::string>());
    column["served_inputs"] = served != nullptr
                                  ? Json(plan->output().frame->lineage(served->index).roots)
                                  : column["inputs"];
  }
}

// "Fitted the workflow on 1,000 rows. Learned: Categorify of 'a', 'b'; Normalize of 'c'."
std::string describe_fit(const WorkflowState& state, uint64_t rows) {
  std::string learned;
  for (size_t node = 0; node < state.nodes.size(); ++node) {
    if (state.nodes[node].at("kind") != "op") continue;
    const std::string start = table_id(node, Origin::kLearned, "");
    std::vector<std::string> names;
    for (const auto& [id, table] : state.tables) {
      if (id.starts_with(start)) names.push_back(id.substr(start.size()));
    }
    if (names.empty()) continue;
    learned += fmt::format("{}{} of {}", learned.empty() ? "" : "; ",
                           state.nodes[node].at("name").get<std::string>(), quote_list(names, 4));
  }
  return fmt::format("Fitted the workflow on {} row{}. {}.", format_count(rows),
                     rows == 1 ? "" : "s",
                     learned.empty() ? "It has nothing to learn" : "Learned: " + learned);
}

WorkflowState fit_in(Context& context, WorkflowState state, const std::shared_ptr<Source>& data,
                     const TrainResources& resources) {
  const Json options = {{"the digest of the workflow", to_hex(hash_bytes(to_text(state.nodes)))}};
  const std::shared_ptr<Plan> first = Plan::check(context, std::move(state), data, kFitting);
  state = first->state();
  context.budget().require(
      first->lessons().empty() ? data->least_memory() : round_of(first).least_bytes(),
      "fit on " + data->description());
  data->load(context);
  if (context.comm().size() > 1) {
    Json facts = identity_of(*data);
    facts.update(options);
    facts["whether there is a checkpoint"] = !resources.checkpoint.empty();
    check_ranks_agree(context.comm(), facts);
  }
  Checkpoint checkpoint(context, resources, "workflow", options, Json::object());
  const bool saves = !resources.checkpoint.empty();
  const Json fingerprints = saves ? fingerprints_of(context, state, *data) : Json::object();
  Fitting fitting(context, std::move(state), data, saves ? &checkpoint : nullptr);
  checkpoint.run(fitting, {.unit = "rows"}, options, fingerprints);
  const Plan& plan = fitting.last_plan();
  HEADRACE_CHECK(plan.waiting_op().empty());
  if (context.comm().rank() == 0) plan.write_files(context);
  WorkflowState fitted = plan.described();
  fitted.fit = plan.identify_data(context);
  add_served_inputs(context, fitted, data);
  context.progress().info(describe_fit(fitted, data->num_rows()));
  return fitted;
}

}  // namespace

Workflow Workflow::fit(const Dataset& data, const TrainResources& resources) const {
  check_options(resources);
  if (!resources.cache.empty())
    fail<OptionError>("cache is for training. A workflow's fit has no use for it.");
  std::shared_ptr<WorkflowState> fitted;
  run_in_job(resources, resources.workers, "for fitting a workflow", [&](Context& context) {
    fitted = std::make_shared<WorkflowState>(
        fit_in(context, state_->forgetting(), data.shared_source(), resources));
  });
  return Workflow(std::move(fitted));
}

Workflow Workflow::fit_schema(const Dataset& data, const Resources& resources) const {
  Context context(resources);
  const auto plan = Plan::check(context, is_fitted() ? *state_ : state_->forgetting(),
                                data.shared_source(), kFitting);
  if (is_fitted()) return *this;
  return Workflow(std::make_shared<WorkflowState>(plan->described()));
}

}  // namespace headrace
