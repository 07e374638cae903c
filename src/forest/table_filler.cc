#include "forest/table_filler.h"

#include <atomic>
#include <bit>
#include <deque>

#include "core/random.h"
#include "core/text.h"
#include "data/convert.h"
#include "features/workflow/arrays.h"
#include "forest/value_namer.h"
#include "model/group_sorter.h"

namespace headrace {
namespace {

struct Workspace {
  std::array<double, kMaxBatchRows> numbers;
  std::array<Key, kMaxBatchRows> keys;
  std::array<float, kMaxBatchRows> floats;
  std::array<CategoryCode, kMaxBatchRows> codes;
  std::array<uint8_t, kMaxBatchRows> bytes;
  std::array<uint32_t, kMaxBatchRows> draws;
  uint64_t draws_first_row;
  size_t draws_rows;

  // A sum over rows, so that it does not depend on how they come in batches.
  template <class T>
  uint64_t digest(const Batch& batch, const T* values) {
    const size_t rows = batch.rows();
    if (draws_first_row != batch.first_row || draws_rows != rows) {
      random_bits(random_key(0, Purpose::kRowDigest), batch.first_row, {draws.data(), rows});
      draws_first_row = batch.first_row;
      draws_rows = rows;
    }
    using Bits = std::conditional_t<std::is_same_v<T, float>, uint32_t, T>;
    uint64_t sum = 0;
#pragma GCC unroll 4
    for (size_t row = 0; row < rows; ++row) {
      sum += uint64_t{draws[row] | 1} * std::bit_cast<Bits>(values[row]);
    }
    return sum;
  }
};

// The digests that follow those of the features.
enum Other : uint8_t { kLabel, kWeights, kSplit, kGroup, kOthers };

// The features of one column that lie together.
struct Run {
  Run(std::span<Feature> features, bool is_training)
      : features(features),
        items(items_of(features)),
        namer(!is_training                        ? 0
              : features[0].role == Role::kMember ? features.size()
                                                  : features[0].keys.size()) {}

  static KeyPlaces items_of(std::span<const Feature> features) {
    std::vector<Key> keys;
    for (const Feature& feature : features) {
      if (feature.is_item()) keys.push_back(feature.item);
    }
    return KeyPlaces(keys);
  }

  std::span<Feature> features;
  KeyPlaces items;
  ValueNamer namer;
  // Of a large category.
  std::optional<size_t> vocabulary;
  KeyPlaces places;
  std::optional<ValueNamer> vocabulary_namer;
};

class Filler {
 public:
  Filler(Context& context, Source& source, TrainingData& data, size_t index, const Weights& weights,
         const ColumnSplit* split)
      : context_(context),
        source_(source),
        data_(data),
        table_(data.tables[index]),
        is_training_(index == 0),
        weights_(weights),
        split_(split),
        encoder_(data.label, source),
        digests_(data.features.size() + kOthers),
        spaces_(context.threads() * sizeof(Workspace)) {
    for (const auto own : runs_of(data.features, table_.bins.layout)) {
      const size_t first = own.data() - data.features.data();
      Run& run =
          runs_.emplace_back(std::span(data.features).subspan(first, own.size()), is_training_);
      run_of_.resize(first + own.size(), &run);
      const auto found = std::ranges::find(data.vocabularies, own[0].name, &Feature::name);
      if (found == data.vocabularies.end()) continue;
      run.vocabulary = found - data.vocabularies.begin();
      run.places = KeyPlaces(found->keys);
      run.vocabulary_namer.emplace(is_training_ ? found->keys.size() : 0);
    }
    if (table_.bins.sparse) sparse_.emplace(context, *table_.bins.sparse, table_.rows());
  }

  void fill(const MakeStore& make_store) {
    const BinningHooks hooks{.others = other_columns(),
                             .bytes_per_thread = sizeof(Workspace),
                             .on_others = std::bind_front(&Filler::see_others, this),
                             .on_bins = std::bind_front(&Filler::see_bins, this),
                             .on_sparse = std::bind_front(&Filler::see_sparse, this)};
    context_.progress().begin(is_training_ ? "Binning" : "Binning validation data", table_.rows(),
                              "rows");
    bin_rows(context_, source_, own_pieces(context_, source_), data_.features, table_.bins, hooks);
    if (sparse_) sparse_->finish(make_store);
    context_.progress().end();
    if (is_training_) take_names();
    record_digests();
  }

 private:
  Workspace& space_of(int worker) const {
    return reinterpret_cast<Workspace*>(spaces_.data())[worker];
  }

  std::vector<ColumnRequest> other_columns() const {
    const Label& label = data_.label;
    std::vector<ColumnRequest> columns = {{source_.index_of(label.name, "label"), label.reading()}};
    if (table_.weights)
      columns.push_back({source_.index_of(weights_.name, "weights"), Reading::kNumber});
    if (table_.held_out) columns.push_back(split_->request().column);
    if (table_.groups) columns.push_back({source_.index_of(label.group, "group"), Reading::kText});
    return columns;
  }

  void see_others(const Batch& batch, int worker) {
    Workspace& space = space_of(worker);
    const auto keep = [&](BlockStore& store, const auto* values, Other other) {
      store.write(batch.first_row - table_.first_row, batch.rows(), values);
      digests_[data_.features.size() + other] += space.digest(batch, values);
    };
    size_t column = 0;
    encoder_.encode(batch, column++, space.numbers, space.floats.data());
    keep(*table_.targets, space.floats.data(), kLabel);
    if (table_.weights) {
      weights_.encode(source_, batch, column++, space.numbers, space.floats.data());
      keep(*table_.weights, space.floats.data(), kWeights);
    }
    if (table_.held_out) {
      split_->hold_out(batch, column++, space.numbers, space.keys, space.bytes.data());
      keep(*table_.held_out, space.bytes.data(), kSplit);
    }
    if (table_.groups) {
      read_groups(data_.label, source_, batch, column, space.keys);
      keep(*table_.groups, space.keys.data(), kGroup);
    }
  }

  void see_bins(size_t f, const Batch& batch, size_t column, const uint8_t* bins, int worker) {
    Run& run = *run_of_[f];
    digests_[f] += space_of(worker).digest(batch, bins);
    if (run.vocabulary) write_codes(f, batch, column, space_of(worker));
    if (run.namer.is_done() || &data_.features[f] != run.features.data()) return;
    if (run.features[0].is_item()) return name_members(run, batch, column);
    run.namer.see(batch.text(column), batch.rows(),
                  [&](size_t row) { return bins[row] - size_t{2}; });
  }

  void write_codes(size_t f, const Batch& batch, size_t column, Workspace& space) {
    Run& run = *run_of_[f];
    const size_t rows = batch.rows();
    read_keys(batch, column, Reading::kText, 0, {}, space.keys);
    for (size_t row = 0; row < rows; ++row)
      space.codes[row] = static_cast<CategoryCode>(run.places.find(space.keys[row]));
    table_.codes->write(
        run.vocabulary.value_or(0) * table_.rows() + batch.first_row - table_.first_row, rows,
        space.codes.data());
    digests_[f] += 257 * space.digest(batch, space.codes.data());
    if (run.vocabulary_namer && !run.vocabulary_namer->is_done()) {
      run.vocabulary_namer->see(batch.text(column), rows,
                                [&](size_t row) { return space.codes[row]; });
    }
  }

  static void name_members(Run& run, const Batch& batch, size_t column) {
    arrow::MemoryPool* pool = arrow::system_memory_pool();
    const ArrayPointer items = as_text(items_of(column_of(batch, column), pool), pool);
    const Batch holder = batch_of({items}, items->length());
    const TextColumn text = holder.text(0);
    run.namer.see(text, items->length(), [&](size_t i) {
      return run.items.find(text.is_missing(i) ? kMissingKey : key_of(text[i]));
    });
  }

  void see_sparse(size_t f, const Batch& batch, size_t column, const InputValues& values) {
    Run& run = *run_of_[f];
    if (!run.namer.is_done()) name_members(run, batch, column);
    const SparseBins& bins = *table_.bins.sparse;
    const size_t first = f - table_.bins.layout.features;
    std::vector<SparseEntry> entries;
    uint64_t digest = 0;
    for (size_t row = 0, rows = batch.rows(); row < rows; ++row) {
      const uint64_t own_row = batch.first_row + row - table_.first_row;
      const size_t place = own_row % SparseBins::kBlockRows;
      for (int64_t i = values.offsets[row]; i < values.offsets[row + 1]; ++i) {
        const uint32_t slot = run.items.find(values.keys[i]);
        if (slot == run.items.size()) continue;
        const double number = values.numbers.empty() ? 1 : values.numbers[i];
        const uint8_t bin = number == number ? run.features[slot].bin_of(number) : kMissingBin;
        if (bin == bins.zero_bins[first + slot]) continue;
        const size_t cell = bins.first_cells[first + slot] + bin;
        entries.push_back(static_cast<SparseEntry>(cell * SparseBins::kBlockRows + place));
        digest += mix((batch.first_row + row) << 24 ^ cell);
      }
      if (sparse_ && (row + 1 == rows || place + 1 == SparseBins::kBlockRows)) {
        sparse_->add(own_row, entries);
        entries.clear();
      }
    }
    digests_[f] += digest;
  }

  void take_names() {
    for (Run& run : runs_) {
      std::vector<std::string> names = run.namer.finish(context_.comm());
      if (run.features[0].role == Role::kMember) {
        for (size_t i = 0; i < names.size(); ++i) run.features[i].detail = std::move(names[i]);
      } else {
        run.features[0].categories = std::move(names);
      }
      if (run.vocabulary && run.vocabulary_namer)
        data_.vocabularies[*run.vocabulary].categories =
            run.vocabulary_namer->finish(context_.comm());
    }
  }

  void record_digests() {
    std::vector<uint64_t> sums(digests_.begin(), digests_.end());
    context_.comm().allreduce({reinterpret_cast<int64_t*>(sums.data()), sums.size()},
                              Reduction::kSum);
    if (!is_training_) {
      uint64_t digest = source_.num_rows();
      for (const uint64_t sum : sums) digest = combine(digest, sum);
      data_.digests["the validation data"] = digest;
      return;
    }
    const size_t features = data_.features.size();
    for (size_t f = 0; f < features; ++f) {
      data_.digests["column " + quote(data_.features[f].name)] +=
          hash_bytes(encode_feature(data_.features[f]), sums[f]);
    }
    const Label& label = data_.label;
    ByteWriter out;
    write_label(out, label);
    data_.digests["label " + quote(label.name)] = hash_bytes(out.bytes(), sums[features + kLabel]);
    if (table_.weights) {
      data_.digests["weights " + quote(weights_.name)] =
          combine(sums[features + kWeights], weights_.exponent);
    }
    if (table_.held_out) data_.digests["the validation split"] = sums[features + kSplit];
    if (table_.groups) data_.digests["group " + quote(label.group)] = sums[features + kGroup];
  }

  Context& context_;
  Source& source_;
  TrainingData& data_;
  LabelledRows& table_;
  bool is_training_;
  const Weights& weights_;
  const ColumnSplit* split_;
  LabelEncoder encoder_;
  std::vector<std::atomic<uint64_t>> digests_;
  Pages spaces_;
  std::deque<Run> runs_;
  std::vector<Run*> run_of_;  // By feature.
  std::optional<SparseWriter> sparse_;
};

}  // namespace

size_t filling_least_memory() { return sizeof(Workspace); }

void fill_table(Context& context, Source& source, TrainingData& data, size_t index,
                const Weights& weights, const ColumnSplit* split, const MakeStore& make_store) {
  Filler(context, source, data, index, weights, split).fill(make_store);
}

}  // namespace headrace
