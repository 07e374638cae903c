#include <mutex>

#include "core/error.h"
#include "core/hash.h"
#include "data/forwarding_source.h"
#include "data/views.h"

namespace headrace {
namespace {

class ColumnView final : public ForwardingSource {
 public:
  ColumnView(SourcePointer source, std::vector<size_t> columns)
      : source_(std::move(source)), columns_(std::move(columns)) {
    for (const size_t column : columns_) names_.push_back(source_->names()[column]);
  }

  const std::vector<std::string>& names() override { return names_; }
  bool may_hold_nulls(size_t i) const override { return source_->may_hold_nulls(columns_.at(i)); }
  std::string remark(size_t i) const override { return source_->remark(columns_.at(i)); }

  bool has_tag(size_t i, std::string_view tag) const override {
    return source_->has_tag(columns_.at(i), tag);
  }

  uint64_t fingerprint() override {
    uint64_t hash = source_->fingerprint();
    for (const std::string& name : names_) hash = hash_bytes(name, hash);
    return hash;
  }

  void prepare(Context& context) override {
    source_->prepare(context);
    std::call_once(prepared_, [&] {
      for (const size_t column : columns_) schema_.push_back(source_->schema()[column]);
    });
  }

  const std::vector<Column>& schema() const override { return schema_; }

  std::shared_ptr<arrow::DataType> native_type(size_t i) const override {
    return source_->native_type(columns_.at(i));
  }
  size_t reader_bytes(std::span<const ColumnRequest> columns) const override {
    return source_->reader_bytes(translate(columns));
  }
  std::unique_ptr<BatchReader> read_using(
      size_t piece, std::span<const ColumnRequest> columns,
      const std::shared_ptr<RecyclingPool>& pool) const override {
    return source_->read_using(piece, translate(columns), pool);
  }
  std::vector<std::string> warnings(std::span<const ColumnRequest> columns) const override {
    return source_->warnings(translate(columns));
  }

 private:
  Source& inner() const override { return *source_; }

  std::vector<ColumnRequest> translate(std::span<const ColumnRequest> columns) const {
    std::vector<ColumnRequest> translated(columns.begin(), columns.end());
    for (ColumnRequest& request : translated) request.index = columns_.at(request.index);
    return translated;
  }

  SourcePointer source_;
  std::vector<size_t> columns_;
  std::vector<std::string> names_;
  std::once_flag prepared_;
  std::vector<Column> schema_;
};

}  // namespace

SourcePointer select_columns(SourcePointer source, const std::vector<std::string>& patterns) {
  if (patterns.empty()) fail<OptionError>("select names no column. Name at least one.");
  std::vector<size_t> columns = source->find_columns(patterns, "select");
  return std::make_shared<ColumnView>(std::move(source), std::move(columns));
}

}  // namespace headrace
