// DifferenceLag: the rows are sorted by key to meet their neighbours, and the results back again.
#include <algorithm>
#include <cmath>

#include "data/scan.h"
#include "features/workflow/ops/sorted_keys.h"

namespace headrace {
namespace {

class Lags {
 public:
  Lags(const Frame& frame, std::vector<ColumnRequest> keys, std::vector<ColumnRequest> values,
       std::vector<int64_t> shifts)
      : frame_(frame),
        keys_(keys.size()),
        values_(values.size()),
        needs_(std::move(keys)),
        shifts_(std::move(shifts)) {
    needs_.insert(needs_.end(), values.begin(), values.end());
  }

  const std::vector<ColumnRequest>& needs() const { return needs_; }
  size_t width() const { return values_ * shifts_.size(); }

  void compute(Context& context) {
    uint64_t reach = 0;
    for (const int64_t shift : shifts_) reach = std::max<uint64_t>(reach, std::abs(shift));
    reach = std::min(reach, frame_.num_rows());
    const size_t row_bytes = 2 * sizeof(Row) + (values_ + width()) * sizeof(double);
    const Reservation working = context.budget().reserve(
        (reach + 1) * row_bytes + kMaxBatchRows * needs_.size() * sizeof(double),
        "look along the rows");
    const Reservation sorting = context.reserve_for_sorting(2);
    Sorter by_key = context.make_sorter(sorting.bytes() / 2);
    Sorter by_row = context.make_sorter(sorting.bytes() / 2);
    scan_in_order(context, frame_, needs_, [&](const Batch& batch) { add_rows(batch, by_key); });
    look_along(by_key, reach, by_row);
    results_ = std::make_shared<SpillFile>(context.scratch_opener());
    std::string waiting;
    const auto flush = [&] {
      results_->write_at(results_->size(), std::as_bytes(std::span(std::as_const(waiting))));
    };
    by_row.drain([&](const KeyValue& record) {
      if (waiting.append(record.value).size() < kRecordBufferBytes) return;
      flush();
      waiting.clear();
    });
    flush();
  }

  Arrays read(const Batch& in, arrow::MemoryPool* pool) const {
    const Pooled<float> rows(in.rows() * width(), pool);
    results_->read_at(in.first_row * width() * sizeof(float),
                      std::as_writable_bytes(std::span<float>(rows)));
    const Pooled<double> column(in.rows(), pool);
    Arrays arrays;
    for (size_t c = 0; c < width(); ++c) {
      for (size_t i = 0; i < in.rows(); ++i) column[i] = rows[i * width() + c];
      arrays.push_back(from_numbers(column, arrow::float32(), pool));
    }
    return arrays;
  }

 private:
  struct Row {
    std::string record;  // Its number, and a double for each value.
    std::vector<float> results;
  };

  void add_rows(const Batch& batch, Sorter& sorter) const {
    const Arrays keys = comparable(batch, 0, keys_);
    const RowEncoder encoder(keys);
    std::vector<Pooled<double>> numbers;
    for (const ArrayPointer& array : columns_of(batch, keys_, values_))
      numbers.push_back(numbers_of(array, arrow::system_memory_pool()));
    std::string key;
    std::string value;
    for (size_t i = 0; i < batch.rows(); ++i) {
      key.clear();
      value.clear();
      encoder.put(static_cast<int64_t>(i), key);
      put_ordered(batch.first_row + i, value);
      for (const Pooled<double>& column : numbers) value += bytes_of(column.subspan(i, 1));
      sorter.add(key, value);
    }
  }

  void look_along(Sorter& by_key, size_t reach, Sorter& by_row) const {
    std::deque<Row> window;
    const auto shorten_to = [&](size_t rows) {
      for (; window.size() > rows; window.pop_front()) {
        const Row& row = window.front();
        by_row.add(std::string_view(row.record).substr(0, 8),
                   {reinterpret_cast<const char*>(row.results.data()), width() * sizeof(float)});
      }
    };
    std::string key;
    by_key.drain([&](const KeyValue& record) {
      shorten_to(record.key == key ? reach : 0);
      key = record.key;
      window.push_back({std::string(record.value), std::vector(width(), std::nanf(""))});
      for (size_t s = 0; s < shifts_.size(); ++s) {
        if (std::cmp_greater_equal(std::abs(shifts_[s]), window.size())) continue;
        Row& earlier = window[window.size() - 1 - std::abs(shifts_[s])];
        Row& own = shifts_[s] > 0 ? window.back() : earlier;
        const Row& other = shifts_[s] > 0 ? earlier : window.back();
        for (size_t v = 0; v < values_; ++v) {
          own.results[v * shifts_.size() + s] = static_cast<float>(
              value_at<double>(own.record, 1 + v) - value_at<double>(other.record, 1 + v));
        }
      }
    });
    shorten_to(0);
  }

  const Frame& frame_;
  size_t keys_;
  size_t values_;
  std::vector<ColumnRequest> needs_;
  std::vector<int64_t> shifts_;
  std::shared_ptr<SpillFile> results_;
};

void difference_lag(OpScope& scope) {
  const std::vector<int64_t> shifts = scope.option("shift");
  std::vector<NewColumn> columns;
  for (const NamedColumn& column : scope.columns()) {
    scope.require(column, Wanted::kNumbers);
    for (const int64_t shift : shifts)
      columns.push_back(
          {fmt::format("{}_difference_lag_{}", column.name, shift), arrow::float32()});
  }
  const auto lags =
      std::make_shared<Lags>(scope.frame(), key_requests(scope, scope.columns_in("partition_cols")),
                             requests_for(scope.columns()), shifts);
  scope.relate_rows();
  const Computation looking{
      .run = [=](const Batch& in, arrow::MemoryPool* pool) { return lags->read(in, pool); },
      .extra_bytes = kMaxBatchRows * lags->width() * sizeof(float),
      .precompute = [=](Context& context) { lags->compute(context); },
      .whole_inputs = lags->needs()};
  for (const NamedColumn& column : scope.add_all(looking, columns)) scope.give_measure(column);
}

}  // namespace

OpKinds lag_ops() {
  return {{"DifferenceLag",
           "Gives the difference from an earlier row with the same key.",
           difference_lag,
           {{"partition_cols", "columns", OpOption::required(), "The columns of the key."},
            {"shift", "list[int]", Json::array({1}),
             "How many rows back, or ahead if negative. Several give a column each.",
             detail::between(-1e9, 1e9)}}}};
}

}  // namespace headrace
