#include "comm/stalls.h"

#include <algorithm>

#include "core/error.h"

namespace headrace {
namespace {

constexpr double kSecondsToWarn = 60;
constexpr size_t kMostGroups = 6;

}  // namespace

std::string name_ranks(std::span<const int> ranks) {
  std::string text = ranks.size() == 1 ? "rank " : "ranks ";
  for (size_t first = 0, last = 0; first < ranks.size(); first = ++last) {
    while (last + 1 < ranks.size() && ranks[last + 1] == ranks[last] + 1) ++last;
    text += fmt::format("{}{}", first == 0 ? "" : ", ", ranks[first]);
    if (last > first) text += fmt::format("-{}", ranks[last]);
  }
  return text;
}

std::string describe_ranks(std::span<const std::string> by_rank) {
  using Group = std::pair<std::string, std::vector<int>>;
  std::vector<Group> groups;
  for (size_t rank = 0; rank < by_rank.size(); ++rank) {
    if (by_rank[rank].empty()) continue;
    auto group = std::ranges::find(groups, by_rank[rank], &Group::first);
    if (group == groups.end()) group = groups.insert(group, {by_rank[rank], {}});
    group->second.push_back(static_cast<int>(rank));
  }
  std::string text;
  for (size_t i = 0; i < std::min(groups.size(), kMostGroups); ++i) {
    text +=
        fmt::format("{}{} {}", i == 0 ? "" : "; ", name_ranks(groups[i].second), groups[i].first);
  }
  return groups.size() > kMostGroups ? text + "; and more" : text;
}

std::optional<Stall> find_stall(std::span<const WorkerStatus> workers, double seconds,
                                const JobOptions& options) {
  const bool is_deadlock = std::ranges::all_of(
      workers, [](const WorkerStatus& worker) { return worker.is_blocked || worker.has_left; });
  const double limit = is_deadlock ? options.timeout : options.stall_timeout;
  if (seconds < std::min(limit, kSecondsToWarn) ||
      std::ranges::none_of(workers, &WorkerStatus::is_blocked)) {
    return std::nullopt;
  }
  Stall stall{.is_fatal = seconds >= limit};
  std::vector<std::string> states(workers.size());
  for (size_t rank = 0; rank < workers.size(); ++rank) {
    const WorkerStatus& worker = workers[rank];
    if (worker.has_left) continue;
    states[rank] = worker.waits.empty() ? "made no call" : "waited in " + worker.waits;
    if (!worker.is_blocked && stall.culprit < 0) stall.culprit = static_cast<int>(rank);
  }
  stall.text = fmt::format("For {:.3g} s, {}. {}", std::min(seconds, limit), describe_ranks(states),
                           is_deadlock ? "Every rank must make the same calls. If they do, check "
                                         "the network between them."
                                       : "Every rank must make the same calls. If one is only "
                                         "slow, raise HEADRACE_STALL_TIMEOUT (--stall-timeout).");
  return stall;
}

}  // namespace headrace
