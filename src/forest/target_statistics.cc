#include "forest/target_statistics.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <numeric>

#include "core/random.h"
#include "forest/label_totals.h"

namespace headrace {
namespace {

constexpr size_t kFolds = 8;
// The folds, and then all rows.
constexpr size_t kViews = kFolds + 1;
// A mean is taken as if its value had this many more rows at the mean of the table.
constexpr double kSmoothingRows = 10;
constexpr size_t kMostClasses = 8;
constexpr size_t kRun = 1024;
constexpr std::string_view kPurpose = "compute the statistics of categories";

// What a feature holds: the count, or the mean of the label or of its being some class.
struct Subject {
  std::string detail;
  bool counts = false;
  std::optional<float> target_class;
  double mean = 0;
};

std::vector<Subject> subjects_for(const Label& label, const LabelTotals& totals) {
  std::vector<Subject> subjects = {{"count", true}};
  if (!label.is_classification()) {
    subjects.push_back({.detail = "mean", .mean = totals.sums[1] / totals.weight});
    return subjects;
  }
  std::vector<size_t> classes(label.classes.size());
  std::iota(classes.begin(), classes.end(), 0);
  std::ranges::stable_sort(classes, {}, [&](size_t k) { return -totals.sums[k]; });
  classes.resize(std::min(classes.size(), kMostClasses));
  if (classes.size() == 2) classes = {1};
  for (const size_t k : classes) {
    subjects.push_back({"share of " + label.classes[k], false, static_cast<float>(k),
                        totals.sums[k] / totals.weight});
  }
  return subjects;
}

struct Statistic {
  size_t vocabulary;
  Buffer<uint8_t> bins;  // Shaped [codes, views].
};

class Maker {
 public:
  Maker(Context& context, TrainingData& data, uint64_t seed, size_t row_bytes)
      : context_(context),
        data_(data),
        training_(data.tables[0]),
        key_(random_key(seed, Purpose::kFold)),
        row_bytes_(row_bytes),
        tiler_(context, context.budget().available() / 8, row_bytes),
        totals_(LabelTotals::of(context, tiler_, data.label, training_)),
        unit_(std::ldexp(1.0, static_cast<int>(std::bit_width(data.all_rows)) - 61)) {}

  // For one vocabulary: the sums of each worker, and what is needed to sort them.
  static size_t working_bytes(size_t values, int workers) {
    return (values + 1) * kViews * ((workers + 1) * 2 * sizeof(int64_t));
  }

  void make() {
    const std::vector<Subject> subjects = subjects_for(data_.label, totals_);
    std::vector<Feature> added;
    for (size_t v = 0; v < data_.vocabularies.size(); ++v) {
      for (const Subject& subject : subjects) added.push_back(learn(v, subject));
    }
    const size_t dense = training_.bins.layout.features;
    for (LabelledRows& table : data_.tables) widen(table, BinLayout(dense + added.size()));
    data_.features.insert(data_.features.begin() + static_cast<ptrdiff_t>(dense),
                          std::make_move_iterator(added.begin()),
                          std::make_move_iterator(added.end()));
  }

 private:
  // Calls `visit(first, rows, views)` with what each row of a run may see.
  template <class Visit>
  void for_each_run(const LabelledRows& table, const Tile& tile, Visit visit) const {
    const auto held_out =
        table.held_out ? table.held_out->read<uint8_t>(tile.first, tile.rows) : nullptr;
    std::array<uint32_t, kRun> views{};
    for (size_t first = 0; first < tile.rows; first += kRun) {
      const size_t rows = std::min(kRun, tile.rows - first);
      random_bits(key_, table.first_row + tile.first + first, {views.data(), rows});
      for (size_t i = 0; i < rows; ++i) {
        const bool trains = &table == &training_ && (!held_out || held_out.get()[first + i] == 0);
        views[i] = trains ? views[i] % kFolds : kFolds;
      }
      visit(first, rows, views.data());
    }
  }

  // Fills the first worker's part of `sums` with each code's weight and weighted value in each
  // fold. They are in fixed point, so that their order does not matter.
  void add_up(size_t vocabulary, const Subject& subject, std::span<int64_t> sums, size_t size) {
    const double per_unit = 1 / unit_;
    const double per_target = subject.target_class ? 1 : 1 / largest_target();
    tiler_.run(training_.rows(), LabelledRows::scored_row_bytes(1), [&](const Tile& tile) {
      ScoredTile open = training_.read(tile, *training_.targets, 0);
      const auto codes = training_.codes->read<CategoryCode>(
          vocabulary * training_.rows() + tile.first, tile.rows);
      for_each_run(training_, tile, [&](size_t first, size_t count, const uint32_t* views) {
        const ScoredRows rows = open.rows(first, count);
        for (size_t i = 0; i < count; ++i) {
          int64_t* cell =
              &sums[tile.worker * size + (codes.get()[first + i] * kViews + views[i]) * 2];
          const double weight =
              per_unit * (rows.weights != nullptr && !subject.counts ? rows.weights[i] : 1);
          const double value = subject.target_class
                                   ? rows.targets[i] == *subject.target_class
                                   : std::clamp(rows.targets[i] * per_target, -1.0, 1.0);
          cell[0] += static_cast<int64_t>(weight);
          cell[1] += static_cast<int64_t>(weight * value);
        }
      });
    });
    for (size_t i = size; i < sums.size(); ++i) sums[i % size] += sums[i];
    context_.comm().allreduce(sums.first(size), Reduction::kSum);
  }

  double largest_target() const { return std::max<double>(totals_.largest, 1e-30); }

  // `own` holds the sums of one code.
  double value_of(const Subject& subject, const int64_t* own, size_t view) const {
    std::array<int64_t, 2> seen{};
    for (size_t fold = 0; fold < kFolds; ++fold) {
      if (fold != view || subject.counts)
        seen = {seen[0] + own[2 * fold], seen[1] + own[2 * fold + 1]};
    }
    const double weight = static_cast<double>(seen[0]) * unit_;
    if (subject.counts) return view < kFolds ? weight - 1 : weight;  // The other rows.
    const double sum =
        static_cast<double>(seen[1]) * unit_ * (subject.target_class ? 1 : largest_target());
    const double smoothing =
        kSmoothingRows * totals_.weight / static_cast<double>(data_.all_rows - totals_.held_out);
    return (sum + smoothing * subject.mean) / (weight + smoothing);
  }

  // Each value counts once, however many rows it has: the frequent ones have bins already.
  Feature learn(size_t vocabulary, const Subject& subject) {
    Feature feature = data_.vocabularies[vocabulary];
    feature.detail = subject.detail;
    const size_t values = feature.keys.size();
    const size_t size = (values + 1) * kViews * 2;
    Budget& budget = context_.budget();
    reservation_.merge(budget.reserve(feature.memory_bytes(), kPurpose));
    Buffer<uint8_t> bins(budget, (values + 1) * kViews, kPurpose);
    tiler_.limit_workers(context_.workers_within(budget.available() / 2, working_bytes(values, 1)));
    const Buffer<int64_t> sums(budget, tiler_.workers() * size, kPurpose);
    add_up(vocabulary, subject, sums.span(), size);

    const auto value_at = [&](size_t code, size_t view) {
      return value_of(subject, &sums[code * kViews * 2], view);
    };
    const Buffer<Key> sorted(budget, values, kPurpose);
    for (size_t code = 0; code < values; ++code) sorted[code] = key_of(value_at(code, kFolds));
    std::ranges::sort(sorted.span());
    feature.edges = quantile_edges(counts_of(sorted.span()), kMaxEdges);
    for (size_t code = 0; code < values; ++code) {
      for (size_t view = 0; view < kViews; ++view)
        bins[code * kViews + view] = feature.bin_of(value_at(code, view));
      feature.key_bins[code] = bins[code * kViews + kFolds];
    }
    statistics_.push_back({vocabulary, std::move(bins)});
    return feature;
  }

  void widen(LabelledRows& table, const BinLayout& layout) {
    BinnedRows& bins = table.bins;
    auto store = context_.make_store(table.rows() * layout.row_bytes());
    if (context_.budget().available() < 2 * store->size()) context_.share_memory(0, table.stores());
    store->keep_in_memory(context_.budget().available() / 2);
    tiler_.run(table.rows(), row_bytes_, [&](const Tile& tile) {
      auto* out = reinterpret_cast<uint8_t*>(tile.buffer.data());
      std::memset(out, 0, tile.rows * layout.row_bytes());
      const auto column = [&](size_t f) {
        return out + f / layout.stride * tile.rows * layout.stride + f % layout.stride;
      };
      const BinBlocks old = bins.read(tile);
      for (size_t f = 0, width = 0; f < bins.layout.features; f += width) {
        width = std::min({bins.layout.features - f, old.stride - f % old.stride,
                          layout.stride - f % layout.stride});
        for (size_t row = 0; row < tile.rows; ++row)
          std::memcpy(column(f) + row * layout.stride, old.columns[f] + row * old.stride, width);
      }
      const size_t vocabularies = data_.vocabularies.size();
      std::vector<std::shared_ptr<const CategoryCode>> codes(vocabularies);
      for (size_t v = 0; v < vocabularies; ++v)
        codes[v] = table.codes->read<CategoryCode>(v * table.rows() + tile.first, tile.rows);
      for_each_run(table, tile, [&](size_t first, size_t rows, const uint32_t* views) {
        for (size_t s = 0; s < statistics_.size(); ++s) {
          const CategoryCode* own = codes[statistics_[s].vocabulary].get() + first;
          const uint8_t* found = statistics_[s].bins.data();
          uint8_t* to = column(bins.layout.features + s) + first * layout.stride;
          for (size_t i = 0; i < rows; ++i)
            to[i * layout.stride] = found[own[i] * kViews + views[i]];
        }
      });
      for (size_t group = 0; group < layout.groups; ++group) {
        store->write((group * table.rows() + tile.first) * layout.stride, tile.rows * layout.stride,
                     column(group * layout.stride));
      }
    });
    bins.layout = layout;
    bins.store = std::move(store);
    table.codes.reset();
  }

  Context& context_;
  TrainingData& data_;
  const LabelledRows& training_;
  uint64_t key_;
  size_t row_bytes_;
  Tiler tiler_;
  LabelTotals totals_;
  double unit_;
  std::vector<Statistic> statistics_;
  Reservation reservation_;
};

}  // namespace

void add_statistics(Context& context, TrainingData& data, uint64_t seed, size_t spared) {
  if (data.vocabularies.empty()) return;
  const size_t each = 1 + std::min(data.label.outputs(), kMostClasses);
  const size_t features = data.tables[0].bins.layout.features + each * data.vocabularies.size();
  const size_t row_bytes = 2 * BinLayout(features).row_bytes() + LabelledRows::scored_row_bytes(1);
  size_t kept = 0;
  size_t working = 0;
  for (const Feature& vocabulary : data.vocabularies) {
    kept += each * (vocabulary.memory_bytes() + (vocabulary.keys.size() + 1) * kViews + 4 * kKiB);
    working = std::max(working, Maker::working_bytes(vocabulary.keys.size(), 1));
  }
  const size_t needed = kept + std::max(spared, 2 * (working + Tiler::least_memory(row_bytes)));
  data.make_room(context, needed);
  context.budget().require(needed,
                           fmt::format("{} (lower target_statistics to need less)", kPurpose));
  Maker(context, data, seed, row_bytes).make();
  data.vocabularies = {};
  data.reserve(context.budget(), 0, 0);
}

}  // namespace headrace
