#include "comm/tensor_queue.h"

#include <algorithm>

#include "comm/connection.h"
#include "core/math.h"
#include "core/text.h"

namespace headrace {
namespace {

using Kind = TensorCall::Kind;

// Between rounds without news, in case another rank has some. It grows while none comes.
constexpr std::chrono::microseconds kFirstPause(200);
constexpr std::chrono::microseconds kLongestPause(5000);
constexpr size_t kMostNamed = 3;
constexpr std::string_view kUnnamed = "call #";

}  // namespace

struct TensorQueue::Task {
  TensorCall call;
  Timeline::Time submitted = Timeline::now();
  bool is_awaited = false;
  bool is_done = false;
  std::optional<DeviceTensors::HostCopy> host_copy;
  TensorResult result;
  std::exception_ptr error;
};

TensorQueue::TensorQueue(std::shared_ptr<Connection> connection, const Topology& topology)
    : connection_(std::move(connection)),
      comm_(connection_, Channel::kTensors, topology),
      thread_([this] { serve(); }) {}

TensorQueue::Handle TensorQueue::submit(TensorCall call) {
  if (connection_ && !connection_->is_in_this_process()) {
    fail<OptionError>("This process was forked from a worker, and only that can call {}.",
                      call.title());
  }
  call.check(comm_.size());
  const std::scoped_lock lock(mutex_);
  if (failure_) std::rethrow_exception(failure_);
  if (device_ == nullptr) device_ = call.device;
  if (call.is_on_device && call.device != device_) {
    fail<OptionError>("{} is on GPU {}, but this worker's earlier calls were on GPU {}.",
                      call.title(), call.device->index(), device_->index());
  }
  if (call.name.empty() && call.kind != Kind::kJoin) {
    call.name = fmt::format("{}{}", kUnnamed, ++unnamed_);
  }
  const auto [place, is_new] = open_.try_emplace(call.name);
  if (!is_new) {
    fail<OptionError>("{} is still under way. Wait for it, or use another name.",
                      place->second->call.title());
  }
  place->second = fresh_.emplace_back(std::make_shared<Task>(Task{std::move(call)}));
  submitted_.notify_one();
  return place->second;
}

bool TensorQueue::wait(const Handle& handle, std::chrono::milliseconds time) {
  std::unique_lock lock(mutex_);
  if (finished_.wait_for(lock, time, [&] { return handle->is_done; })) return true;
  if (time.count() > 0 && !std::exchange(handle->is_awaited, true)) publish_pending();
  return false;
}

const TensorResult& TensorQueue::result(const Handle& handle) {
  if (handle->error) std::rethrow_exception(handle->error);
  return handle->result;
}

void TensorQueue::close() {
  std::unique_lock lock(mutex_);
  if (std::exchange(is_closing_, true)) return;
  submitted_.notify_one();
  lock.unlock();
  thread_.join();
}

void TensorQueue::serve() {
  const DefaultFloatMode float_mode;
  std::unique_lock lock(mutex_);
  try {
    for (auto pause = std::chrono::microseconds(0);;) {
      const auto has_news = [&] { return is_closing_ || !fresh_.empty(); };
      if (open_.empty()) submitted_.wait(lock, has_news);
      if (pause.count() > 0) submitted_.wait_for(lock, pause, has_news);
      if (is_closing_) throw WorkerError("This worker has left the job.");
      const std::vector<Handle> fresh = std::exchange(fresh_, {});
      if (!fresh.empty()) publish_pending();
      lock.unlock();
      negotiate(fresh);
      const std::vector<Entry> ready = take_ready();
      run(ready);
      lock.lock();
      if (!ready.empty()) publish_pending();
      pause = ready.empty() ? std::clamp(pause * 2, kFirstPause, kLongestPause) : pause.zero();
    }
  } catch (const std::exception& error) {
    if (!lock) lock.lock();
    if (connection_) {
      const int rank = comm_.rank();
      connection_->member().fail(fmt::format("Rank {} has failed: {}", rank, error.what()), rank);
    }
    failure_ = std::current_exception();
    for (const auto& [name, task] : std::exchange(open_, {})) {
      task->error = failure_;
      task->is_done = true;
    }
    finished_.notify_all();
  }
}

void TensorQueue::negotiate(const std::vector<Handle>& fresh) {
  ByteWriter out;
  for (const Handle& task : fresh) task->call.write(out);
  const std::vector<std::string> news = comm_.poll(out.bytes());
  for (int rank = 0; rank < comm_.size(); ++rank) {
    for (ByteReader in(news[rank], "A worker's calls"); !in.at_end();) {
      comm_.check();
      TensorCall call = TensorCall::read(in);
      if (call.kind == Kind::kJoin) {
        joined_.push_back(rank);
        continue;
      }
      Entry& entry = table_[call.name];
      if (entry.by_rank.empty()) {
        entry = {std::vector(comm_.size(), call), std::vector<bool>(comm_.size()), entries_++};
      }
      entry.by_rank[rank] = std::move(call);
      entry.has_called[rank] = true;
    }
  }
}

std::vector<TensorQueue::Entry> TensorQueue::take_ready() {
  std::vector<Entry> ready;
  for (auto each = table_.begin(); each != table_.end();) {
    std::vector<bool> is_there = each->second.has_called;
    for (const int rank : joined_) is_there[rank] = true;
    if (std::ranges::count(is_there, false) > 0) {
      ++each;
      continue;
    }
    ready.push_back(std::move(each->second));
    each = table_.erase(each);
  }
  std::ranges::sort(ready, {}, &Entry::order);
  if (std::ssize(joined_) == comm_.size()) {
    ready.push_back({std::vector(comm_.size(), TensorCall{.kind = Kind::kJoin}),
                     std::vector(comm_.size(), true)});
  }
  return ready;
}

std::string TensorQueue::objection_to(const Entry& entry) const {
  std::vector<std::string> whole;
  whole.reserve(entry.by_rank.size());
  for (const TensorCall& call : entry.by_rank) whole.push_back(call.describe());
  const TensorCall& first = entry.by_rank[0];
  const bool is_alike = std::ranges::count(whole, whole[0]) == comm_.size();
  const bool takes_zeros = first.kind == Kind::kBarrier || (first.kind == Kind::kAllreduce &&
                                                            first.reduction <= Reduction::kAverage);
  if (is_alike && (takes_zeros || std::ranges::count(entry.has_called, false) == 0)) return "";
  // A long list of tensors is shown up to the first in which the ranks differ.
  size_t shown = kMostNamed;
  const auto differs = [&](const TensorCall& call) {
    return call.describe(shown) != first.describe(shown);
  };
  while (!is_alike && std::ranges::none_of(entry.by_rank, differs)) ++shown;
  std::vector<std::string> calls(comm_.size());
  for (int rank = 0; rank < comm_.size(); ++rank) {
    calls[rank] =
        "called " + (entry.has_called[rank] ? entry.by_rank[rank].describe(shown) : "join");
  }
  return fmt::format("The calls differ: {}. {}", describe_ranks(calls),
                     is_alike ? "A rank that has joined takes part only in sums and averages."
                              : "Every rank must make the same calls.");
}

void TensorQueue::run(const std::vector<Entry>& ready) {
  std::vector<const Entry*> allreduces;
  for (const Entry& entry : ready) {
    const TensorCall& call = entry.by_rank[0];
    if (const std::string objection = objection_to(entry); !objection.empty()) {
      if (!entry.has_called[comm_.rank()]) continue;
      finish(call.name, Timeline::now(), {}, std::make_exception_ptr(WorkerError(objection)));
      continue;
    }
    if (run_on_device(entry)) continue;
    const bool is_allreduce = call.kind == Kind::kAllreduce;
    if (!allreduces.empty() &&
        (!is_allreduce || allreduces[0]->by_rank[0].reduction != call.reduction)) {
      run_allreduces(allreduces);
    }
    if (is_allreduce) allreduces.push_back(&entry);
    if (is_allreduce || !entry.has_called[comm_.rank()]) continue;
    const Timeline::Time began = Timeline::now();
    TensorResult result = run_tensor_call(comm_, find_open(call.name)->call, entry.by_rank);
    if (call.kind == Kind::kJoin) result.last_to_join = std::exchange(joined_, {}).back();
    finish(call.name, began, std::move(result));
  }
  if (!allreduces.empty()) run_allreduces(allreduces);
}

// Returns false if it is left to the host, where this rank's tensors then are. So ranks may differ
// in where they have them, and one that has joined needs no GPU.
bool TensorQueue::run_on_device(const Entry& entry) {
  if (!entry.has_called[comm_.rank()] || !entry.by_rank[comm_.rank()].is_on_device) return false;
  const Handle task = find_open(entry.by_rank[0].name);
  if (comm_.size() == 1 && task->call.is_in_place()) return false;
  if (!on_device_) on_device_.emplace(comm_, *task->call.device);
  if (std::ranges::count(entry.has_called, false) > 0 ||
      !std::ranges::all_of(entry.by_rank, &TensorCall::is_on_device) ||
      !on_device_->goes_by_nccl(task->call)) {
    task->host_copy = on_device_->bring_to_host(task->call);
    return false;
  }
  const Timeline::Time began = Timeline::now();
  finish(task->call.name, began, on_device_->run(task->call, entry.by_rank));
  return true;
}

void TensorQueue::run_allreduces(std::vector<const Entry*>& entries) {
  const Timeline::Time began = Timeline::now();
  std::vector<TensorView> tensors;
  std::vector<std::vector<std::byte>> zeros;
  for (const Entry* entry : entries) {
    const TensorCall& told = entry->by_rank[0];
    const bool is_own = entry->has_called[comm_.rank()];
    for (TensorView tensor : is_own ? find_open(told.name)->call.tensors : told.tensors) {
      if (!is_own)
        tensor.data = zeros.emplace_back(tensor.elements().count * size_of(tensor.type)).data();
      tensors.push_back(std::move(tensor));
    }
  }
  allreduce_fused(comm_, tensors, entries[0]->by_rank[0].reduction, fused_);
  for (const Entry* entry : std::exchange(entries, {})) {
    if (entry->has_called[comm_.rank()]) finish(entry->by_rank[0].name, began, {});
  }
}

TensorQueue::Handle TensorQueue::find_open(const std::string& name) {
  const std::scoped_lock lock(mutex_);
  return open_.at(name);
}

void TensorQueue::finish(const std::string& name, Timeline::Time began, TensorResult result,
                         const std::exception_ptr& error) {
  const Handle task = find_open(name);
  if (task->host_copy) on_device_->bring_back(task->call, *task->host_copy, result);
  task->host_copy.reset();
  const std::string title = task->call.title();
  const std::string verb = title.substr(0, title.find(' '));
  const std::string& row = name.empty() || name.starts_with(kUnnamed) ? verb : name;
  uint64_t bytes = 0;
  for (const TensorView& tensor : task->call.tensors) bytes += tensor.elements().bytes().size();
  timeline_.add(row, "NEGOTIATE_" + in_capitals(verb), task->submitted, began, 0);
  timeline_.add(row, in_capitals(verb), began, Timeline::now(), bytes);

  const std::scoped_lock lock(mutex_);
  // Ranks that joined early have made fewer calls.
  if (task->call.kind == Kind::kJoin) unnamed_ = 0;
  task->result = std::move(result);
  task->error = error;
  task->is_done = true;
  open_.erase(name);
  finished_.notify_all();
}

void TensorQueue::publish_pending() {
  if (!connection_) return;
  std::vector<const Task*> tasks;
  tasks.reserve(open_.size());
  for (const auto& [name, task] : open_) tasks.push_back(task.get());
  std::ranges::stable_partition(tasks, &Task::is_awaited);
  std::string text;
  for (size_t i = 0; i < std::min(tasks.size(), kMostNamed); ++i) {
    text += (i == 0 ? "" : ", ") + tasks[i]->call.title();
  }
  if (tasks.size() > kMostNamed) text += fmt::format(" and {} more", tasks.size() - kMostNamed);
  connection_->member().set_pending(std::move(text), !tasks.empty() && tasks[0]->is_awaited);
}

}  // namespace headrace
