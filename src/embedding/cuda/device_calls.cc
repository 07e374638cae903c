#include "embedding/cuda/device_calls.h"

#include "core/random.h"
#include "core/text.h"
#include "embedding/bags.h"
#include "embedding/cuda/device_shards.h"
#include "embedding/lookups.h"
#include "embedding/updates.h"

namespace headrace {
namespace {

namespace kernels = device_kernels;
using Absent = Backend::Absent;

void check_count(size_t keys) {
  if (keys < kErased) return;
  fail<DataError>("A call has {} keys, and the limit is {}. Use smaller batches.",
                  format_count(keys), format_count(kErased - 1));
}

size_t rows_of(const DeviceGradients& lookup) {
  return lookup.bags ? lookup.bags->offsets.size() - 1 : lookup.keys.size();
}

}  // namespace

struct DeviceCalls::Found {
  DeviceBuffer<uint32_t> ids;
  DeviceBuffer<float> fetched;
  RowSource source{};
};

DeviceCalls::DeviceCalls(Table& table, Call& call)
    : table_(table),
      call_(call),
      backend_(*table.on_device()),
      queue_(backend_.queue()),
      layout_(backend_.layout()) {}

DeviceCalls::Found DeviceCalls::find(std::span<const int64_t> keys) {
  check_count(keys.size());
  const auto find_here = [&](std::span<const int64_t> own) {
    Found found{queue_.workspace<uint32_t>(own.size())};
    found.source = {layout_, backend_.rows(), own.data(), found.ids.data(), nullptr};
    queue_.run(own.size(), kernels::Find{backend_.rows(), own.data(), found.ids.data(), nullptr});
    return found;
  };
  if (table_.shards() == nullptr) return find_here(keys);
  DeviceQuestion question(table_, keys);
  const auto answers = queue_.workspace<float>(question.asked().size() * layout_.dim);
  gather(find_here(question.asked()), answers.span());
  Found found{.fetched = question.reply(answers, layout_.dim)};
  found.ids = question.take_places();
  found.source = {.layout = layout_, .ids = found.ids.data(), .fetched = found.fetched.data()};
  return found;
}

void DeviceCalls::gather(const Found& found, std::span<float> rows) {
  queue_.run(found.ids.size() * layout_.pieces, kernels::Gather{found.source, rows.data()});
}

void DeviceCalls::lookup(std::span<const int64_t> keys, std::span<float> rows) {
  check_shape(table_.format(), "rows", rows.size(), keys.size());
  gather(find(keys), rows);
}

void DeviceCalls::check(const Bags& bags, size_t keys) {
  const std::span<const int64_t> offsets = bags.offsets;
  if (!offsets.empty() && (bags.weights.empty() || bags.weights.size() == keys)) {
    const auto faults = queue_.workspace<uint32_t>(1);
    queue_.fill(faults.span(), 0);
    queue_.run(offsets.size(), kernels::CheckOffsets{offsets.data(), offsets.size() - 1,
                                                     static_cast<int64_t>(keys), faults.data()});
    if (queue_.fetch(faults.data()) == 0) return;
  }
  // The host says what is wrong.
  std::vector<int64_t> copy(offsets.size());
  queue_.fetch(copy.data(), offsets.data(), copy.size());
  check_bags({copy, bags.weights}, keys);
  fail<DataError>("The offsets changed during the call. Order that work before it.");
}

void DeviceCalls::make_terms(const DeviceGradients& lookup, RowTerm* terms) {
  const Bags bags = lookup.bags.value_or(Bags());
  queue_.run(rows_of(lookup),
             kernels::MakeTerms{lookup.bags ? bags.offsets.data() : nullptr,
                                bags.weights.empty() ? nullptr : bags.weights.data(), bags.combiner,
                                lookup.values.data(), layout_.dim, terms});
}

void DeviceCalls::lookup_pooled(std::span<const int64_t> keys, const Bags& bags,
                                std::span<float> rows) {
  check(bags, keys.size());
  const size_t count = bags.offsets.size() - 1;
  check_shape(table_.format(), "rows", rows.size(), count);
  const auto terms = queue_.workspace<RowTerm>(keys.size());
  make_terms({keys, {}, bags}, terms.data());
  const Found found = find(keys);
  queue_.run(count * layout_.pieces,
             kernels::Pool{found.source, bags.offsets.data(), terms.data(), rows.data()});
}

void DeviceCalls::contains(std::span<const int64_t> keys, std::span<bool> found) {
  check_answers(found.size(), keys.size());
  check_count(keys.size());
  const auto find_here = [&](std::span<const int64_t> own, bool* answers) {
    queue_.run(own.size(), kernels::Find{backend_.rows(), own.data(), nullptr, answers});
  };
  if (table_.shards() == nullptr) return find_here(keys, found.data());
  DeviceQuestion question(table_, keys);
  const auto answers = queue_.workspace<bool>(question.asked().size());
  find_here(question.asked(), answers.data());
  const auto replies = question.reply(answers, 1);
  const auto places = question.take_places();
  queue_.run(keys.size(), kernels::PickAnswers{places.data(), replies.data(), found.data()});
}

DeviceTerms DeviceCalls::owned_terms(std::span<const DeviceGradients> lookups,
                                     std::string_view what) {
  DeviceTerms all;
  size_t count = 0;
  for (const DeviceGradients& lookup : lookups) {
    if (lookup.bags) check(*lookup.bags, lookup.keys.size());
    if (!what.empty()) check_shape(table_.format(), what, lookup.values.size(), rows_of(lookup));
    all.lookups.push_back(static_cast<int64_t>(std::exchange(count, count + lookup.keys.size())));
  }
  check_count(count);
  all.keys = queue_.workspace<int64_t>(count);
  all.terms = queue_.workspace<RowTerm>(count);
  for (size_t i = 0; i < lookups.size(); ++i) {
    queue_.copy(all.keys.data() + all.lookups[i], lookups[i].keys.data(), lookups[i].keys.size());
    make_terms(lookups[i], all.terms.data() + all.lookups[i]);
  }
  if (table_.shards() == nullptr) return all;
  return route_terms(table_, all, what.empty() ? 0 : layout_.dim);
}

void DeviceCalls::initialize(const DeviceBackend::Plan& plan) {
  backend_.settle(plan);
  if (plan.tally.new_rows == 0) return;
  queue_.run(size_t{plan.tally.distinct} * layout_.pieces,
             kernels::Initialize{layout_, backend_.rows(), plan.keys.data()});
}

void DeviceCalls::write(const DeviceTerms& terms, bool adds) {
  const TableQueue::Sorted sorted = queue_.sort(terms.keys.span());
  const DeviceBackend::Plan plan = backend_.plan(sorted, Absent::kInsert);
  initialize(plan);
  const KeyTerms from{plan.keys.data(), sorted.places.data(), terms.terms.data()};
  queue_.run(size_t{plan.tally.distinct} * layout_.pieces,
             kernels::Write{layout_, backend_.rows(), from, adds});
  backend_.end_write(call_, false);
}

void DeviceCalls::upsert(std::span<const int64_t> keys, std::span<const float> rows) {
  write(owned_terms(std::array{DeviceGradients{keys, rows}}, "rows"), false);
}

void DeviceCalls::accum(std::span<const int64_t> keys, std::span<const float> deltas) {
  write(owned_terms(std::array{DeviceGradients{keys, deltas}}, "deltas"), true);
}

void DeviceCalls::apply_gradients(std::span<const DeviceGradients> lookups) {
  const EmbeddingOptions& options = table_.format().options;
  check_gradients(table_.format(), {});
  const DeviceTerms terms = owned_terms(lookups, "gradients");
  // As a process that has no gradients takes no step.
  if (table_.shards() != nullptr && terms.lookups.empty()) return;
  const TableQueue::Sorted sorted = queue_.sort(terms.keys.span());
  const DeviceBackend::Plan plan = backend_.plan(sorted, Absent::kAdmit);
  const uint64_t number = backend_.begin_step();
  const OptimizerStep step(options.optimizer, number);
  const size_t distinct = plan.tally.distinct;
  // Its step needs a row's whole gradient, which no one item has.
  const bool is_rowwise = step.kind == OptimizerStep::Kind::kRowwiseAdagrad;
  const auto sums = queue_.workspace<float>(is_rowwise ? distinct * layout_.dim : 0);

  initialize(plan);
  const KeyTerms from{plan.keys.data(), sorted.places.data(), terms.terms.data()};
  if (is_rowwise) {
    queue_.run(distinct * layout_.pieces, kernels::SumTerms{layout_, from, sums.data()});
    queue_.run(distinct, kernels::Accumulate{layout_, backend_.rows(), from.keys, sums.data()});
  }
  queue_.run(distinct * layout_.pieces,
             kernels::Descend{layout_, backend_.rows(), from, sums.data(), step,
                              random_key(options.seed, Purpose::kRowRounding, number)});
  backend_.end_write(call_, true);
}

void DeviceCalls::remove(std::span<const int64_t> keys) {
  if (table_.shards() == nullptr) return backend_.erase(keys);
  backend_.erase(owned_terms(std::array{DeviceGradients{keys}}, "").keys.span());
}

}  // namespace headrace
